#include "tt_tensor/api/strided.hpp"

#include <algorithm>
#include <utility>

#include "tt_tensor/codec/buffers.hpp"
#include "tt_tensor/codec/dtypes.hpp"
#include "tt_tensor/codec/losses.hpp"
#include "tt_tensor/distributed/grid.hpp"
#include "tt_tensor/distributed/partition.hpp"
#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/native/threads.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

size_t distance_of(ptrdiff_t stride) { return stride < 0 ? -size_t(stride) : size_t(stride); }

template <class Void>
Array as_array(const Strided<Void>& values) {
  if (values.strides.size() != values.shape.size()) {
    throw SpecError(
        words("got the strides ", values.strides, " for the shape ", values.shape, "; give one for each size"));
  }
  const bool is_empty = volume(values.shape) == 0;
  if (!values.data && !is_empty) throw SpecError(words("the values of shape ", values.shape, " are at null"));
  Array array{static_cast<Byte*>(const_cast<void*>(values.data)), values.shape, values.strides, values.element};
  for (size_t dim = 0; dim < array.shape.size(); ++dim) {
    // A stride that is never taken may be any number, even one that overflows when multiplied.
    if (is_empty || array.shape[dim] == 1) array.strides[dim] = 0;
    if (array.strides[dim] && distance_of(array.strides[dim]) < size_of(array.element)) {
      throw SpecError(words("the strides ", values.strides, " step by less than one ", values.element,
                            "; count them in bytes, and not in elements"));
    }
  }
  return array;
}

// Each dimension must step over all that those with shorter strides span, as in any slice of an array.
void check_no_overlap(const Array& values) {
  if (volume(values.shape) == 0) return;
  std::vector<std::pair<size_t, size_t>> steps;
  for (size_t dim = 0; dim < values.shape.size(); ++dim) {
    if (values.shape[dim] > 1) steps.emplace_back(distance_of(values.strides[dim]), values.shape[dim]);
  }
  std::ranges::sort(steps);
  size_t spanned = size_of(values.element);
  for (const auto& [distance, size] : steps) {
    if (distance < spanned) {
      throw SpecError(words("a destination of shape ", values.shape, " with the strides ", values.strides,
                            " overlaps or interleaves itself; pass an array, or a slice of one"));
    }
    spanned += distance * (size - 1);
  }
}

// Calls `convert(cell, its view of whole, workers)`. Small shards get a thread each, and large ones share all.
template <class Convert>
Losses each_cell(const Array& whole, const Grid& grid, const TensorSpec& spec, const Convert& convert) {
  if (spec.nbytes() == 0) return loss::none;
  const std::vector<const std::byte*> starts = partition(whole.data, whole.shape, whole.strides, grid.parts());
  const size_t moved = spec.nbytes() + volume(spec.shape()) * size_of(whole.element);
  const Workers within = workers_for(moved);
  const Workers across{workers_for(moved * starts.size()).threads / within.threads};
  std::atomic<Losses> losses = loss::none;
  parallel_for(starts.size(), across, [&](size_t begin, size_t end) {
    for (size_t cell = begin; cell < end; ++cell) {
      Byte* const start = reinterpret_cast<Byte*>(const_cast<std::byte*>(starts[cell]));
      losses |= convert(cell, Array{start, spec.shape(), whole.strides, whole.element}, within);
    }
  });
  return losses;
}

HostTensor encode_tensor(const Array& whole, const TensorLayout& layout, const EncodeOptions& options) {
  const MeshMapper mapper = options.mesh_mapper.value_or(replicate_tensor_to_mesh({1, 1}));
  const Grid grid = split_by(mapper.topology(), whole.shape);
  const TensorSpec spec(shard_shape(grid, whole.shape), layout);
  const size_t count = volume(grid.parts());
  check_volume(spec.padded_shape(), count);
  const double pad = routed_pad_value(options.pad_value, whole.element, spec, options.allow_flattening);

  // One block for all: small buffers get no huge pages, and their page faults can cost more than the conversion.
  const size_t step = round_up(spec.nbytes(), cache_line);
  const auto block = allocate(step * count);
  const Losses losses = each_cell(whole, grid, spec, [&](size_t cell, const Array& values, const Workers& workers) {
    Byte* const stored = reinterpret_cast<Byte*>(block.get()) + cell * step;
    const Losses found = encode_shard(values, spec, pad, stored, workers);
    if (found & (loss::not_finite | loss::padding) && !(found & loss::overflow) && !options.allow_flattening) {
      check_neighbours(paired_for_encoding(values, spec, stored), options.pad_value);
    }
    return found;
  });
  if (losses & loss::out_of_range) refuse_out_of_range(whole, element_in(spec.dtype()));
  if (losses & loss::overflow && !options.allow_flattening) {
    refuse_overflow(whole, pad, name_of(spec.dtype()),
                    words("scale them down or choose a wider dtype", accepting_losses));
  }

  Shards shards;
  const std::vector<size_t> cells = grid.cells();
  for (size_t position = 0; position < cells.size(); ++position) {
    shards[mapper.topology().mesh_coords[position]] = {{block.get() + cells[position] * step, spec.nbytes()}, block};
  }
  return {spec, mapper.mesh_shape(), mapper.topology(), std::move(shards)};
}

Losses decode_tensor(const HostTensor& tensor, const Array& whole) {
  const Join join = plan_join(tensor);
  return each_cell(whole, join.grid, tensor.spec(), [&](size_t cell, const Array& values, const Workers& workers) {
    return decode_shard(reinterpret_cast<const Byte*>(join.cells[cell]->bytes.data()), tensor.spec(), values, workers);
  });
}

}  // namespace

HostTensor from_strided(const Strided<const void>& values, const TensorLayout& layout, const EncodeOptions& options) {
  return encode_tensor(as_array(values), layout, options);
}

void to_strided(const HostTensor& tensor, const Strided<void>& values) {
  const Shape shape = tensor.global_shape();
  if (values.shape != shape) {
    throw SpecError(
        words("the tensor has the shape ", shape, ", and its destination ", values.shape, "; make them equal"));
  }
  const Array destination = as_array(values);
  check_no_overlap(destination);
  const Losses losses = decode_tensor(tensor, destination);
  if (losses == loss::none) return;
  const Element own = element_in(tensor.spec().dtype());
  const auto block = allocate(volume(shape) * size_of(own));
  const Array exact = contiguous(block.get(), shape, own);
  decode_tensor(tensor, exact);
  if (losses & loss::out_of_range) refuse_out_of_range(exact, values.element);
  refuse_overflow(exact, 0, name_of(values.element), "read them as float");
}

}  // namespace tt_tensor
