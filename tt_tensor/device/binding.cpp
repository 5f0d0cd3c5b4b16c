#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>

#include "tt_tensor/device/dealing.hpp"
#include "tt_tensor/device/mapping.hpp"
#include "tt_tensor/native/interruptible.hpp"
#include "tt_tensor/native/module.hpp"

namespace tt_tensor::device_binding {

using namespace py::literals;

using Bytes = py::array_t<std::uint8_t, py::array::c_style>;
using Offsets = py::array_t<std::int64_t>;

std::span<const std::uint8_t> readable(const Bytes& bytes) { return {bytes.data(), std::size_t(bytes.size())}; }
std::span<std::uint8_t> writable(Bytes& bytes) { return {bytes.mutable_data(), std::size_t(bytes.size())}; }

void deal(const Dealer& dealer, const Bytes& pages, std::size_t first, Bytes image, std::size_t threads) {
  const auto from = readable(pages);
  const auto to = writable(image);
  run_interruptibly(threads, [&](const Workers& workers) { dealer.deal(from, first, to, workers); });
}

void gather(const Dealer& dealer, const Bytes& image, std::size_t first, Bytes pages, std::size_t threads) {
  const auto from = readable(image);
  const auto to = writable(pages);
  run_interruptibly(threads, [&](const Workers& workers) { dealer.gather(from, first, to, workers); });
}

Offsets locate(const Dealer& dealer, std::size_t first, py::ssize_t count) {
  Offsets offsets(count);
  dealer.locate(first, {offsets.mutable_data(), std::size_t(count)});
  return offsets;
}

Bytes map_zeros(py::ssize_t size, bool dense) {
  if (size <= 0) throw py::value_error("a mapping cannot be empty");
  auto mapping = std::make_unique<Mapping>(std::size_t(size), dense);
  const py::capsule owner(mapping.get(), [](void* owned) { delete static_cast<Mapping*>(owned); });
  return Bytes(size, mapping.release()->data(), owner);
}

const Binder binder([](py::module_& module) {
  using Sizes = std::vector<std::size_t>;
  py::class_<Dealer>(module, "Dealer")
      .def(py::init<Sizes, Sizes, std::size_t, bool, std::size_t, std::size_t>(), "shape"_a, "shard"_a, "banks"_a,
           "in_turn"_a, "page_size"_a, "stride"_a)
      .def_property_readonly("image_size", &Dealer::image_size)
      .def("deal", &deal, "pages"_a.noconvert(), "first"_a, "image"_a.noconvert(), "threads"_a)
      .def("gather", &gather, "image"_a.noconvert(), "first"_a, "pages"_a.noconvert(), "threads"_a)
      .def("locate", &locate, "first"_a, "count"_a);
  module.def("map_zeros", &map_zeros, "size"_a, "dense"_a);
});

}  // namespace tt_tensor::device_binding
