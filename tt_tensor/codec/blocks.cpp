#include "tt_tensor/codec/blocks.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

namespace tt_tensor {
namespace {

// Shorter rows than this cost more in overhead than vector code saves.
constexpr size_t few_columns = 8;

template <size_t item>
void move_elements(const Matrix from, const Matrix to, size_t rows, size_t columns) {
  for (size_t row = 0; row < rows; ++row) {
    const Byte* const in = from.at(row, 0).data;
    Byte* const out = to.at(row, 0).data;
    for (ptrdiff_t i = 0; i < ptrdiff_t(columns); ++i) {
      std::memcpy(out + i * to.column_stride, in + i * from.column_stride, item);
    }
  }
}

// Copies elements of one type and byte order.
void rearrange(const Kernels& kernels, Matrix from, Matrix to, size_t rows, size_t columns) {
  from.swapped = false;
  if (to.runs_down() || (columns < few_columns && rows > columns)) {
    from = from.transposed(), to = to.transposed();
    std::swap(rows, columns);
  }
  if (from.has_rows() && to.has_rows()) {
    kernels.convert(from.rows(), to.rows(), rows, columns);
  } else if (from.transposed().has_rows() && to.has_rows()) {
    kernels.transpose(from.transposed().rows(), to.rows(), columns, rows);
  } else if (from.has_rows() && to.transposed().has_rows()) {
    kernels.transpose(from.rows(), to.transposed().rows(), rows, columns);
  } else if (from.column_stride == -to.column_stride && to.has_rows()) {
    kernels.reverse(from.at(0, columns - 1).rows(), to.rows(), rows, columns);
  } else {
    const size_t item = size_of(from.element);
    (item == 1   ? move_elements<1>
     : item == 2 ? move_elements<2>
     : item == 4 ? move_elements<4>
                 : move_elements<8>)(from, to, rows, columns);
  }
}

template <class T>
void swap_bytes(Byte* data, size_t count) {
  T* const values = reinterpret_cast<T*>(data);
  for (size_t i = 0; i < count; ++i) values[i] = T(__builtin_bswap64(values[i]) >> (64 - 8 * sizeof(T)));
}

}  // namespace

Matrix scratch(Scratch which, size_t columns, Element element) {
  struct alignas(64) Buffer {
    Byte bytes[block_capacity * sizeof(double)];
  };
  thread_local const std::unique_ptr<Buffer[]> buffers(new Buffer[4]);
  const auto item = ptrdiff_t(size_of(element));
  return {buffers[size_t(which)].bytes, ptrdiff_t(columns) * item, item, element};
}

Losses move_block(const Kernels& kernels, Matrix from, Matrix to, size_t rows, size_t columns, Narrowing narrowing) {
  if (from.element == to.element && !from.swapped && !from.table) {
    rearrange(kernels, from, to, rows, columns);
    return loss::none;
  }
  if (columns < few_columns && rows > columns)
    return move_block(kernels, from.transposed(), to.transposed(), columns, rows, narrowing);
  const ByteTable* const table = from.table;
  if (!from.has_rows()) {
    const Matrix gathered = scratch(Scratch::Gathered, columns, from.element);
    rearrange(kernels, from, gathered, rows, columns);
    const size_t item = size_of(from.element);
    if (from.swapped && item > 1) {
      (item == 2   ? swap_bytes<std::uint16_t>
       : item == 4 ? swap_bytes<std::uint32_t>
                   : swap_bytes<std::uint64_t>)(gathered.data, rows * columns);
    }
    from = gathered;
  }
  const bool as_host = narrowing_between(from.element, to.element, narrowing) == Narrowing::Host;
  const bool from_float = from.element == Element::Float16 || from.element == Element::Float32;
  if (table || (to.element == Element::BFloat16 && from_float && as_host)) {
    const bool last = to.element == Element::BFloat16 && to.has_rows();
    const Matrix widened = last ? to : scratch(Scratch::Widened, columns, Element::BFloat16);
    kernels.widen(from.rows(), table, widened.rows(), rows, columns);
    return last ? loss::none : move_block(kernels, widened, to, rows, columns);
  }
  const auto convert = [&](const Matrix& into) {
    return as_host ? kernels.convert(from.rows(), into.rows(), rows, columns)
                   : kernels.convert_as_chip(from.rows(), into.rows(), rows, columns, narrowing);
  };
  if (to.has_rows()) return convert(to);
  const Matrix converted = scratch(Scratch::Converted, columns, to.element);
  const Losses losses = convert(converted);
  rearrange(kernels, converted, to, rows, columns);
  return losses;
}

}  // namespace tt_tensor
