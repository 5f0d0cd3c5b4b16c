// Decodes or packs a window of a stack of quantized matrices. Every index that the kernels will use is checked here.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "tt_tensor/codec/kernels.hpp"
#include "tt_tensor/native/interruptible.hpp"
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

  void require_cover(Size rows_needed, Size columns_needed) const {
    require(rows() >= rows_needed && columns() >= columns_needed, "the window lies outside an array");
  }
};

Numbers numbers_of(const Coded& coded) {
  const Size item_size = coded.first.itemsize();
  require(item_size == 4 || (item_size <= 2 && coded.second.size() == 1 << 8 * item_size),
          "a table has the wrong size");
  return {nullptr, Stack(coded.first).column_stride(), item_size, coded.second.data()};
}

// The same rows and columns of each matrix of a stack. Using one needs no GIL.
class Window {
 public:
  struct Matrix {
    const std::uint8_t *codes, *scales, *zero_points;
  };

  Window(const Coded& codes, const std::string& kind, const Coded& scales, const std::optional<Coded>& zero_points,
         float global_scale, const std::optional<Groups>& groups, Pair block, Pair corner, Pair size)
      : codes_(codes.first),
        scales_(scales.first),
        zero_points_(zero_points ? zero_points->first : scales.first),
        has_zero_points_(zero_points),
        block_height_(block[0]),
        top_(corner[0]),
        left_(corner[1]),
        rows_(size[0]),
        columns_(size[1]) {
    const auto count = static_cast<std::size_t>(codes.second.size());
    require(std::has_single_bit(count) && count >= 2 && count <= 256, "codes must have one to eight bits");
    for (const Size number : {block[0] - 1, block[1] - 1, top_, left_, rows_ - 1, columns_ - 1}) {
      require(number >= 0 && number < largest_size, "a block or a corner is out of range");
    }
    const int bits = std::countr_zero(count);
    const Size bottom = top_ + rows_, right = left_ + columns_;
    require(codes.first.itemsize() == 1 && (codes_.columns() == 1 || codes_.column_stride() == 1),
            "each row of codes must be contiguous bytes");
    codes_.require_cover(bottom, (right * bits + 7) / 8);
    Size last_group = (right - 1) / block[1];
    if (groups) {
      require(groups->size() >= right, "each column needs a group");
      const auto [least, most] = std::minmax_element(groups->data() + left_, groups->data() + right);
      require(*least >= 0, "a group is negative");
      last_group = *most;
    }
    for (const Stack& numbers : {scales_, zero_points_}) {
      require_stack(numbers);
      numbers.require_cover((bottom - 1) / block[0] + 1, last_group + 1);
    }
    first_byte_ = left_ * bits / 8;
    end_byte_ = right * bits / 8;
    scale_byte_ = groups ? 0 : left_ / block[1] * scales_.column_stride();
    row_ = {nullptr,
            kind_named(kind, bits),
            bits,
            codes.second.data(),
            numbers_of(scales),
            zero_points ? numbers_of(*zero_points) : Numbers{},
            global_scale,
            block[1],
            groups ? groups->data() : nullptr};
  }

  void require_stack(const Stack& other) const {
    require(other.leading == codes_.leading && std::equal(other.shape, other.shape + other.leading, codes_.shape),
            "the stacks differ in shape");
  }

  Size matrices() const {
    return std::accumulate(codes_.shape, codes_.shape + codes_.leading, Size{1}, std::multiplies{});
  }

  Matrix matrix(Size index) const { return {codes_.matrix(index), scales_.matrix(index), zero_points_.matrix(index)}; }

  // Writes the rows from `begin` up to `end` of one matrix, `stride` bytes apart.
  template <class Out>
  void decode(const Matrix& matrix, Size begin, Size end, std::uint8_t* out, Size stride) const {
    Row row = row_;
    const RowDecoder<Out> decode_row = fastest_decoder<Out>(row);
    for (Size y = begin; y < end; ++y) {
      const Size band = (top_ + y) / block_height_;
      row.codes = matrix.codes + (top_ + y) * codes_.row_stride();
      row.scales.data = matrix.scales + band * scales_.row_stride();
      if (has_zero_points_) row.zero_points.data = matrix.zero_points + band * zero_points_.row_stride();
      if (y + rows_ahead < rows_) prefetch(matrix, top_ + y + rows_ahead);
      decode_row(row, left_, left_ + columns_, reinterpret_cast<Out*>(out + (y - begin) * stride));
    }
  }

 private:
  static constexpr Size rows_ahead = 8, narrow = 2048;

  // The processor does not foresee the next rows of a narrow strip, which need not start a cache line.
  // Unless this is inlined, GCC takes it to do nothing, and drops the call.
  [[gnu::always_inline]] void prefetch(const Matrix& matrix, Size y) const {
    if (end_byte_ - first_byte_ > narrow) return;
    const auto* codes = matrix.codes + y * codes_.row_stride();
    for (Size at = first_byte_; at < end_byte_ + 63; at += 64) {
      __builtin_prefetch(codes + std::min(at, end_byte_ - 1), 0, 2);
    }
    __builtin_prefetch(matrix.scales + y / block_height_ * scales_.row_stride() + scale_byte_);
  }

