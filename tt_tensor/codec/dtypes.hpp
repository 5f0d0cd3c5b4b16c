// How the codec stores each dtype of the C++ library.
#pragma once

#include "tt_tensor/api/spec.hpp"
#include "tt_tensor/codec/tile_format.hpp"

namespace tt_tensor {

// What a plain dtype stores, or what a block float decodes to.
constexpr Element element_in(DataType dtype) {
  using enum Element;
  constexpr std::array elements{BFloat16, Float32, UInt32, Float32, Float32, UInt8, UInt16, Int32, Float8, Int8};
  return elements.at(size_t(dtype));
}

constexpr bool is_integer(Element element) {
  using enum Element;
  return !is_tuned_float(element) && element != Float8 && element != Float16 && element != Float64;
}

// NumPy's, in the order of `Element`.
constexpr std::array<std::string_view, element_count> element_names{
    "bool",     "uint8",  "int8",  "float8_e4m3fn", "uint16", "int16", "float16",
    "bfloat16", "uint32", "int32", "float32",       "uint64", "int64", "float64"};

constexpr std::string_view name_of(Element element) { return element_names.at(size_t(element)); }

// A transposed tile is an ordinary tile of the transposed values.
inline TileFormat format_of(const TensorLayout& layout) {
  const auto [height, width, transposed] = layout.tile;
  const size_t code_bits = layout.dtype == DataType::BFLOAT8_B ? 8 : layout.dtype == DataType::BFLOAT4_B ? 4 : 0;
  return {transposed ? width : height, transposed ? height : width, element_in(layout.dtype), code_bits};
}

}  // namespace tt_tensor
