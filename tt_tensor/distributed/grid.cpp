#include "tt_tensor/distributed/grid.hpp"

#include <algorithm>
#include <functional>

#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/serialization/replicas.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

// Whether the topology lists each device that holds a shard, once, and no other.
bool accounts_for_each_shard(const HostTensor& tensor) {
  std::vector<MeshCoordinate> listed = tensor.topology().mesh_coords;
  std::ranges::sort(listed);
  return std::ranges::equal(listed, tensor.shards(), {}, {}, &Shards::value_type::first);
}

SpecError in_doubt(const HostTensor& tensor, const std::string& reason) {
  return SpecError(words("the tensor has ", tensor.shards().size(), " shards of shape ", tensor.spec().shape(),
                         " on a mesh of shape ", tensor.mesh_shape(), ", and ", reason,
                         "; say how they were split with as_mapped_by, or take them one by one with shard"));
}

}  // namespace

Shape Grid::parts() const {
  Shape counts(rank, 1);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis]) counts[*dims[axis]] = sizes[axis];
  }
  return counts;
}

std::vector<size_t> Grid::cells() const {
  const Shape counts = parts();
  std::vector<size_t> numbers;
  for (const MeshCoordinate& position : coordinates_of(sizes)) {
    size_t& number = numbers.emplace_back();
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis]) number += position[axis] * volume(Sizes(counts).subspan(*dims[axis] + 1));
    }
  }
  return numbers;
}

Grid split_by(const TensorTopology& topology, const Shape& whole) {
  check_sizes(whole, "the shape");
  const int rank = int(whole.size());
  Grid grid{whole.size(), {}, topology.distribution_shape};
  for (const Placement given : topology.placements) {
    if (!given) {
      grid.dims.push_back(replicate);
      continue;
    }
    if (*given < -rank || *given >= rank) {
      throw SpecError(
          words("a tensor of shape ", whole, " has no dim ", *given, "; ",
                rank ? words("pass a dim from ", -rank, " to ", rank - 1) : "a scalar can only be replicated"));
    }
    const int dim = (*given + rank) % rank;
    if (std::ranges::count(grid.dims, Placement(dim))) {
      throw SpecError(words("the placements name dim ", dim, " of shape ", whole, " twice; give each mesh axis a dim ",
                            "of its own, or treat the mesh as one line with shard_tensor_to_mesh"));
    }
    const size_t devices = grid.sizes[grid.dims.size()];
    if (whole[dim] % devices) {
      throw SpecError(words("dim ", dim, " of shape ", whole, " has size ", whole[dim], ", which ", devices,
                            " devices do not divide; pad it to ", round_up(whole[dim], devices)));
    }
    grid.dims.push_back(dim);
  }
  return grid;
}

Shape shard_shape(const Grid& grid, Shape whole) {
  std::ranges::transform(whole, grid.parts(), whole.begin(), std::divides{});
  return whole;
}

Join plan_join(const HostTensor& tensor) {
  const size_t rank = tensor.spec().shape().size();
  if (tensor.shards().size() == 1) return {{rank, {}, {}}, {&tensor.shards().begin()->second}};
  if (!tensor.axes() || !accounts_for_each_shard(tensor)) {
    throw in_doubt(tensor, "nothing says for certain how they fit together");
  }
  Join join{{rank, *tensor.axes(), tensor.topology().distribution_shape}, {}};
  join.cells.resize(volume(join.grid.parts()));
  const std::vector<size_t> cells = join.grid.cells();
  for (size_t position = 0; position < cells.size(); ++position) {
    const MeshCoordinate& device = tensor.topology().mesh_coords[position];
    const Buffer& held = tensor.shards().at(device);
    const Buffer*& first = join.cells[cells[position]];
    if (!first) first = &held;
    if (!same_bytes(*first, held)) {
      throw in_doubt(tensor, words("the one at ", device, " is called a replica but differs from the others"));
    }
  }
  return join;
}

std::vector<MeshCoordinate> coordinates_of(const MeshShape& mesh_shape) {
  std::vector<MeshCoordinate> all(volume(mesh_shape), MeshCoordinate(mesh_shape.size()));
  for (size_t number = 0; number < all.size(); ++number) {
    for (size_t axis = mesh_shape.size(), rest = number; axis-- > 0; rest /= mesh_shape[axis]) {
      all[number][axis] = rest % mesh_shape[axis];
    }
  }
  return all;
}

void check_mesh(const MeshShape& mesh_shape) {
  check_sizes(mesh_shape, "the mesh shape", 1);
  if (mesh_shape.empty()) throw SpecError("a mesh needs at least one axis; one device is {1, 1}");
  if (volume(mesh_shape) > max_devices) {
    throw SpecError(words("the mesh ", mesh_shape, " has more devices than the limit of ", max_devices));
  }
}

void check_on_mesh(const MeshCoordinate& device, const MeshShape& mesh_shape) {
  if (!std::ranges::equal(device, mesh_shape, std::less{})) {
    throw SpecError(words("the device ", device, " is not on the mesh ", mesh_shape));
  }
}

MeshMapper::MeshMapper(MeshShape mesh_shape, Placements placements) : mesh_shape_(std::move(mesh_shape)) {
  naming("MeshMapper", [&] {
    check_mesh(mesh_shape_);
    if (placements.size() != 1 && placements.size() != mesh_shape_.size()) {
      throw SpecError(words("got ", placements.size(), " placements for the mesh ", mesh_shape_,
                            "; give one for each axis, or one for all devices as a line"));
    }
  });
  const MeshShape distribution = placements.size() == 1 ? MeshShape{volume(mesh_shape_)} : mesh_shape_;
  topology_ = {distribution, std::move(placements), coordinates_of(mesh_shape_)};
}

Window MeshMapper::window(const Shape& whole, const MeshCoordinate& device) const {
  return naming("MeshMapper", [&] {
    check_on_mesh(device, mesh_shape_);
    const Grid grid = split_by(topology_, whole);
    const auto& devices = topology_.mesh_coords;
    const size_t in_line = std::ranges::lower_bound(devices, device) - devices.begin();
    const MeshCoordinate position = grid.dims.size() == 1 ? MeshCoordinate{in_line} : device;
    Window window{Shape(whole.size()), shard_shape(grid, whole)};
    for (size_t axis = 0; axis < position.size(); ++axis) {
      if (const Placement dim = grid.dims[axis]) window.start[*dim] = position[axis] * window.shape[*dim];
    }
    return window;
  });
}

}  // namespace tt_tensor
