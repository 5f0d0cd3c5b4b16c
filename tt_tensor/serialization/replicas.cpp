#include "tt_tensor/serialization/replicas.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "tt_tensor/distributed/grid.hpp"

namespace tt_tensor {
namespace {

using Address = const std::byte*;

// For each position of the topology, a number that replicas share.
std::vector<size_t> part_numbers(const TensorTopology& topology) {
  Grid grid{topology.placements.size(), topology.placements, topology.distribution_shape};
  for (size_t axis = 0; axis < grid.rank; ++axis) {
    if (grid.dims[axis]) grid.dims[axis] = int(axis);
  }
  return grid.cells();
}

size_t count_buffers(const Shards& shards) {
  std::set<Address> distinct;
  for (const auto& [device, buffer] : shards) distinct.insert(buffer.bytes.data());
  return distinct.size();
}

// Whether the topology lists every shard, and those that it calls replicas are one buffer.
bool is_true_to(const TensorTopology& topology, const Shards& shards) {
  const std::vector<size_t> parts = part_numbers(topology);
  std::map<size_t, Address> firsts;
  std::set<const Buffer*> listed;
  for (size_t position = 0; position < parts.size(); ++position) {
    const auto shard = shards.find(topology.mesh_coords[position]);
    if (shard == shards.end()) continue;
    const Address held = shard->second.bytes.data();
    if (firsts.try_emplace(parts[position], held).first->second != held) return false;
    listed.insert(&shard->second);
  }
  return listed.size() == shards.size();
}

}  // namespace

bool same_bytes(const Buffer& first, const Buffer& second) {
  const auto one = first.bytes;
  const auto other = second.bytes;
  return one.size() == other.size() &&
         (one.empty() || one.data() == other.data() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

void merge_replicas(const TensorTopology& topology, Shards& shards) {
  const std::vector<size_t> parts = part_numbers(topology);
  std::map<size_t, Buffer> firsts;
  std::map<Address, Buffer> chosen;  // so that no buffer is compared twice
  for (size_t position = 0; position < parts.size(); ++position) {
    const auto shard = shards.find(topology.mesh_coords[position]);
    if (shard == shards.end()) continue;
    const auto [choice, is_new] = chosen.try_emplace(shard->second.bytes.data(), shard->second);
    const Buffer& first = firsts.try_emplace(parts[position], choice->second).first->second;
    if (is_new && same_bytes(first, shard->second)) choice->second = first;
  }
  for (auto& [device, buffer] : shards) {
    if (const auto choice = chosen.find(buffer.bytes.data()); choice != chosen.end()) buffer = choice->second;
  }
}

std::vector<MeshCoordinate> in_file_order(const TensorTopology& topology, const Shards& shards) {
  Shards left = shards;
  std::vector<MeshCoordinate> devices;
  for (const MeshCoordinate& device : topology.mesh_coords) {
    if (left.erase(device)) devices.push_back(device);
  }
  for (const auto& [device, buffer] : left) devices.push_back(device);
  return devices;
}

TensorTopology loadable_topology(const HostTensor& tensor) {
  if (is_true_to(tensor.topology(), tensor.shards())) return tensor.topology();
  const Placement placement = count_buffers(tensor.shards()) == 1 ? replicate : int(tensor.spec().shape().size());
  return {{tensor.shards().size()}, {placement}, in_file_order({}, tensor.shards())};
}

std::optional<Placements> believable_axes(const HostTensor& tensor) {
  const TensorTopology& topology = tensor.topology();
  const Shards& shards = tensor.shards();
  if (topology.mesh_coords.size() != shards.size() || !is_true_to(topology, shards)) return std::nullopt;
  // A mapper gives each part a buffer of its own.
  if (tensor.spec().nbytes() && count_buffers(shards) != part_numbers(topology).back() + 1) return std::nullopt;
  return resolved_axes(topology.placements, tensor.spec().shape().size());
}

std::optional<Placements> resolved_axes(Placements axes, size_t rank) {
  std::vector<bool> is_split(rank);
  for (Placement& dim : axes) {
    if (!dim) continue;
    if (*dim < 0) *dim += int(rank);
    if (*dim < 0 || *dim >= int(rank) || is_split[*dim]) return std::nullopt;
    is_split[*dim] = true;
  }
  return axes;
}

}  // namespace tt_tensor
