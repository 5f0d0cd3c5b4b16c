// Rounds a band of a weight matrix to block floats, and lets each value make up for the errors before it.
// tests/support/rounding.py is its plain twin, and matrices.py says where the feedback comes from.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "tt_tensor/native/interruptible.hpp"
#include "tt_tensor/native/module.hpp"

namespace tt_tensor::quantize_binding {

using Matrix = py::array_t<float, py::array::c_style>;
using Size = py::ssize_t;

using Four = float __attribute__((vector_size(16)));

constexpr Size sharing = 16;
// A group's largest value takes the top bit of the magnitude with a step of 1. The smaller steps clip it.
constexpr Four step_choices = {1, 0.5, 2, 0.25};
// With this, every value is exact in float16 too.
constexpr float least_step = 0x1p-24f;

// A row is one input, and a column one output. The outputs fall into runs that pass no error to each other:
//
//              <------ run ------> <------ run ------>
//   input 0    [ group ] [ group ] [ group ] [ group ]     an error goes right, within its run,
//   input 1    [ group ] [ group ] [ group ] [ group ]     and down its column
struct Band {
  const float* weights;     // [inputs, outputs]
  const float* targets;     // the same, with the errors of earlier bands
  const float* down;        // [inputs, inputs]
  const float* right;       // [outputs, run]
  const float* importance;  // [outputs]
  float* rounded;
  Size inputs, outputs, run;
  float most;  // the largest magnitude, in steps
};

// Adds `count` rows of a group's width, each times its scale, to `sums`.
void add_rows(float* sums, const float* rows, Size stride, const float* scales, Size count) {
  Four parts[sharing / 4];  // which stay in registers
  std::memcpy(parts, sums, sizeof parts);
  for (Size row = 0; row < count; ++row) {
    for (Size part = 0; part < sharing / 4; ++part) {
      Four values;
      std::memcpy(&values, rows + row * stride + part * 4, sizeof values);
      parts[part] += scales[row] * values;
    }
  }
  std::memcpy(sums, parts, sizeof parts);
}

Four at_least(Four values, float least) { return values < least ? least : values; }

// The steps to try for a group. Each is a power of two.
Four steps_for(const Band& band, const float* wanted) {
  std::int32_t exponent = std::bit_cast<std::int32_t>(least_step);
  for (Size i = 0; i < sharing; ++i) exponent = std::max(exponent, std::bit_cast<std::int32_t>(wanted[i]) & 0x7f800000);
  return at_least(std::bit_cast<float>(exponent) * 2 / (band.most + 1) * step_choices, least_step);
}

// Tries every step side by side. `wanted` is `targets` with the errors of the row's earlier groups.
template <bool passes_right>
void round_group(const Band& band, Size first, const float* targets, const float* wanted, float* rounded) {
  const Four steps = steps_for(band, wanted);
  const Four inverses = 1 / steps;
  Four losses{}, values[sharing];
  for (Size i = 0; i < sharing; ++i) values[i] = wanted[i] + Four{};
  for (Size i = 0; i < sharing; ++i) {
    const Four clipped = -at_least(-at_least(values[i] * inverses, -band.most), -band.most);
    // Floats near 1.5 * 2**23 are whole numbers, so adding that rounds, ties to even.
    const Four value = (clipped + 0x1.8p23f - 0x1.8p23f) * steps;
    losses += band.importance[first + i] * (values[i] - value) * (values[i] - value);
    values[i] = value;
    if constexpr (passes_right) {
      const float* right = band.right + (first + i) * band.run + first % band.run;
      for (Size later = i + 1; later < sharing; ++later) values[later] += (targets[i] - value) * right[later];
    }
  }
  int best = 0;
  for (int trial = 1; trial < 4; ++trial) best = losses[trial] < losses[best] ? trial : best;
  for (Size i = 0; i < sharing; ++i) rounded[i] = values[i][best];
}

// Rounds one input's values within the run of outputs that begins at `start`. `wanted` is room to work in.
void round_row(const Band& band, Size start, std::span<const float> targets, float* wanted, float* rounded) {
  std::ranges::copy(targets, wanted);
  for (Size group = 0; group < std::ssize(targets); group += sharing) {
    round_group<true>(band, start + group, &targets[group], wanted + group, rounded + group);
    float misses[sharing];
    for (Size i = 0; i < sharing; ++i) misses[i] = targets[group + i] - rounded[group + i];
    for (Size later = group + sharing; later < std::ssize(targets); later += sharing) {
      add_rows(wanted + later, band.right + (start + group) * band.run + later, band.run, misses, sharing);
    }
  }
}

void round_run(const Band& band, Size start) {
  const Size width = std::min(band.run, band.outputs - start);
  // Where no value waits for the one on its left, rounding is several times as fast.
  const float* right = band.right + start * band.run;
  const bool is_alone = width == sharing && std::count(right, right + width * band.run, 0) == width * band.run;
  std::vector<float> errors(band.inputs * width), targets(width), wanted(width), shares(band.inputs);
  for (Size input = 0; input < band.inputs; ++input) {
    const Size at = input * band.outputs + start;
    std::copy_n(band.targets + at, width, targets.data());
    for (Size earlier = 0; earlier < input; ++earlier) shares[earlier] = band.down[earlier * band.inputs + input];
    for (Size group = 0; group < width; group += sharing) {
      add_rows(&targets[group], &errors[group], width, shares.data(), input);
    }
    float* rounded = band.rounded + at;
    if (is_alone) {
      round_group<false>(band, start, targets.data(), targets.data(), rounded);
    } else {
      round_row(band, start, targets, wanted.data(), rounded);
    }
    for (Size i = 0; i < width; ++i) errors[input * width + i] = band.weights[at + i] - rounded[i];
  }
}

bool has_shape(const Matrix& array, std::initializer_list<Size> shape) {
  return std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim());
}

Matrix round_band(const Matrix& weights, const Matrix& targets, const Matrix& down, const Matrix& right,
                  const Matrix& importance, int bits, std::size_t threads) {
  if (weights.ndim() != 2 || right.ndim() != 2) throw py::value_error("round_band: weights and right are matrices");
  const Size inputs = weights.shape(0), outputs = weights.shape(1), run = right.shape(1);
  if (!has_shape(targets, {inputs, outputs}) || !has_shape(down, {inputs, inputs}) || right.shape(0) != outputs ||
      !has_shape(importance, {outputs}) || outputs % sharing || run % sharing || run == 0) {
    throw py::value_error("round_band: the shapes do not fit each other, or make no whole groups");
  }
  if (bits != 4 && bits != 8) throw py::value_error("round_band: bits is 4 or 8");

  Matrix rounded({inputs, outputs});
  const Band band{weights.data(),         targets.data(), down.data(), right.data(), importance.data(),
                  rounded.mutable_data(), inputs,         outputs,     run,          bits == 4 ? 7.0f : 127.0f};
  tt_tensor::run_interruptibly(threads, [&](const tt_tensor::Workers& workers) {
    tt_tensor::parallel_for((outputs + run - 1) / run, workers, [&](std::size_t begin, std::size_t end) {
      for (std::size_t index = begin; index < end; ++index) round_run(band, index * run);
    });
  });
  return rounded;
}

const Binder binder([](py::module_& module) {
  module.def("round_band", &round_band, py::arg("weights"), py::arg("targets"), py::arg("down"), py::arg("right"),
             py::arg("importance"), py::arg("bits"), py::arg("threads"));
});

}  // namespace tt_tensor::quantize_binding
