// How a tensor lies on a mesh of devices.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "tt_tensor/api/spec.hpp"

namespace tt_tensor {

using MeshShape = std::vector<std::size_t>;
using MeshCoordinate = std::vector<std::size_t>;

inline constexpr std::size_t max_devices = 4096;

// The dimension of a tensor that an axis of the mesh splits, or `replicate`. A negative one counts from the end.
using Placement = std::optional<int>;
using Placements = std::vector<Placement>;

inline constexpr Placement replicate = std::nullopt;

// A distribution's shape, a placement for each of its axes, and the device of each of its positions, row by row.
struct TensorTopology {
  MeshShape distribution_shape;
  Placements placements;
  std::vector<MeshCoordinate> mesh_coords;

  bool operator==(const TensorTopology&) const = default;
};

// The part of a tensor that one device holds.
struct Window {
  Shape start;
  Shape shape;
};

// Which part of a tensor each device of a mesh gets.
class MeshMapper {
 public:
  // Takes a placement for each axis of the mesh, or else one for all its devices as a line, row by row.
  MeshMapper(MeshShape mesh_shape, Placements placements);

  const MeshShape& mesh_shape() const { return mesh_shape_; }
  const TensorTopology& topology() const { return topology_; }

  // Throws a `SpecError` unless the devices divide each dimension that they split.
  Window window(const Shape& whole, const MeshCoordinate& device) const;

 private:
  MeshShape mesh_shape_;
  TensorTopology topology_;
};

// As Python's `ShardTensorToMesh`.
inline MeshMapper shard_tensor_to_mesh(const MeshShape& mesh_shape, int dim) { return {mesh_shape, {Placement(dim)}}; }

// As Python's `ReplicateTensorToMesh`. The replicas share one buffer.
inline MeshMapper replicate_tensor_to_mesh(const MeshShape& mesh_shape) { return {mesh_shape, {replicate}}; }

}  // namespace tt_tensor
