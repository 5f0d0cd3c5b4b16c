// The outer dimensions of two arrays. xtensor steps through them, and the kernels get one matrix at a time.
#pragma once

#include <vector>

#include "tt_tensor/codec/element.hpp"

namespace tt_tensor {

// An axis that two arrays have in common, with its stride in each, in bytes.
struct Axis {
  size_t size;
  ptrdiff_t first, second;
};

// Where a matrix starts in each array.
struct Starts {
  Byte* first;
  Byte* second;
};

// Drops the axes of size one, and joins neighbours that step as one in both arrays.
std::vector<Axis> simplify(const std::vector<Axis>& axes);

struct Stack {
  Starts origin;
  std::vector<Axis> axes = {};

  size_t size() const;
  // The matrices numbered from `begin` up to `end`, row by row. There is at least one.
  std::vector<Starts> matrices(size_t begin, size_t end) const;
};

}  // namespace tt_tensor
