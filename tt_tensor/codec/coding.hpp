// Between values and the stored bytes of one shard, as in coding.py.
#pragma once

#include "tt_tensor/api/spec.hpp"
#include "tt_tensor/codec/codec.hpp"

namespace tt_tensor {

const Kernels& fastest_kernels();

// The array of `shape` whose elements touch, row by row.
Array contiguous(void* data, const Shape& shape, Element element);
// The array of `shape` that has `value` everywhere.
Array repeated(double& value, const Shape& shape);
// What lies along `dim` from `start` on.
Array rest_of(Array whole, size_t dim, size_t start);

// Values and the tiles that hold them, as `encode` and `decode` take them.
struct Tiled {
  Array values;
  Array tiles;
  TileFormat format;
};

// In these, `values` has the spec's shape and is not empty, and `stored` has the spec's bytes.
Losses encode_shard(const Array& values, const TensorSpec& spec, double pad, Byte* stored, const Workers& workers);
Losses decode_shard(const Byte* stored, const TensorSpec& spec, const Array& values, const Workers& workers);
Tiled paired_for_encoding(const Array& values, const TensorSpec& spec, const Byte* stored);

// The element in which ttnn pads a source and makes block floats of it. Each rounding shows in the bytes.
Element route(Element source, const TensorSpec& spec);

}  // namespace tt_tensor
