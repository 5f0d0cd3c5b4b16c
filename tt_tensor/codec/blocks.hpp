// Moves one cache-sized block between any two strided layouts and element types.
#pragma once

#include <cstdlib>

#include "tt_tensor/codec/kernels.hpp"

namespace tt_tensor {

// The most elements in a block.
constexpr size_t block_capacity = 16384;

// A matrix with any strides, in bytes.
struct Matrix {
  Byte* data;
  ptrdiff_t row_stride, column_stride;
  Element element;
  // These are for a source only.
  bool swapped = false;              // big-endian
  const ByteTable* table = nullptr;  // what the elements, which are bytes, stand for
  ptrdiff_t ahead = 0;               // as in `Rows`

  Matrix at(size_t row, size_t column) const {
    Matrix moved = *this;
    moved.data += ptrdiff_t(row) * row_stride + ptrdiff_t(column) * column_stride;
    return moved;
  }
  Matrix transposed() const { return {data, column_stride, row_stride, element, swapped, table, ahead}; }
  bool has_rows() const { return column_stride == ptrdiff_t(size_of(element)) && !swapped; }
  bool runs_down() const { return row_stride != 0 && std::abs(row_stride) < std::abs(column_stride); }
  Rows rows() const { return {data, row_stride, element, ahead}; }
};

enum class Scratch { Gathered, Widened, Converted, Staged };

// One of this thread's buffers, as a block of touching rows. `move_block` uses all but `Staged`.
Matrix scratch(Scratch which, size_t columns, Element element);

Losses move_block(const Kernels& kernels, Matrix from, Matrix to, size_t rows, size_t columns,
                  Narrowing narrowing = Narrowing::Host);

}  // namespace tt_tensor
