#include "tt_tensor/codec/stack.hpp"

#include <xtensor/containers/xadapt.hpp>

namespace tt_tensor {
namespace {

// Fills one side of `found`, from the matrix `begin` on. To xtensor, each matrix is one element: its first byte.
void find_starts(const Stack& stack, Byte* Starts::* side, ptrdiff_t Axis::* stride, size_t begin,
                 std::vector<Starts>& found) {
  xt::svector<size_t> shape;
  xt::svector<ptrdiff_t> strides;
  for (const Axis& axis : stack.axes) {
    shape.push_back(axis.size);
    strides.push_back(axis.*stride);
  }
  auto matrices = xt::adapt(static_cast<Byte*>(stack.origin.*side), stack.size(), xt::no_ownership(), shape, strides);

  // An iterator would take as long to reach `begin` as to visit all that lies before it.
  auto index = xt::unravel_index(begin, shape);
  auto stepper = matrices.stepper_begin(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) stepper.step(dim, index[dim]);
  for (size_t i = 0; i < found.size(); ++i) {
    if (i > 0) xt::stepper_tools<xt::layout_type::row_major>::increment_stepper(stepper, index, shape);
    found[i].*side = &*stepper;
  }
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
  std::vector<Starts> found(end - begin);
  find_starts(*this, &Starts::first, &Axis::first, begin, found);
  find_starts(*this, &Starts::second, &Axis::second, begin, found);
  return found;
}

}  // namespace tt_tensor
