// Which shards are replicas, as in replicas.py. A topology's word is never taken for it: the bytes must agree.
#pragma once

#include <optional>
#include <vector>

#include "tt_tensor/api/host_tensor.hpp"

namespace tt_tensor {

bool same_bytes(const Buffer& first, const Buffer& second);

// Gives one buffer to the shards that `topology` rightly calls replicas. The functions below take merged shards.
void merge_replicas(const TensorTopology& topology, Shards& shards);

// The devices that hold a shard: those of the topology in its order, and then any others.
std::vector<MeshCoordinate> in_file_order(const TensorTopology& topology, const Shards& shards);

// Returns the tensor's topology, unless it leaves out a shard or calls different ones replicas.
//
// The ttnn after 0.81.1 refuses such a file as corrupt. Its substitute lists the shards, as copies if they are, and
// otherwise as a split of a dimension that they lack: ttnn keeps every shard, and no reader joins them unasked.
TensorTopology loadable_topology(const HostTensor& tensor);

// The dimension that each axis of the tensor's topology splits, or nothing if its shards belie it.
std::optional<Placements> believable_axes(const HostTensor& tensor);

// Returns `axes`, counted from the start, if each dimension that they split exists and comes once.
std::optional<Placements> resolved_axes(Placements axes, std::size_t rank);

}  // namespace tt_tensor
