#include "tt_tensor/native/module.hpp"

PYBIND11_MODULE(_native, module) {
  for (auto bind : tt_tensor::Binder::all()) bind(module);
}
