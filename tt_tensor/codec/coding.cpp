#include "tt_tensor/codec/coding.hpp"

#include <algorithm>

#include "tt_tensor/codec/dtypes.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

// Puts dimensions of size 1 in front, until there are as many as in the padded shape.
Array with_padded_rank(Array values, const TensorSpec& spec) {
  const size_t rank = spec.padded_shape().size();
  values.strides.insert(values.strides.begin(), rank - values.shape.size(), 0);
  values.shape = widened(values.shape, rank);
  return values;
}

Array corner_of(Array whole, const Shape& shape) {
  whole.shape = shape;
  return whole;
}

Array stored_rows(const Byte* stored, const TensorSpec& spec) {
  return contiguous(const_cast<Byte*>(stored), spec.padded_shape(), element_in(spec.dtype()));
}

// [..., tiles down, tiles across, bytes of a tile]
Array stored_tiles(const Byte* stored, const TensorSpec& spec) {
  Shape shape = spec.padded_shape();
  shape.end()[-2] /= spec.tile().height;
  shape.end()[-1] /= spec.tile().width;
  shape.push_back(spec.page_size());
  return contiguous(const_cast<Byte*>(stored), shape, Element::UInt8);
}

Tiled paired(const Array& values, const TensorSpec& spec, const Byte* stored) {
  Tiled pair{with_padded_rank(values, spec), stored_tiles(stored, spec), format_of(spec.tensor_layout())};
  const size_t row = pair.values.shape.size() - 2;
  std::copy_n(pair.values.shape.begin(), row, pair.tiles.shape.begin());
  if (spec.tile().transposed) {
    for (Array* array : {&pair.values, &pair.tiles}) {
      std::swap(array->shape[row], array->shape[row + 1]);
      std::swap(array->strides[row], array->strides[row + 1]);
    }
  }
  return pair;
}

Losses encode_rows(const Array& values, Array padded, double pad, const Workers& workers) {
  Losses losses = copy(fastest_kernels(), values, corner_of(padded, values.shape), workers);
  for (size_t dim = 0; dim < padded.shape.size(); ++dim) {
    const Array beyond = rest_of(padded, dim, values.shape[dim]);
    losses |= copy(fastest_kernels(), repeated(pad, beyond.shape), beyond, workers);
    padded.shape[dim] = values.shape[dim];
  }
  return losses;
}

Losses encode_tiles(const Array& values, const TensorSpec& spec, double pad, Byte* stored, const Workers& workers) {
  const auto write = [&](const Array& part) {
    const auto [matrices, tiles, format] = paired_for_encoding(part, spec, stored);
    return encode(fastest_kernels(), matrices, tiles, format, pad, workers);
  };
  Losses losses = loss::none;
  // The kernel pads rows and columns only, so whole matrices of padding are written first.
  if (!std::equal(values.shape.begin(), values.shape.end() - 2, spec.padded_shape().begin())) {
    Array nothing = repeated(pad, spec.padded_shape());
    std::fill(nothing.shape.end() - 2, nothing.shape.end(), 0);
    nothing.element = values.element;
    losses = write(nothing);
  }
  return losses | write(values);
}

}  // namespace

const Kernels& fastest_kernels() {
  static const Kernels& kernels = *available_kernels().front();
  return kernels;
}

Array contiguous(void* data, const Shape& shape, Element element) {
  std::vector<ptrdiff_t> strides;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    strides.push_back(ptrdiff_t(volume(Sizes(shape).subspan(dim + 1)) * size_of(element)));
  }
  return {static_cast<Byte*>(data), shape, strides, element};
}

Array repeated(double& value, const Shape& shape) {
  return {reinterpret_cast<Byte*>(&value), shape, std::vector<ptrdiff_t>(shape.size()), Element::Float64};
}

Array rest_of(Array whole, size_t dim, size_t start) {
  whole.data += ptrdiff_t(start) * whole.strides[dim];
  whole.shape[dim] -= start;
  return whole;
}

Losses encode_shard(const Array& values, const TensorSpec& spec, double pad, Byte* stored, const Workers& workers) {
  const Array source = with_padded_rank(values, spec);
  if (spec.layout() == Layout::TILE) return encode_tiles(source, spec, pad, stored, workers);
  return encode_rows(source, stored_rows(stored, spec), pad, workers);
}

Losses decode_shard(const Byte* stored, const TensorSpec& spec, const Array& values, const Workers& workers) {
  if (spec.layout() == Layout::TILE) {
    const auto [matrices, tiles, format] = paired(values, spec, stored);
    return decode(fastest_kernels(), tiles, matrices, format, workers);
  }
  const Array result = with_padded_rank(values, spec);
  return copy(fastest_kernels(), corner_of(stored_rows(stored, spec), result.shape), result, workers);
}

Tiled paired_for_encoding(const Array& values, const TensorSpec& spec, const Byte* stored) {
  Tiled pair = paired(values, spec, stored);
  if (pair.format.code_bits && route(values.element, spec) == Element::BFloat16)
    pair.format.element = Element::BFloat16;
  return pair;
}

Element route(Element source, const TensorSpec& spec) {
  using enum Element;
  const Element own = source == Bool ? UInt8 : source;
  const Element target = is_block_float(spec.dtype()) ? BFloat16 : element_in(spec.dtype());
  const bool has_dtype = size_of(own) <= 4 && own != Int16 && own != Float16;
  const bool stays = !spec.memory_config().is_sharded() || (size_of(own) == 4 && size_of(target) == 4);
  return has_dtype && stays ? own : target;
}

}  // namespace tt_tensor
