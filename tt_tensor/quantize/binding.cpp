// Rounds a band of a weight matrix to block floats, and lets each value make up for the errors before it.
// tests/support/rounding.py is its plain twin, and matrices.py says where the feedback comes from.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tt_tensor/native/interruptible.hpp"
#include "tt_tensor/native/module.hpp"

namespace tt_tensor::quantize_binding {

using Matrix = py::array_t<float, py::array::c_style>;
using Size = py::ssize_t;

constexpr Size sharing = 16;
// A group's largest value takes the top bit of the magnitude with a step of 1. The smaller steps clip it.
constexpr std::array<float, 4> step_choices = {1, 0.5, 2, 0.25};
// With this, every value is exact in float16 too.
constexpr float least_step = 0x1p-24f;

using Trials = std::array<float, step_choices.size()>;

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

void add_scaled(float* sums, const float* values, float scale, Size count) {
  for (Size i = 0; i < count; ++i) sums[i] += scale * values[i];
}

// Floats near 1.5 * 2**23 are whole numbers, so adding that rounds, ties to even.
float nearest(float value) { return value + 0x1.8p23f - 0x1.8p23f; }

// Tries every step side by side. `wanted` is `targets` with the errors of the row's earlier groups.
void round_group(const Band& band, Size first, const float* targets, const float* wanted, float* rounded) {
  float peak = least_step;
  for (Size i = 0; i < sharing; ++i) peak = std::max(peak, std::abs(wanted[i]));
  const float unit = std::exp2(std::logb(peak)) * 2 / (band.most + 1);

  Trials steps, losses{};
  for (std::size_t t = 0; t < steps.size(); ++t) steps[t] = std::max(unit * step_choices[t], least_step);
  std::array<Trials, sharing> values;
  for (Size i = 0; i < sharing; ++i) values[i].fill(wanted[i]);
  for (Size i = 0; i < sharing; ++i) {
    Trials errors;
    for (std::size_t t = 0; t < steps.size(); ++t) {
      const float value = nearest(std::min(std::max(values[i][t] / steps[t], -band.most), band.most)) * steps[t];
      losses[t] += band.importance[first + i] * (values[i][t] - value) * (values[i][t] - value);
      errors[t] = targets[i] - value;
      values[i][t] = value;
    }
    const float* right = band.right + (first + i) * band.run + first % band.run;
    for (Size later = i + 1; later < sharing; ++later) {
      for (std::size_t t = 0; t < steps.size(); ++t) values[later][t] += errors[t] * right[later];
    }
  }
  const auto best = std::ranges::min_element(losses) - losses.begin();
  for (Size i = 0; i < sharing; ++i) rounded[i] = values[i][best];
}

void round_run(const Band& band, Size start) {
  const Size width = std::min(band.run, band.outputs - start);
  std::vector<float> errors(band.inputs * width), targets(width), wanted(width);
  for (Size input = 0; input < band.inputs; ++input) {
    const Size at = input * band.outputs + start;
    std::copy_n(band.targets + at, width, targets.data());
    for (Size earlier = 0; earlier < input; ++earlier) {
      add_scaled(targets.data(), &errors[earlier * width], band.down[earlier * band.inputs + input], width);
    }
    wanted = targets;
    float* rounded = band.rounded + at;
    for (Size group = 0, next = sharing; group < width; group = next, next += sharing) {
      round_group(band, start + group, &targets[group], &wanted[group], rounded + group);
      for (Size i = group; i < next; ++i) {
        const float* right = band.right + (start + i) * band.run;
        add_scaled(wanted.data() + next, right + next, targets[i] - rounded[i], width - next);
      }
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
