#include "tt_tensor/codec/stack.hpp"

#include <xtensor/containers/xadapt.hpp>

namespace tt_tensor {
namespace {

// One of the two arrays, in which each matrix is an element: its first byte.
auto first_bytes(const Stack& stack, Byte* origin, ptrdiff_t Axis::* stride) {
  xt::svector<size_t> shape;
  xt::svector<ptrdiff_t> strides;
  for (const Axis& axis : stack.axes) {
    shape.push_back(axis.size);
    strides.push_back(axis.*stride);
  }
  return xt::adapt(std::move(origin), stack.size(), xt::no_ownership(), std::move(shape), std::move(strides));
}

}  // namespace

std::vector<Axis> simplify(const std::vector<Axis>& axes) {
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

size_t Stack::size() const {
  size_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

std::vector<Starts> Stack::matrices(size_t begin, size_t end) const {
  if (axes.empty()) return {origin};
  auto firsts = first_bytes(*this, origin.first, &Axis::first);
  auto seconds = first_bytes(*this, origin.second, &Axis::second);
  std::vector<Starts> found;
  found.reserve(end - begin);
  // An iterator would take as long to reach `begin` as to visit all that lies before it.
  for (size_t number = begin; number < end; ++number) {
    const auto index = xt::unravel_index(number, firsts.shape());
    found.push_back({&firsts[index], &seconds[index]});
  }
  return found;
}

}  // namespace tt_tensor
