// Cuts an array into equal views. A mapper reads the views of its source; a composer fills those of its result.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstddef>
#include <cstdint>
#include <vector>
#include <xtensor/containers/xadapt.hpp>
#include <xtensor/views/xstrided_view.hpp>

#include "tt_tensor/native/module.hpp"

namespace tt_tensor::distributed_binding {

using Sizes = std::vector<std::ptrdiff_t>;

// The most devices in a mesh. An empty or broadcast array could otherwise ask for any number of views.
constexpr std::ptrdiff_t max_views = 4096;

std::ptrdiff_t count_views(const py::array& array, const Sizes& parts) {
  if (std::ssize(parts) != array.ndim()) throw py::value_error("partition: parts needs one entry for each dimension");
  std::ptrdiff_t count = 1;
  for (py::ssize_t dim = 0; dim < array.ndim(); ++dim) {
    if (parts[dim] < 1 || array.shape(dim) % parts[dim] != 0) {
      throw py::value_error("partition: each entry of parts must be positive and divide its dimension");
    }
    if (parts[dim] > max_views / count) throw py::value_error("partition: too many views");
    count *= parts[dim];
  }
  return count;
}

// With parts = {2, 3}, the views come in this order:   0 1 2
//                                                      3 4 5
py::list partition(const py::array& array, const Sizes& parts) {
  const std::ptrdiff_t count = count_views(array, parts);
  const std::vector<std::size_t> shape(array.shape(), array.shape() + array.ndim());
  const Sizes strides(array.strides(), array.strides() + array.ndim());
  // An element stands for its first byte, so NumPy's byte strides serve as they are, for every dtype.
  auto whole = xt::adapt(static_cast<const std::byte*>(array.data()), array.size(), xt::no_ownership(), shape, strides);

  py::list views;
  xt::xstrided_slice_vector ranges(parts.size());
  for (std::ptrdiff_t index = 0; index < count; ++index) {
    std::ptrdiff_t rest = index;
    for (py::ssize_t dim = array.ndim() - 1; dim >= 0; rest /= parts[dim--]) {
      const std::ptrdiff_t size = array.shape(dim) / parts[dim];
      const std::ptrdiff_t start = rest % parts[dim] * size;
      ranges[dim] = xt::range(start, start + size);
    }
    const auto view = xt::strided_view(whole, ranges);
    // Unsigned, as xtensor's offset is: under a negative stride both wrap around to the right address.
    const auto first = reinterpret_cast<std::uintptr_t>(array.data()) + (array.size() ? view.data_offset() : 0);
    const Sizes view_shape(view.shape().begin(), view.shape().end());
    views.append(py::array(array.dtype(), view_shape, strides, reinterpret_cast<const void*>(first), array));
  }
  return views;
}

const Binder binder([](py::module_& module) {
  module.def("partition", &partition, py::arg("array").noconvert(), py::arg("parts"));
});

}  // namespace tt_tensor::distributed_binding
