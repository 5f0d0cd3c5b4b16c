// The reference twin as the module `tt_tensor.codec._reference`, which only a developer's build has.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#define FORCE_IMPORT_ARRAY
#include <xtensor-python/pytensor.hpp>

#include "tests/native/reference.hpp"

PYBIND11_MODULE(_reference, module) {
  using namespace tt_tensor;
  using Fields = std::array<size_t, 4>;
  xt::import_numpy();
  static constexpr auto tile_format = [](Fields f) { return TileFormat{f[0], f[1], Element(f[2]), f[3]}; };
  module.def(
      "encode",
      [](const xt::pytensor<float, 2>& values, Fields format, float pad, int rounding) {
        return xt::pytensor<Byte, 1>(reference::encode(values, tile_format(format), pad, Rounding(rounding)));
      },
      pybind11::arg(), pybind11::arg(), pybind11::arg(), pybind11::arg("rounding") = 0);
  module.def("narrow", [](xt::pytensor<double, 1> values, int from, int to, int narrowing) {
    xt::xtensor<double, 1> narrowed = values;
    for (double& value : narrowed) value = reference::narrow(value, Element(from), Element(to), Narrowing(narrowing));
    return xt::pytensor<double, 1>(narrowed);
  });
  module.def("decode", [](const xt::pytensor<Byte, 1>& stored, Fields format, size_t tiles_across) {
    return xt::pytensor<float, 2>(reference::decode(stored, tile_format(format), tiles_across));
  });
}
