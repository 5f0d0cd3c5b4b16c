// What follows ttnn's bytes in our files: their checksum, and what ttnn's header cannot say. trailer.py draws it.
#pragma once

#include <optional>
#include <vector>

#include "tt_tensor/serialization/header.hpp"

namespace tt_tensor {

constexpr std::size_t max_trailer_size = 4 << 20;

// `axes` is for a header whose topology is stale, and is empty if the true ones are not known.
std::vector<std::byte> encode_trailer(const std::vector<Bytes>& body, const std::optional<Placements>& axes);

// Throws a `FormatError` unless `tail` is empty, or is a trailer whose checksum is that of `body`. Returns its axes.
std::optional<Placements> check_trailer(Bytes body, Bytes tail);

// The error for bytes that follow the last shard and are no trailer.
[[noreturn]] void refuse_stray_bytes(std::size_t count);

}  // namespace tt_tensor
