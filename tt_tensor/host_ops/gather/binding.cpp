#include "tt_tensor/native/interruptible.hpp"
#include "tt_tensor/native/lines.hpp"
#include "tt_tensor/native/module.hpp"

namespace tt_tensor::gather_binding {

// out[i, j, k] = values[i, index[i, j, k], k]
void gather(const py::array& values_array, const py::array& index_array, const py::array& out_array) {
  with_bits_of(out_array, [&]<class Bits>(Bits) {
    const auto values = lines<const Bits>(values_array);
    const auto index = lines<const std::uint32_t>(index_array);
    auto out = lines<Bits>(out_array);
    require_same_lines(values, index);
    if (index.shape() != out.shape()) throw py::value_error("the result needs the shape of the index");
    const WithoutGil released;
    for (std::size_t i = 0; i < index.shape(0); ++i)
      for (std::size_t j = 0; j < index.shape(1); ++j)
        for (std::size_t k = 0; k < index.shape(2); ++k) {
          if (index(i, j, k) >= values.shape(1)) throw py::index_error("an index is out of range");
          out(i, j, k) = values(i, index(i, j, k), k);
        }
  });
}

const Binder binder([](py::module_& module) { module.def("gather", &gather); });

}  // namespace tt_tensor::gather_binding
