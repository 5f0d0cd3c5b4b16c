#include "tt_tensor/native/module.hpp"

#include <pybind11/numpy.h>

PYBIND11_MODULE(_native, module) {
  // The first use of NumPy drops the GIL, and would abort if Python exited just then. An exit waits for this import.
  pybind11::dtype::of<float>();
  for (auto bind : tt_tensor::Binder::all()) bind(module);
}
