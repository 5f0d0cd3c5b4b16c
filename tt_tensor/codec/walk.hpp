// Visits a stack of matrices block by block, on several threads.
#pragma once

#include <atomic>
#include <vector>

#include "tt_tensor/codec/blocks.hpp"
#include "tt_tensor/codec/stack.hpp"
#include "tt_tensor/native/parallel.hpp"

namespace tt_tensor {

struct Extent {
  size_t rows, columns;
};

struct Block {
  Starts matrix;
  size_t row, column;
  Extent extent;
};

// A block at most `widest` across and otherwise as large as fits, in whole `unit`s.
inline Extent block_extent(Extent matrix, size_t widest, Extent unit = {1, 1}) {
  const size_t room = std::max(widest, block_capacity / std::max<size_t>(matrix.rows, 1));
  const size_t columns =
      std::max<size_t>(std::min({matrix.columns, room, block_capacity / unit.rows}) / unit.columns, 1) * unit.columns;
  return {block_capacity / columns / unit.rows * unit.rows, columns};
}

// Lowers a block so that the last one down a matrix is about as high. Each prefetches only its own height of the next.
inline Extent evened(Extent block, Extent matrix, size_t unit) {
  const size_t count = std::max<size_t>((matrix.rows + block.rows - 1) / block.rows, 1);
  return {std::max<size_t>((matrix.rows + count * unit - 1) / (count * unit), 1) * unit, block.columns};
}

// Calls `visit(block, the block after it)`. It goes down `panel` blocks before it takes a step across.
template <class Visit>
Losses walk(const Stack& stack, Extent matrix, Extent block, size_t panel, const Workers& workers, const Visit& visit) {
  const size_t down = (matrix.rows + block.rows - 1) / block.rows;
  const size_t across = (matrix.columns + block.columns - 1) / block.columns;
  const size_t per_matrix = down * across, count = per_matrix * stack.size();

  const auto numbered = [&](size_t number, Starts starts) {
    const size_t in_matrix = number % per_matrix, top = in_matrix / (panel * across) * panel;
    const size_t in_panel = in_matrix - top * across, height = std::min(panel, down - top);
    Block at{starts, (top + in_panel % height) * block.rows, in_panel / height * block.columns, {}};
    at.extent = {std::min(block.rows, matrix.rows - at.row), std::min(block.columns, matrix.columns - at.column)};
    return at;
  };

  std::atomic<Losses> all = loss::none;
  parallel_for(count, workers, [&](size_t begin, size_t end) {
    Losses losses = loss::none;
    const size_t first_matrix = begin / per_matrix;
    const std::vector<Starts> matrices = stack.matrices(first_matrix, std::min(end, count - 1) / per_matrix + 1);
    Block next = numbered(begin, matrices.front());
    for (size_t number = begin; number < end; ++number) {
      const Block at = next;
      if (number + 1 < count) next = numbered(number + 1, matrices[(number + 1) / per_matrix - first_matrix]);
      losses |= visit(at, next);
    }
    all |= losses;
  });
  return all;
}

}  // namespace tt_tensor
