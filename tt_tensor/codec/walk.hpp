// Visits a stack of matrices block by block, on several threads.
#pragma once

#include <atomic>
#include <vector>

#include "tt_tensor/codec/blocks.hpp"
#include "tt_tensor/native/parallel.hpp"

namespace tt_tensor {

// An axis that two arrays have in common, with its stride in each.
struct Axis {
  size_t size;
  ptrdiff_t first, second;
};

// Drops the axes of size one, and joins neighbours that step as one in both arrays.
inline std::vector<Axis> simplify(const std::vector<Axis>& axes) {
  std::vector<Axis> fewer;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    const auto size = ptrdiff_t(axis.size);
    if (!fewer.empty() && fewer.back().first == axis.first * size && fewer.back().second == axis.second * size) {
      fewer.back() = {fewer.back().size * axis.size, axis.first, axis.second};
    } else {
      fewer.push_back(axis);
    }
  }
  return fewer;
}

struct Extent {
  size_t rows, columns;
};

struct Block {
  ptrdiff_t first, second;  // where its matrix starts in each array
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

// Calls `visit(block, the block after it)`. It goes down `panel` blocks before it takes a step across.
template <class Visit>
Losses walk(const std::vector<Axis>& stack, Extent matrix, Extent block, size_t panel, const Workers& workers,
            const Visit& visit) {
  const size_t down = (matrix.rows + block.rows - 1) / block.rows;
  const size_t across = (matrix.columns + block.columns - 1) / block.columns;
  size_t count = down * across;
  for (const Axis& axis : stack) count *= axis.size;

  const auto numbered = [&](size_t number) {
    const size_t in_matrix = number % (down * across), top = in_matrix / (panel * across) * panel;
    const size_t in_panel = in_matrix - top * across, height = std::min(panel, down - top);
    Block at{0, 0, (top + in_panel % height) * block.rows, in_panel / height * block.columns, {}};
    at.extent = {std::min(block.rows, matrix.rows - at.row), std::min(block.columns, matrix.columns - at.column)};
    size_t rest = number / (down * across);
    for (auto axis = stack.rbegin(); axis != stack.rend(); rest /= axis->size, ++axis) {
      at.first += ptrdiff_t(rest % axis->size) * axis->first;
      at.second += ptrdiff_t(rest % axis->size) * axis->second;
    }
    return at;
  };

  std::atomic<Losses> all = loss::none;
  parallel_for(count, workers, [&](size_t begin, size_t end) {
    Losses losses = loss::none;
    Block next = numbered(begin);
    for (size_t number = begin; number < end; ++number) {
      const Block at = next;
      if (number + 1 < count) next = numbered(number + 1);
      losses |= visit(at, next);
    }
    all |= losses;
  });
  return all;
}

}  // namespace tt_tensor
