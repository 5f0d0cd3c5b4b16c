#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstddef>
#include <vector>

#include "tt_tensor/api/mesh.hpp"
#include "tt_tensor/distributed/partition.hpp"
#include "tt_tensor/native/module.hpp"

namespace tt_tensor::distributed_binding {

using Sizes = std::vector<std::ptrdiff_t>;

void check(const py::array& array, const Sizes& parts) {
  if (std::ssize(parts) != array.ndim()) throw py::value_error("partition: parts needs one entry for each dimension");
  std::ptrdiff_t count = 1;
  for (py::ssize_t dim = 0; dim < array.ndim(); ++dim) {
    if (parts[dim] < 1 || array.shape(dim) % parts[dim] != 0) {
      throw py::value_error("partition: each entry of parts must be positive and divide its dimension");
    }
    // An empty or broadcast array could otherwise ask for any number of views.
    if (parts[dim] > std::ptrdiff_t{max_devices} / count) throw py::value_error("partition: too many views");
    count *= parts[dim];
  }
}

py::list views_of(const py::array& array, const Sizes& parts) {
  check(array, parts);
  const Shape shape(array.shape(), array.shape() + array.ndim());
  const Sizes strides(array.strides(), array.strides() + array.ndim());
  Sizes view_shape;
  for (py::ssize_t dim = 0; dim < array.ndim(); ++dim) view_shape.push_back(array.shape(dim) / parts[dim]);
  py::list views;
  for (const void* start : partition(array.data(), shape, strides, Shape(parts.begin(), parts.end()))) {
    views.append(py::array(array.dtype(), view_shape, strides, start, array));
  }
  return views;
}

const Binder binder([](py::module_& module) {
  module.def("partition", &views_of, py::arg("array").noconvert(), py::arg("parts"));
});

}  // namespace tt_tensor::distributed_binding
