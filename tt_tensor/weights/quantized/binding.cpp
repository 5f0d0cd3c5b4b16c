// Decodes a window of a stack of quantized matrices. Every index that the kernels will use is checked here.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <string>
#include <utility>

#include "tt_tensor/native/module.hpp"
#include "tt_tensor/weights/quantized/rows.hpp"

namespace tt_tensor::quantized {

using Table = py::array_t<float, py::array::c_style>;
using Groups = py::array_t<std::int32_t, py::array::c_style>;
using Coded = std::pair<py::array, Table>;  // an array, and the value of each of its bit patterns
using Pair = std::array<Size, 2>;

constexpr Size largest_size = Size{1} << 40;

void require(bool holds, const char* what) {
  if (!holds) throw py::value_error(std::string("decode: ") + what);
}

Kind kind_named(const std::string& name, int bits) {
  if (bits == 4) return name == "e2m1" ? Kind::e2m1 : name == "offset" ? Kind::offset_int4 : Kind::other;
  if (bits != 8) return Kind::other;
  if (name == "float8_e4m3fn") return Kind::e4m3;
  if (name == "float8_e5m2") return Kind::e5m2;
  return name == "int8" ? Kind::int8 : name == "offset" ? Kind::offset_int8 : Kind::other;
}

// The matrices of an array, counted through all its leading dimensions. Using one needs no GIL.
struct Stack {
  const std::uint8_t* data;
  const Size *shape, *strides;
  Size leading;

  explicit Stack(const py::array& array)
      : data(static_cast<const std::uint8_t*>(array.data())),
        shape(array.shape()),
        strides(array.strides()),
        leading(array.ndim() - 2) {
    require(leading >= 0, "each array needs two dimensions or more");
  }

  Size rows() const { return shape[leading]; }
  Size columns() const { return shape[leading + 1]; }
  Size row_stride() const { return strides[leading]; }
  Size column_stride() const { return strides[leading + 1]; }

  const std::uint8_t* matrix(Size index) const {
    const std::uint8_t* at = data;
    for (Size dim = leading - 1; dim >= 0; index /= shape[dim--]) at += index % shape[dim] * strides[dim];
    return at;
  }

  void require_cover(const Stack& out, Size rows_needed, Size columns_needed) const {
    require(leading == out.leading && std::equal(shape, shape + leading, out.shape), "the stacks differ in shape");
    require(rows() >= rows_needed && columns() >= columns_needed, "the window lies outside an array");
  }
};

Numbers numbers_of(const Coded& coded) {
  const Size item_size = coded.first.itemsize();
  require(item_size == 4 || (item_size <= 2 && coded.second.size() == 1 << 8 * item_size),
          "a table has the wrong size");
  return {nullptr, Stack(coded.first).column_stride(), item_size, coded.second.data()};
}

struct Window {
  Stack codes, scales, zero_points, out;
  bool has_zero_points;
  Size block_height, top, left, matrices;

  template <class Out>
  void decode(Row row) const {
    const RowDecoder<Out> decode_row = fastest_decoder<Out>(row);
    const Size first_byte = left * row.bits / 8, end_byte = (left + out.columns()) * row.bits / 8;
    const Size scale_byte = row.groups ? 0 : left / row.group_width * row.scales.stride;
    for (Size index = 0; index < matrices; ++index) {
      const auto *first_code = codes.matrix(index), *first_scale = scales.matrix(index);
      const auto *first_zero_point = zero_points.matrix(index), *first_out = out.matrix(index);
      for (Size y = 0; y < out.rows(); ++y) {
        const Size band = (top + y) / block_height;
        row.codes = first_code + (top + y) * codes.row_stride();
        row.scales.data = first_scale + band * scales.row_stride();
        if (has_zero_points) row.zero_points.data = first_zero_point + band * zero_points.row_stride();
        if (y + rows_ahead < out.rows() && end_byte - first_byte <= narrow) {
          // The processor does not foresee the next row of a narrow strip, which need not start a cache line.
          const auto* ahead = row.codes + rows_ahead * codes.row_stride();
          for (Size at = first_byte; at < end_byte + 63; at += 64) {
            __builtin_prefetch(ahead + std::min(at, end_byte - 1), 0, 2);
          }
          __builtin_prefetch(first_scale + (top + y + rows_ahead) / block_height * scales.row_stride() + scale_byte);
        }
        auto* target = reinterpret_cast<Out*>(const_cast<std::uint8_t*>(first_out + y * out.row_stride()));
        decode_row(row, left, left + out.columns(), target);
      }
    }
  }

  static constexpr Size rows_ahead = 8, narrow = 1024;
};

void decode(const Coded& codes, const std::string& kind, const Coded& scales, const std::optional<Coded>& zero_points,
            float global_scale, const std::optional<Groups>& groups, Pair block, Pair corner, py::array out) {
  if (!out.size()) return;
  const auto count = static_cast<std::size_t>(codes.second.size());
  require(std::has_single_bit(count) && count >= 2 && count <= 256, "codes must have one to eight bits");
  for (const Size size : {block[0] - 1, block[1] - 1, corner[0], corner[1]}) {
    require(size >= 0 && size < largest_size, "a block or a corner is out of range");
  }
  const int bits = std::countr_zero(count);
  const Coded& zeros = zero_points ? *zero_points : scales;
  const Stack target(out);
  const Window window{Stack(codes.first),
                      Stack(scales.first),
                      Stack(zeros.first),
                      target,
                      zero_points.has_value(),
                      block[0],
                      corner[0],
                      corner[1],
                      out.size() / target.rows() / target.columns()};
  const Size bottom = corner[0] + target.rows(), right = corner[1] + target.columns(), item_size = out.itemsize();

  require(out.writeable() && (item_size == 2 || item_size == 4), "out must be writable, of bfloat16 or float32");
  require(out.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_, "out must be aligned");
  require(target.columns() == 1 || target.column_stride() == item_size, "each row of out must be contiguous");
  require(codes.first.itemsize() == 1 && (window.codes.columns() == 1 || window.codes.column_stride() == 1),
          "each row of codes must be contiguous bytes");
  window.codes.require_cover(target, bottom, (right * bits + 7) / 8);
  Size last_group = (right - 1) / block[1];
  if (groups) {
    require(groups->size() >= right, "each column needs a group");
    const auto [least, most] = std::minmax_element(groups->data() + corner[1], groups->data() + right);
    require(*least >= 0, "a group is negative");
    last_group = *most;
  }
  for (const Stack& numbers : {window.scales, window.zero_points}) {
    numbers.require_cover(target, (bottom - 1) / block[0] + 1, last_group + 1);
  }

  const Row row{nullptr,
                kind_named(kind, bits),
                bits,
                codes.second.data(),
                numbers_of(scales),
                zero_points ? numbers_of(zeros) : Numbers{},
                global_scale,
                block[1],
                groups ? groups->data() : nullptr};
  const py::gil_scoped_release released;
  item_size == 4 ? window.decode<float>(row) : window.decode<std::uint16_t>(row);
}

const Binder binder([](py::module_& module) {
  module.def("decode_scaled", &decode, py::arg("codes"), py::arg("kind"), py::arg("scales"), py::arg("zero_points"),
             py::arg("global_scale"), py::arg("groups"), py::arg("block"), py::arg("corner"),
             py::arg("out").noconvert());
});

}  // namespace tt_tensor::quantized
