// A tensor cut into equal shards along the axes of a distribution, as in grid.py.
#pragma once

#include <cstddef>
#include <vector>

#include "tt_tensor/api/host_tensor.hpp"

namespace tt_tensor {

// Axis `i` has `sizes[i]` positions. It splits the dimension `dims[i]`, which counts from the start, or holds replicas.
struct Grid {
  std::size_t rank;
  Placements dims;
  MeshShape sizes;

  // How many shards lie along each dimension of the tensor.
  Shape parts() const;
  // For each position, row by row, the number of its shard in the order of `partition`.
  std::vector<std::size_t> cells() const;
};

// Throws a `SpecError` unless `topology` can split a tensor of the shape `whole`.
Grid split_by(const TensorTopology& topology, const Shape& whole);
Shape shard_shape(const Grid& grid, Shape whole);

// How the whole tensor is cut, and the bytes of each cell.
struct Join {
  Grid grid;
  std::vector<const Buffer*> cells;
};

// Throws a `SpecError` if it is not certain how the shards fit together.
Join plan_join(const HostTensor& tensor);

// Every coordinate of a mesh, row by row.
std::vector<MeshCoordinate> coordinates_of(const MeshShape& mesh_shape);

// These throw a `SpecError`.
void check_mesh(const MeshShape& mesh_shape);
void check_on_mesh(const MeshCoordinate& device, const MeshShape& mesh_shape);

}  // namespace tt_tensor
