#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "tt_tensor/native/interruptible.hpp"
#include "tt_tensor/native/module.hpp"
#include "tt_tensor/serialization/watch.hpp"

namespace tt_tensor::serialization_binding {

using namespace py::literals;

// Most of the time goes into forgetting the pages that were read, and other threads can run meanwhile.
void unmap(void* owned) {
  const std::unique_ptr<WatchedMapping> mapping(static_cast<WatchedMapping*>(owned));
  const WithoutGil released;
  mapping->forget_pages();
}

// A mapping is made and destroyed with the GIL held, as `WatchedMapping` requires.
py::array_t<std::uint8_t> map(int descriptor, py::ssize_t size, std::shared_ptr<Watch> watch) {
  if (size <= 0) throw py::value_error("a mapping cannot be empty");
  try {
    auto mapping = std::make_unique<WatchedMapping>(descriptor, std::size_t(size), std::move(watch));
    const py::capsule owner(mapping.get(), &unmap);
    py::array_t<std::uint8_t> bytes(size, static_cast<const std::uint8_t*>(mapping.release()->data()), owner);
    bytes.attr("setflags")(false);
    return bytes;
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
  }
}

const Binder binder([](py::module_& module) {
  py::class_<Watch, std::shared_ptr<Watch>>(module, "Watch")
      .def(py::init<std::string>(), "last_words"_a)
      .def_property(
          "guarded", [](const Watch& watch) { return watch.guarded.load(); },
          [](Watch& watch, bool guarded) { watch.guarded = guarded; })
      .def_property_readonly("failed", [](const Watch& watch) { return watch.failed.load(); });
  module.def("map_file", &map, "descriptor"_a, "size"_a, "watch"_a.none(false));
});

}  // namespace tt_tensor::serialization_binding
