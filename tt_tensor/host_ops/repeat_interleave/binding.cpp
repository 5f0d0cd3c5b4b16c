#include <algorithm>

#include "tt_tensor/native/interruptible.hpp"
#include "tt_tensor/native/lines.hpp"
#include "tt_tensor/native/module.hpp"

namespace tt_tensor::repeat_interleave_binding {

// out[i, j, k] = values[i, (skipped + j) / repeats, k]
void repeat(const py::array& values_array, std::uint32_t repeats, std::uint32_t skipped, const py::array& out_array) {
  with_bits_of(out_array, [&]<class Bits>(Bits) {
    const auto values = lines<const Bits>(values_array);
    auto out = lines<Bits>(out_array);
    require_same_lines(values, out);
    if (!out.size()) return;
    if (skipped >= repeats || (skipped + out.shape(1) - 1) / repeats >= values.shape(1)) {
      throw py::value_error("the values do not fill the result");
    }
    const WithoutGil released;
    const std::size_t length = out.shape(1), after = out.shape(2);
    for (std::size_t i = 0; i < out.shape(0); ++i) {
      const Bits* from = &values(i, 0, 0);
      Bits* to = &out(i, 0, 0);
      for (std::size_t j = 0, left = repeats - skipped; j < length; ++j, to += after) {
        if (after == 1) {
          *to = *from;
        } else {
          std::copy_n(from, after, to);
        }
        if (--left == 0) {
          from += after;
          left = repeats;
        }
      }
    }
  });
}

const Binder binder([](py::module_& module) { module.def("repeat", &repeat); });

}  // namespace tt_tensor::repeat_interleave_binding
