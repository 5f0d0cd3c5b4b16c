#include "tt_tensor/distributed/partition.hpp"

#include <xtensor/containers/xadapt.hpp>
#include <xtensor/views/xstrided_view.hpp>

namespace tt_tensor {

std::vector<const std::byte*> partition(const void* data, const std::vector<std::size_t>& shape,
                                        const std::vector<std::ptrdiff_t>& strides,
                                        const std::vector<std::size_t>& parts) {
  const auto* const first = static_cast<const std::byte*>(data);
  std::vector<const std::byte*> starts(xt::compute_size(parts), first);
  const std::size_t size = xt::compute_size(shape);
  if (size == 0 || starts.size() == 1) return starts;

  // An element stands for its first byte, so strides in bytes serve as they are, for every dtype.
  const auto whole = xt::adapt(static_cast<const std::byte*>(data), size, xt::no_ownership(), shape, strides);
  xt::xstrided_slice_vector ranges(parts.size());
  for (std::size_t number = 0; number < starts.size(); ++number) {
    const auto cell = xt::unravel_index(number, parts);
    for (std::size_t dim = 0; dim < parts.size(); ++dim) {
      const auto share = std::ptrdiff_t(shape[dim] / parts[dim]);
      const auto start = std::ptrdiff_t(cell[dim]) * share;
      ranges[dim] = xt::range(start, start + share);
    }
    // xtensor's offset is unsigned, and has wrapped around under a negative stride.
    starts[number] += std::ptrdiff_t(xt::strided_view(whole, ranges).data_offset());
  }
  return starts;
}

}  // namespace tt_tensor
