// What the C++ library's parts share about shapes and shards.
#pragma once

#include <cstdint>
#include <span>

#include "tt_tensor/api/spec.hpp"

namespace tt_tensor {

using Sizes = std::span<const std::size_t>;

// So that 8-byte values still have a signed 64-bit size.
constexpr std::size_t volume_limit = std::size_t{1} << 60;

constexpr std::size_t ceil_div(std::size_t size, std::size_t step) { return (size + step - 1) / step; }
constexpr std::size_t round_up(std::size_t size, std::size_t step) { return ceil_div(size, step) * step; }

// The product of the sizes, or SIZE_MAX if it is larger than that.
std::size_t volume(Sizes sizes);
// The rows and columns of a shape whose leading dimensions are folded into its rows.
Shape2d as_matrix(Sizes shape);
// Puts ones in front until there are `rank` sizes.
Shape widened(Shape shape, std::size_t rank);

// These throw a `SpecError`.
void check_sizes(Sizes sizes, std::string_view name, std::size_t least = 0);
// An empty tensor takes no bytes whatever its other sizes, but their strides must not overflow either.
void check_volume(const Shape& padded, std::size_t shards = 1);
void check_memory_config(const MemoryConfig& config);

// Checks `config` against a padded shape, and adds the form of its shards that it was not given in.
MemoryConfig with_both_forms(MemoryConfig config, const Shape& padded);

}  // namespace tt_tensor
