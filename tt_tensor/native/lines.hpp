// Arrays seen as [before, along, after], for kernels that pick single values along one dimension.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <xtensor/containers/xadapt.hpp>

namespace tt_tensor {

// Adapts a contiguous array of rank 3 whose items have the size of `Item`. Only a const `Item` may be read-only.
template <class Item>
auto lines(pybind11::array array) {
  if (array.ndim() != 3 || array.itemsize() != sizeof(Item) || !(array.flags() & pybind11::array::c_style)) {
    throw pybind11::value_error("expected a contiguous array of rank 3, with items of the same size as the others");
  }
  if (!std::is_const_v<Item> && !array.writeable()) throw pybind11::value_error("the result is read-only");
  const std::array shape{std::size_t(array.shape(0)), std::size_t(array.shape(1)), std::size_t(array.shape(2))};
  return xt::adapt(static_cast<Item*>(const_cast<void*>(array.data())), array.size(), xt::no_ownership(), shape);
}

// Calls `kernel` with an unsigned integer of the size of the array's items, since values only move.
template <class Kernel>
void with_bits_of(const pybind11::array& array, Kernel kernel) {
  if (array.itemsize() == 1) return kernel(std::uint8_t{});
  if (array.itemsize() == 2) return kernel(std::uint16_t{});
  kernel(std::uint32_t{});
}

inline void require_same_lines(const auto& first, const auto& second) {
  if (first.shape(0) != second.shape(0) || first.shape(2) != second.shape(2)) {
    throw pybind11::value_error("the arrays may differ in their middle dimension only");
  }
}

}  // namespace tt_tensor
