#include "tt_tensor/api/host_tensor.hpp"

#include <algorithm>
#include <functional>

#include "tt_tensor/codec/buffers.hpp"
#include "tt_tensor/codec/dtypes.hpp"
#include "tt_tensor/distributed/grid.hpp"
#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/serialization/replicas.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

// Only counts are checked: ttnn does write coordinates that hold no shard, or are not even on the mesh.
void check_topology(const TensorTopology& topology) {
  const auto& [shape, placements, coordinates] = topology;
  check_mesh(shape);
  if (placements.size() != shape.size() || coordinates.size() != volume(shape)) {
    throw SpecError(words("the topology has ", placements.size(), " placements and ", coordinates.size(),
                          " coordinates for the distribution ", shape));
  }
  for (const MeshCoordinate& device : coordinates) check_sizes(device, "a coordinate of the topology");
}

void check_shards(const TensorSpec& spec, const MeshShape& mesh_shape, const Shards& shards) {
  check_mesh(mesh_shape);
  if (shards.empty()) throw SpecError("there is no shard; give at least one");
  check_volume(spec.padded_shape(), shards.size());
  for (const auto& [device, buffer] : shards) {
    check_on_mesh(device, mesh_shape);
    if (buffer.bytes.size() != spec.nbytes()) {
      throw SpecError(words("the shard at ", device, " has ", buffer.bytes.size(), " bytes, where ", spec.dtype(),
                            " of the padded shape ", spec.padded_shape(), " takes ", spec.nbytes()));
    }
    if (reinterpret_cast<std::uintptr_t>(buffer.bytes.data()) % size_of(element_in(spec.dtype()))) {
      throw SpecError(words("the shard at ", device, " is not aligned for ", spec.dtype(), "; use Buffer::copy_of"));
    }
  }
}

const Buffer& buffer_at(const Shards& shards, const MeshCoordinate& device) {
  const auto found = shards.find(device);
  if (found == shards.end()) {
    throw SpecError(
        words("HostTensor: no shard is at ", device, "; the first of those in shards() is at ", shards.begin()->first));
  }
  return found->second;
}

// Equal parts of a split tensor may share a buffer, so the axes have a say too.
bool is_split(const HostTensor& tensor) {
  const Shards& shards = tensor.shards();
  if (shards.size() == 1) return false;
  const std::byte* const first = shards.begin()->second.bytes.data();
  if (std::ranges::any_of(shards, [&](const auto& shard) { return shard.second.bytes.data() != first; })) return true;
  if (!tensor.axes()) return false;
  const Grid grid{tensor.spec().shape().size(), *tensor.axes(), tensor.topology().distribution_shape};
  return volume(grid.parts()) > 1;
}

}  // namespace

Buffer Buffer::copy_of(std::span<const std::byte> bytes) {
  const auto block = allocate(bytes.size());
  std::ranges::copy(bytes, block.get());
  return {{block.get(), bytes.size()}, block};
}

HostTensor::HostTensor(TensorSpec spec, Buffer buffer)
    : HostTensor(std::move(spec), {1, 1}, {{1}, {replicate}, {{0, 0}}}, {{{0, 0}, std::move(buffer)}}) {}

HostTensor::HostTensor(TensorSpec spec, MeshShape mesh_shape, TensorTopology topology, Shards shards)
    : HostTensor(std::move(spec), std::move(mesh_shape), std::move(topology), std::move(shards), {}) {
  axes_ = believable_axes(*this);
}

HostTensor::HostTensor(TensorSpec spec, MeshShape mesh_shape, TensorTopology topology, Shards shards,
                       const Placements& axes)
    : spec_(std::move(spec)),
      mesh_shape_(std::move(mesh_shape)),
      topology_(std::move(topology)),
      shards_(std::move(shards)) {
  naming("HostTensor", [&] {
    check_shards(spec_, mesh_shape_, shards_);
    check_topology(topology_);
  });
  merge_replicas(topology_, shards_);
  if (axes.size() == topology_.placements.size()) axes_ = resolved_axes(axes, spec_.shape().size());
}

std::span<const std::byte> HostTensor::bytes(const MeshCoordinate& device) const& {
  return buffer_at(shards_, device).bytes;
}

std::span<const std::byte> HostTensor::bytes() const& {
  if (is_split(*this)) throw SpecError(words("HostTensor: the tensor has ", shards_.size(), " shards; name a device"));
  return shards_.begin()->second.bytes;
}

HostTensor HostTensor::shard(const MeshCoordinate& device) const { return {spec_, buffer_at(shards_, device)}; }

Shape HostTensor::global_shape() const {
  Shape whole = naming("HostTensor", [&] { return plan_join(*this).grid.parts(); });
  std::ranges::transform(whole, spec_.shape(), whole.begin(), std::multiplies{});
  return whole;
}

HostTensor HostTensor::as_mapped_by(const MeshMapper& mapper) const {
  const TensorTopology& topology = mapper.topology();
  if (mapper.mesh_shape() != mesh_shape_ || topology.mesh_coords.size() != shards_.size()) {
    throw SpecError(words("as_mapped_by: the mapper fills a mesh of shape ", mapper.mesh_shape(),
                          ", but the tensor has ", shards_.size(), " shards on one of shape ", mesh_shape_,
                          "; make the mapper for that mesh, or take the shards one by one with shard"));
  }
  if (!resolved_axes(topology.placements, spec_.shape().size())) {
    throw SpecError(words("as_mapped_by: the mapper splits a dimension twice, or one that the shape ", spec_.shape(),
                          " lacks; give each mesh axis a dim of its own"));
  }
  return {spec_, mesh_shape_, topology, shards_, topology.placements};
}

}  // namespace tt_tensor
