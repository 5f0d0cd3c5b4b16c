// Everything about a tensor but its values. The names and the enums' numbers are those of the Python library.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace tt_tensor {

// At most `max_rank` sizes, each below 2**32.
using Shape = std::vector<std::size_t>;
using Shape2d = std::array<std::size_t, 2>;

inline constexpr std::size_t max_rank = 32;

enum class DataType { BFLOAT16, FLOAT32, UINT32, BFLOAT8_B, BFLOAT4_B, UINT8, UINT16, INT32, FP8_E4M3, INT8 };
enum class Layout { ROW_MAJOR, TILE };

std::string_view name_of(DataType dtype);

constexpr bool is_block_float(DataType dtype) { return dtype == DataType::BFLOAT8_B || dtype == DataType::BFLOAT4_B; }

// A tile is 1, 2, 4, 8, 16 or 32 high, and 16 or 32 wide. A transposed one runs column by column.
struct Tile {
  std::size_t height = 32;
  std::size_t width = 32;
  bool transposed = false;

  bool operator==(const Tile&) const = default;
};

struct CoreCoord {
  int x = 0;
  int y = 0;

  bool operator==(const CoreCoord&) const = default;
};

// The rectangle of cores from `start` to `end`, both included.
struct CoreRange {
  CoreCoord start;
  CoreCoord end;

  bool operator==(const CoreRange&) const = default;
};

// At most `max_core_ranges` rectangles that do not overlap.
using CoreRangeSet = std::vector<CoreRange>;

inline constexpr std::size_t max_core_ranges = 512;

enum class BufferType { DRAM, L1, L1_SMALL = 3, TRACE };
enum class TensorMemoryLayout { INTERLEAVED, HEIGHT_SHARDED = 2, WIDTH_SHARDED, BLOCK_SHARDED, ND_SHARDED };
enum class ShardOrientation { ROW_MAJOR, COL_MAJOR };
enum class ShardDistributionStrategy { ROUND_ROBIN_1D, GRID_2D, CONTIGUOUS_1D };

// Shards of a tensor seen as a matrix, at most one on each core of `grid`.
struct ShardSpec {
  CoreRangeSet grid;
  Shape2d shape;
  ShardOrientation orientation = ShardOrientation::ROW_MAJOR;

  bool operator==(const ShardSpec&) const = default;
};

// Shards cut along any dimensions. A core of `grid` may hold several.
struct NdShardSpec {
  Shape shard_shape;
  CoreRangeSet grid;
  ShardOrientation orientation = ShardOrientation::ROW_MAJOR;
  ShardDistributionStrategy strategy = ShardDistributionStrategy::ROUND_ROBIN_1D;

  bool operator==(const NdShardSpec&) const = default;
};

// Where a tensor's pages go on a chip. In a `TensorSpec`, it gains the other form of its shards, where one exists.
struct MemoryConfig {
  TensorMemoryLayout memory_layout = TensorMemoryLayout::INTERLEAVED;
  BufferType buffer_type = BufferType::DRAM;
  std::optional<ShardSpec> shard_spec = {};
  std::optional<NdShardSpec> nd_shard_spec = {};
  bool given_as_nd = false;
  // Metal's allocation flags, which a file carries.
  bool per_core = false;
  bool range_lockstep = false;

  static MemoryConfig nd_sharded(BufferType buffer_type, const NdShardSpec& shards) {
    return {TensorMemoryLayout::ND_SHARDED, buffer_type, std::nullopt, shards, true};
  }

  bool is_sharded() const { return memory_layout != TensorMemoryLayout::INTERLEAVED; }
  bool operator==(const MemoryConfig&) const = default;
};

// All that decides a tensor's bytes, apart from its shape.
struct TensorLayout {
  // It must be given, since any default would round somebody's values.
  DataType dtype = DataType(-1);
  Layout layout = is_block_float(dtype) ? Layout::TILE : Layout::ROW_MAJOR;
  Tile tile = {};
  MemoryConfig memory_config = {};
  // What the shape is padded to. If it is empty, it is the least that works: a tile, or the width of a row-major shard.
  Shape alignment = {};

  bool operator==(const TensorLayout&) const = default;
};

// A spec that exists is valid: the constructor throws a `SpecError` for any other.
class TensorSpec {
 public:
  TensorSpec(Shape shape, TensorLayout tensor_layout);

  const Shape& shape() const { return shape_; }
  const TensorLayout& tensor_layout() const { return tensor_layout_; }
  DataType dtype() const { return tensor_layout_.dtype; }
  Layout layout() const { return tensor_layout_.layout; }
  const Tile& tile() const { return tensor_layout_.tile; }
  const MemoryConfig& memory_config() const { return tensor_layout_.memory_config; }

  const Shape& padded_shape() const { return padded_shape_; }
  // A page is a tile, a row, or one row of a row-major shard.
  Shape2d page_shape() const { return page_shape_; }
  // These are in bytes, and include padding and shared exponents.
  std::size_t page_size() const { return page_size_; }
  std::size_t nbytes() const { return nbytes_; }

  bool operator==(const TensorSpec&) const = default;

 private:
  Shape shape_;
  TensorLayout tensor_layout_;
  Shape padded_shape_;
  Shape2d page_shape_;
  std::size_t page_size_;
  std::size_t nbytes_;
};

}  // namespace tt_tensor
