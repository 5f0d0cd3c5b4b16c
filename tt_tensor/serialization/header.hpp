// The start of a `.tensorbin` file: its length, the FlatBuffer, and padding. tensorbin.fbs is the FlatBuffer's schema.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "tt_tensor/api/mesh.hpp"

namespace tt_tensor {

using Bytes = std::span<const std::byte>;

constexpr std::size_t payload_alignment = 64;
constexpr std::size_t header_length_size = 8;

struct Header {
  TensorSpec spec;
  MeshShape mesh_shape;
  TensorTopology topology;
  // Where in the payload the shard of each device starts. Replicas have one offset.
  std::vector<std::pair<MeshCoordinate, std::size_t>> offsets;

  std::size_t payload_size() const;
};

std::vector<std::byte> encode_header(const Header& header);

// Returns where the payload starts, given the first bytes of a file and its size.
std::size_t header_size(Bytes start, std::size_t file_size);

// Takes the first `header_size` bytes of a file, at an address that is a multiple of 8. They may be damaged in any way.
// The mesh and the topology are left for `HostTensor` to check.
Header read_header(Bytes bytes);

}  // namespace tt_tensor
