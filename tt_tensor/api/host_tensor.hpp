// A tensor in the host's memory: a spec, and a buffer for each device of a mesh that holds a shard.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "tt_tensor/api/mesh.hpp"
#include "tt_tensor/api/spec.hpp"

namespace tt_tensor {

// Bytes that never change, and what keeps them alive.
struct Buffer {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;

  static Buffer copy_of(std::span<const std::byte> bytes);
};

using Shards = std::map<MeshCoordinate, Buffer>;

// It never changes, so copies share their buffers, and any number of threads may read it.
class HostTensor {
 public:
  // A plain tensor, whose mesh is one device. Every buffer must have `spec.nbytes()` bytes.
  HostTensor(TensorSpec spec, Buffer buffer);
  // The topology is believed only as far as the bytes agree with it.
  HostTensor(TensorSpec spec, MeshShape mesh_shape, TensorTopology topology, Shards shards);
  // For a topology that an op has made stale. `axes` stands for its placements, and is empty if they are not known.
  HostTensor(TensorSpec spec, MeshShape mesh_shape, TensorTopology topology, Shards shards, const Placements& axes);

  // The spec of each shard.
  const TensorSpec& spec() const { return spec_; }
  const MeshShape& mesh_shape() const { return mesh_shape_; }
  const TensorTopology& topology() const { return topology_; }
  const Shards& shards() const& { return shards_; }
  // The dimension that each axis of the topology truly splits, if that is certain.
  const std::optional<Placements>& axes() const { return axes_; }

  // The stored bytes, in the order in which Metal writes pages to a buffer. They live as long as the tensor.
  std::span<const std::byte> bytes(const MeshCoordinate& device) const&;
  // The same, of a tensor that is not split.
  std::span<const std::byte> bytes() const&;

  // A temporary's bytes could be freed before Metal or a loop has read them. Keep the tensor in a variable.
  void shards() const&& = delete;
  void bytes(const MeshCoordinate& device) const&& = delete;
  void bytes() const&& = delete;

  // One device's shard, as a plain tensor.
  HostTensor shard(const MeshCoordinate& device) const;
  // The shape of the shards once they are joined. Throws a `SpecError` if it is not certain how they fit together.
  Shape global_shape() const;
  // The same shards, taken to be what `mapper` made. This is the way to join those whose file does not say how.
  HostTensor as_mapped_by(const MeshMapper& mapper) const;

 private:
  TensorSpec spec_;
  MeshShape mesh_shape_;
  TensorTopology topology_;
  Shards shards_;
  std::optional<Placements> axes_;
};

}  // namespace tt_tensor