  Stack codes_, scales_, zero_points_;
  bool has_zero_points_;
  Size block_height_, top_, left_, rows_, columns_;
  Size first_byte_, end_byte_, scale_byte_;  // of the window, within a row of codes and a row of scales
  Row row_;
};

void decode(const Coded& codes, const std::string& kind, const Coded& scales, const std::optional<Coded>& zero_points,
            float global_scale, const std::optional<Groups>& groups, Pair block, Pair corner, py::array out) {
  if (!out.size()) return;
  const Stack target(out);
  const Size item_size = out.itemsize();
  require(out.writeable() && (item_size == 2 || item_size == 4), "out must be writable, of bfloat16 or float32");
  require(out.flags() & py::detail::npy_api::NPY_ARRAY_ALIGNED_, "out must be aligned");
  require(target.columns() == 1 || target.column_stride() == item_size, "each row of out must be contiguous");
  const Window window(codes, kind, scales, zero_points, global_scale, groups, block, corner,
                      {target.rows(), target.columns()});
  window.require_stack(target);

  const WithoutGil released;
  const auto decode_rows = item_size == 4 ? &Window::decode<float> : &Window::decode<std::uint16_t>;
  for (Size index = 0; index < window.matrices(); ++index) {
    (window.*decode_rows)(window.matrix(index), 0, target.rows(), const_cast<std::uint8_t*>(target.matrix(index)),
                          target.row_stride());
  }
}

// Fills `tiles`, which are [matrices, tiles down, tiles across, bytes of a tile], with the transpose of a window.
// The rows for one column of tiles are decoded, and packed while they are in the cache.
// Returns false at NaN or infinity, or if the processor lacks the kernel.
bool pack_transposed(const Coded& codes, const std::string& kind, const Coded& scales,
                     const std::optional<Coded>& zero_points, float global_scale, const std::optional<Groups>& groups,
                     Pair block, Pair corner, py::array_t<Byte, py::array::c_style> tiles, size_t code_bits,
                     bool as_bfloat16, bool search) {
  constexpr Size side = usual_side;
  const Element element = as_bfloat16 ? Element::BFloat16 : Element::Float32;
  const TileFormat format{usual_side, usual_side, element, code_bits};
  require(code_bits == 4 || code_bits == 8, "no block float has this width");
  require(tiles.ndim() == 4 && size_t(tiles.shape(3)) == format.bytes(), "the tiles are of another size");
  const Size height = tiles.shape(1) * side, width = tiles.shape(2) * side;
  const Window window(codes, kind, scales, zero_points, global_scale, groups, block, corner, {width, height});
  require(window.matrices() == tiles.shape(0), "the stacks differ in shape");

  const Kernels& kernels = *available_kernels().front();
  if (!kernels.pack_transposed) return false;
  // With a line to spare, rows whose size is a power of two do not compete for the same few places in the cache.
  const auto item = Size(size_of(element)), stride = height * item + Size(cache_line);
  const auto decode_rows = as_bfloat16 ? &Window::decode<std::uint16_t> : &Window::decode<float>;
  const Size down = tiles.shape(1), across = tiles.shape(2), tile_bytes = tiles.shape(3);
  const Rounding rounding = search ? Rounding::Search : Rounding::Ttnn;
  Byte* const first_tile = tiles.mutable_data();
  const bool streaming =
      size_t(tiles.nbytes()) >= streaming_from && reinterpret_cast<std::uintptr_t>(first_tile) % cache_line == 0;
  std::vector<Byte> room(size_t(side * stride) + cache_line);
  Byte* const strip = room.data() + -reinterpret_cast<std::uintptr_t>(room.data()) % cache_line;

  const WithoutGil released;
  for (Size index = 0; index < window.matrices(); ++index) {
    const Window::Matrix matrix = window.matrix(index);
    for (Size x = 0; x < across; ++x) {
      (window.*decode_rows)(matrix, x * side, (x + 1) * side, strip, stride);
      Byte* const top = first_tile + (index * down * across + x) * tile_bytes;
      const TileBlock column{top, across * tile_bytes, tile_bytes, 0, size_t(height), 1, format, rounding, streaming};
      if (kernels.pack_transposed({strip, stride, element}, column)) return false;
    }
  }
  return true;
}

const Binder binder([](py::module_& module) {
  module.def("decode_scaled", &decode, py::arg("codes"), py::arg("kind"), py::arg("scales"), py::arg("zero_points"),
             py::arg("global_scale"), py::arg("groups"), py::arg("block"), py::arg("corner"),
             py::arg("out").noconvert());
  module.def("pack_scaled_transposed", &pack_transposed, py::arg("codes"), py::arg("kind"), py::arg("scales"),
             py::arg("zero_points"), py::arg("global_scale"), py::arg("groups"), py::arg("block"), py::arg("corner"),
             py::arg("tiles").noconvert(), py::arg("code_bits"), py::arg("as_bfloat16"), py::arg("search"));
});

}  // namespace tt_tensor::quantized
