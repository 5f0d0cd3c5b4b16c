// The rules of shard_forms.py, for C++: whether shards fit their grid, and the way between their two forms.
#include <algorithm>

#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

using enum TensorMemoryLayout;

std::string shown(const CoreRange& range) {
  return words("(", range.start.x, ", ", range.start.y, ") to (", range.end.x, ", ", range.end.y, ")");
}

// Along x, and along y.
Shape2d grid_size(const CoreRange& range) {
  return {size_t(range.end.x - range.start.x) + 1, size_t(range.end.y - range.start.y) + 1};
}

size_t num_cores(const CoreRangeSet& grid) {
  size_t count = 0;
  for (const CoreRange& range : grid) count += volume(grid_size(range));
  return count;
}

bool overlap(const CoreRange& one, const CoreRange& other) {
  return std::max(one.start.x, other.start.x) <= std::min(one.end.x, other.end.x) &&
         std::max(one.start.y, other.start.y) <= std::min(one.end.y, other.end.y);
}

void check_grid(const CoreRangeSet& grid) {
  if (grid.size() > max_core_ranges) {
    throw SpecError(
        words("the grid has ", grid.size(), " rectangles, and the limit is ", max_core_ranges, "; join some"));
  }
  for (auto range = grid.begin(); range != grid.end(); ++range) {
    const auto [start, end] = *range;
    if (start.x < 0 || start.y < 0 || end.x < start.x || end.y < start.y) {
      throw SpecError(words("no cores lie from ", shown(*range), "; count from 0, and give the top left core first"));
    }
    for (auto earlier = grid.begin(); earlier != range; ++earlier) {
      if (overlap(*earlier, *range)) {
        throw SpecError(words("the cores ", shown(*earlier), " and ", shown(*range), " overlap; name each core once"));
      }
    }
  }
}

// How many shards there are down and across.
Shape2d shard_counts(Shape2d matrix, const ShardSpec& shards) {
  return {ceil_div(matrix[0], shards.shape[0]), ceil_div(matrix[1], shards.shape[1])};
}

std::optional<std::string> misfit(TensorMemoryLayout layout, const ShardSpec& shards, Shape2d matrix) {
  constexpr auto way_out = "; use larger shards or more cores";
  const auto [down, across] = shard_counts(matrix, shards);
  if (layout == BLOCK_SHARDED) {
    if (shards.grid.size() != 1)
      return words("blocks need one rectangle of cores, and the grid has ", shards.grid.size());
    auto [columns, rows] = grid_size(shards.grid[0]);
    if (shards.orientation == ShardOrientation::COL_MAJOR) std::swap(columns, rows);
    if (down > rows || across > columns) {
      return words("that makes ", down, "x", across, " blocks on a grid for ", rows, "x", columns, way_out);
    }
  } else if (layout == HEIGHT_SHARDED && shards.shape[1] != matrix[1]) {
    return words("a shard must have the full width, ", matrix[1]);
  } else if (layout == WIDTH_SHARDED && shards.shape[0] != matrix[0]) {
    return words("a shard must have the full height, ", matrix[0]);
  } else if (layout != ND_SHARDED && down * across > num_cores(shards.grid)) {
    return words("that makes ", down * across, " shards for ", num_cores(shards.grid), " cores", way_out);
  }
  return std::nullopt;
}

NdShardSpec unflatten(TensorMemoryLayout layout, const ShardSpec& shards, const Shape& padded) {
  Shape shape(shards.shape.begin(), shards.shape.end());
  if (padded.size() == 1) {
    if (shape[0] != 1) throw SpecError(words("a row-major tensor of rank 1 needs shards of height 1, got ", shape));
    shape.erase(shape.begin());
  }
  using Strategy = ShardDistributionStrategy;
  return {shape, shards.grid, shards.orientation,
          layout == BLOCK_SHARDED ? Strategy::GRID_2D : Strategy::ROUND_ROBIN_1D};
}

// Whether every shard covers the same number of consecutive rows.
bool is_run_of_rows(const Shape& shard, const Shape& padded_shape) {
  const Shape padded = widened(padded_shape, shard.size());
  for (size_t back = 2; back < shard.size(); ++back) {
    const size_t in_shard = shard.size() - back;
    const size_t in_padded = padded.size() - back;
    if (shard[in_shard] == padded[in_padded]) continue;
    return volume(Sizes(shard).first(in_shard)) == 1 &&
           (volume(Sizes(padded).first(in_padded)) == 1 || padded[in_padded] % shard[in_shard] == 0);
  }
  return true;
}

// The layout under which ttnn takes the 2D `shards` for the same as `nd`, if there is one.
std::optional<TensorMemoryLayout> flat_layout(const NdShardSpec& nd, const ShardSpec& shards, const Shape& padded) {
  const Shape2d matrix = as_matrix(padded);
  const auto [down, across] = shard_counts(matrix, shards);
  if (down * across > num_cores(nd.grid) || !is_run_of_rows(nd.shard_shape, padded)) return std::nullopt;
  const bool in_turn = nd.strategy == ShardDistributionStrategy::ROUND_ROBIN_1D;
  if (in_turn && shards.shape[0] == matrix[0]) return WIDTH_SHARDED;
  if (in_turn && shards.shape[1] == matrix[1]) return HEIGHT_SHARDED;
  const size_t along_x = nd.orientation == ShardOrientation::ROW_MAJOR ? across : down;
  if (misfit(BLOCK_SHARDED, shards, matrix) || (in_turn && along_x != grid_size(nd.grid[0])[0])) return std::nullopt;
  return BLOCK_SHARDED;
}

}  // namespace

void check_memory_config(const MemoryConfig& config) {
  if (config.given_as_nd && !config.nd_shard_spec) {
    throw SpecError("the memory config is marked as made from an NdShardSpec, but has none");
  }
  if (config.shard_spec) check_grid(config.shard_spec->grid);
  if (config.nd_shard_spec) check_grid(config.nd_shard_spec->grid);
}

MemoryConfig with_both_forms(MemoryConfig config, const Shape& padded) {
  const std::optional<ShardSpec> flat = config.shard_spec;
  if (flat && config.is_sharded()) {
    if (const auto fault = misfit(config.memory_layout, *flat, as_matrix(padded))) {
      throw SpecError(words("shards of ", flat->shape, " do not suit the padded shape ", padded, ": ", *fault));
    }
  }
  if (!config.given_as_nd) {
    if (flat) config.nd_shard_spec = unflatten(config.memory_layout, *flat, padded);
    return config;
  }
  const NdShardSpec& nd = *config.nd_shard_spec;
  if (nd.strategy == ShardDistributionStrategy::CONTIGUOUS_1D) return config;
  const ShardSpec shards{nd.grid, as_matrix(nd.shard_shape), nd.orientation};
  check_sizes(shards.shape, "the shard shape, as a matrix,");
  if (const auto layout = flat_layout(nd, shards, padded)) {
    config.memory_layout = *layout;
    config.shard_spec = shards;
  }
  return config;
}

}  // namespace tt_tensor
