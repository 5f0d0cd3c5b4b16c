// Converts between host tensors and values that lie anywhere in memory. convert.hpp does the same for xtensor's types.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "tt_tensor/api/host_tensor.hpp"
#include "tt_tensor/codec/element.hpp"

namespace tt_tensor {

// Strides are in bytes. Every element that the shape and the strides reach must exist.
template <class Void>
struct Strided {
  Void* data;
  Shape shape;
  std::vector<std::ptrdiff_t> strides;
  Element element;
};

struct EncodeOptions {
  std::optional<MeshMapper> mesh_mapper = {};
  double pad_value = 0;
  // Without this, it is a `ConversionError` if an infinity, a NaN or padding costs its neighbours in a block float
  // their precision, if a value is too large for a float dtype, or if an integer source drops the fraction of
  // `pad_value`. With it, the bytes are ttnn's.
  bool allow_flattening = false;
};

// Pads, converts and tilizes in one pass over the values.
HostTensor from_strided(const Strided<const void>& values, const TensorLayout& layout,
                        const EncodeOptions& options = {});

// Fills `values`, which has the tensor's global shape, in one pass. It must lie as an array or a slice of one does.
void to_strided(const HostTensor& tensor, const Strided<void>& values);

// The most threads that a call uses. By default, and after `std::nullopt`, that is TT_TENSOR_NUM_THREADS, or else the
// cores that the process may run on.
void set_num_threads(std::optional<std::size_t> count);
std::size_t get_num_threads();

namespace detail {

// Asks for huge pages under memory that is about to be filled, as NumPy does.
void prepare_to_fill(void* data, std::size_t bytes);

}  // namespace detail
}  // namespace tt_tensor
