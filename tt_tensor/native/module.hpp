// How a `binding.cpp` adds its functions to `tt_tensor.native._native`. The bindings are compiled as one file, so each
// keeps its names in a namespace of its own.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

namespace tt_tensor {

namespace py = pybind11;

// Each binding defines one of these. Its function is called when the module is imported.
struct Binder {
  using Bind = void (*)(py::module_&);

  explicit Binder(Bind bind) { all().push_back(bind); }

  static std::vector<Bind>& all() {
    static std::vector<Bind> binds;
    return binds;
  }
};

}  // namespace tt_tensor
