#include "tt_tensor/serialization/header.hpp"

#include <algorithm>
#include <cstring>

#include "tt_tensor/codec/dtypes.hpp"
#include "tt_tensor/native/messages.hpp"
#include "tt_tensor/serialization/tensorbin_generated.h"
#include "tt_tensor/spec/rules.hpp"

namespace tt_tensor {
namespace {

using flatbuffers::Offset;

constexpr size_t max_header_size = 16 << 20;
constexpr size_t old_payload_alignment = 8;  // in older releases of ttnn
constexpr std::uint32_t latest_revision = 1;

// Every other enum has the same numbers in a file as in the library.
static_assert(int(schema::DataType::INT8) == int(DataType::FP8_E4M3));

// Each child is built in a statement of its own, since only ttnn's order gives ttnn's bytes.
class HeaderWriter {
 public:
  std::span<const std::uint8_t> write(const Header& header) {
    const auto spec = table(header.spec);
    const auto shards = tables(header.offsets, [&](const auto& shard) {
      const auto at = ints(shard.first);
      const auto extent = builder_.CreateStruct(schema::Extent(shard.second, header.spec.nbytes()));
      return schema::CreateShard(builder_, schema::Location::Extent, extent.Union(), at);
    });
    const auto mesh = ints(header.mesh_shape);
    const auto topology = table(header.topology);
    builder_.Finish(schema::CreateRoot(builder_, spec, mesh, shards, topology));
    return {builder_.GetBufferPointer(), builder_.GetSize()};
  }

 private:
  auto numbers(const Shape& sizes) -> Offset<flatbuffers::Vector<std::uint32_t>> {
    return builder_.CreateVector(std::vector<std::uint32_t>(sizes.begin(), sizes.end()));
  }

  Offset<schema::Ints> ints(const Shape& values) { return schema::CreateInts(builder_, numbers(values)); }

  template <class Item, class Build, class Child = std::invoke_result_t<Build, const Item&>>
  Offset<flatbuffers::Vector<Child>> tables(const std::vector<Item>& items, const Build& build) {
    std::vector<Child> children;
    for (const Item& item : items) children.push_back(build(item));
    return builder_.CreateVector(children);
  }

  Offset<schema::Grid> table(const CoreRangeSet& grid) {
    return schema::CreateGrid(builder_, tables(grid, [&](const CoreRange& range) {
                                const auto first = schema::CreateCore(builder_, range.start.x, range.start.y);
                                const auto last = schema::CreateCore(builder_, range.end.x, range.end.y);
                                return schema::CreateRange(builder_, first, last);
                              }));
  }

  Offset<schema::Shard2d> table(const ShardSpec& shards) {
    return schema::CreateShard2d(builder_, table(shards.grid), shards.shape[0], shards.shape[1],
                                 schema::ShardOrientation(shards.orientation));
  }

  Offset<schema::ShardNd> table(const NdShardSpec& shards) {
    const auto shape = numbers(shards.shard_shape);
    const auto grid = table(shards.grid);
    return schema::CreateShardNd(builder_, shape, grid, schema::ShardOrientation(shards.orientation),
                                 schema::ShardDistributionStrategy(shards.strategy));
  }

  Offset<schema::Memory> table(const MemoryConfig& memory) {
    const auto flat = memory.shard_spec ? table(*memory.shard_spec) : 0;
    const auto nd = memory.nd_shard_spec ? table(*memory.nd_shard_spec) : 0;
    return schema::CreateMemory(builder_, schema::TensorMemoryLayout(memory.memory_layout),
                                schema::BufferType(memory.buffer_type), flat, nd, memory.given_as_nd, memory.per_core,
                                memory.range_lockstep);
  }

  Offset<schema::TilePage> table(const Tile& tile) {
    return schema::CreateTilePage(builder_, schema::CreateTile(builder_, tile.height, tile.width, tile.transposed));
  }

  Offset<schema::Spec> table(const TensorSpec& spec) {
    if (spec.dtype() == DataType::FP8_E4M3) {
      throw SpecError("a .tensorbin file cannot hold FP8_E4M3; convert it to BFLOAT16, which loses nothing");
    }
    const auto dtype = spec.dtype() == DataType::INT8 ? schema::DataType::INT8 : schema::DataType(spec.dtype());
    const bool is_tiled = spec.layout() == Layout::TILE;
    const auto shape = numbers(spec.shape());
    const auto alignment = numbers(spec.tensor_layout().alignment);
    const auto page = is_tiled ? table(spec.tile()).Union() : schema::CreateRowMajorPage(builder_).Union();
    const auto memory = table(spec.memory_config());
    const auto kind = is_tiled ? schema::Page::TilePage : schema::Page::RowMajorPage;
    return schema::CreateSpec(builder_, shape, schema::CreateLayout(builder_, dtype, kind, page, memory, alignment));
  }

  Offset<schema::Topology> table(const TensorTopology& topology) {
    const auto distribution = ints(topology.distribution_shape);
    const auto placements = tables(topology.placements, [&](const Placement& dim) {
      return schema::CreatePlacement(builder_, dim.has_value(), dim.value_or(-1));
    });
    const auto coordinates = tables(topology.mesh_coords, [&](const MeshCoordinate& at) { return ints(at); });
    return schema::CreateTopology(builder_, distribution, placements, coordinates);
  }

  flatbuffers::FlatBufferBuilder builder_;
};

// The verifier checks where everything lies. Lengths and codes are checked as they are read.
const schema::Root& verified_root(Bytes buffer) {
  const auto* const data = reinterpret_cast<const std::uint8_t*>(buffer.data());
  const FormatError damaged(words("the header of ", buffer.size(), " bytes is damaged"));

  // The revision is read alone, since a later one may lay out the rest in any way.
  flatbuffers::Verifier of_revision(data, buffer.size());
  if (!of_revision.VerifyOffset(size_t{0})) throw damaged;
  const auto& table = *flatbuffers::GetRoot<flatbuffers::Table>(data);
  if (!table.VerifyTableStart(of_revision) ||
      !table.VerifyField<std::uint32_t>(of_revision, schema::Root::VT_REVISION, sizeof(std::uint32_t))) {
    throw damaged;
  }
  const schema::Root& root = *schema::GetRoot(data);
  if (root.revision() > latest_revision) {
    throw FormatError(words("it has revision ", root.revision(), " of the format, and this tt_tensor reads up to ",
                            latest_revision, "; it is damaged, or from a newer ttnn and needs a newer tt_tensor"));
  }
  flatbuffers::Verifier verifier(data, buffer.size());
  if (!schema::VerifyRootBuffer(verifier)) throw damaged;
  return root;
}

FormatError unknown_code(std::string_view field, int code) {
  return FormatError(
      words("the header's ", field, " has the unknown code ", code, ": it is damaged, or from a newer ttnn"));
}

template <class Ours, class Code>
Ours known(Code code, const char* (*name_in_schema)(Code), std::string_view field) {
  if (!*name_in_schema(code)) throw unknown_code(field, int(code));
  return Ours(code);
}

template <class Item>
const flatbuffers::Vector<Item>& limited(const flatbuffers::Vector<Item>* items, size_t limit, std::string_view field) {
  if (items->size() > limit) {
    throw FormatError(words("the header's ", field, " has ", items->size(), " entries, and the limit is ", limit));
  }
  return *items;
}

Shape read_sizes(const flatbuffers::Vector<std::uint32_t>* sizes, std::string_view field) {
  limited(sizes, max_rank, field);
  return {sizes->begin(), sizes->end()};
}

CoreRangeSet read_grid(const schema::Grid& table) {
  CoreRangeSet grid;
  for (const schema::Range* range : limited(table.ranges(), max_core_ranges, "ranges")) {
    grid.push_back({{range->first()->x(), range->first()->y()}, {range->last()->x(), range->last()->y()}});
  }
  return grid;
}

ShardOrientation read_orientation(schema::ShardOrientation code) {
  return known<ShardOrientation>(code, schema::EnumNameShardOrientation, "orientation");
}

MemoryConfig read_memory(const schema::Memory& table) {
  if (table.buffer() == schema::BufferType::SYSTEM_MEMORY) {
    throw FormatError("the buffer type is SYSTEM_MEMORY, which is no memory of a chip");
  }
  MemoryConfig memory{.memory_layout = known<TensorMemoryLayout>(table.memory_layout(),
                                                                 schema::EnumNameTensorMemoryLayout, "memory_layout"),
                      .buffer_type = known<BufferType>(table.buffer(), schema::EnumNameBufferType, "buffer"),
                      .given_as_nd = table.given_as_nd(),
                      .per_core = table.per_core(),
                      .range_lockstep = table.range_lockstep()};
  if (const schema::Shard2d* flat = table.shard_2d()) {
    if (flat->logical()) {
      throw FormatError(
          "it has the logical sharding of ttnn 0.63, which ttnn itself has dropped; convert the weight again");
    }
    memory.shard_spec =
        ShardSpec{read_grid(*flat->grid()), {flat->height(), flat->width()}, read_orientation(flat->orientation())};
  }
  if (const schema::ShardNd* nd = table.shard_nd()) {
    memory.nd_shard_spec = NdShardSpec{
        read_sizes(nd->shape(), "shard shape"), read_grid(*nd->grid()), read_orientation(nd->orientation()),
        known<ShardDistributionStrategy>(nd->strategy(), schema::EnumNameShardDistributionStrategy, "strategy")};
  }
  return memory;
}

Tile read_tile(const schema::Tile& table) {
  const Shape2d face{table.face_height(), table.face_width()};
  const Shape2d usual{std::min<size_t>(table.height(), face_height), group_size};
  if (face != Shape2d{0, 0} && face != usual) {
    throw FormatError(words("the tiles have faces of ", face, ", and tt_tensor knows only ", usual, " for them"));
  }
  return {table.height(), table.width(), table.transposed()};
}

TensorSpec read_spec(const schema::Spec& spec) {
  const schema::Layout& table = *spec.layout();
  const schema::TilePage* const page = table.page_as_TilePage();
  if (!page && !table.page_as_RowMajorPage()) throw unknown_code("page", int(table.page_type()));
  const DataType dtype = table.dtype() == schema::DataType::INT8
                             ? DataType::INT8
                             : known<DataType>(table.dtype(), schema::EnumNameDataType, "dtype");
  return {read_sizes(spec.shape(), "shape"),
          {dtype, page ? Layout::TILE : Layout::ROW_MAJOR, page ? read_tile(*page->tile()) : Tile{},
           read_memory(*table.memory()), read_sizes(table.alignment(), "alignment")}};
}

TensorTopology read_topology(const schema::Topology& table) {
  TensorTopology topology{read_sizes(table.distribution()->values(), "distribution"), {}, {}};
  for (const schema::Placement* axis : limited(table.placements(), max_rank, "placements")) {
    topology.placements.push_back(axis->sharded() ? axis->dim() : replicate);
  }
  for (const schema::Ints* device : limited(table.coordinates(), max_devices, "coordinates")) {
    topology.mesh_coords.push_back(read_sizes(device->values(), "coordinate"));
  }
  return topology;
}

std::pair<MeshCoordinate, size_t> read_shard(const schema::Shard& table, const TensorSpec& spec) {
  const MeshCoordinate at = read_sizes(table.at()->values(), "coordinate");
  const schema::Extent* const extent = table.location_as_Extent();
  if (!extent) throw unknown_code("location", int(table.location_type()));
  if (extent->size() != spec.nbytes()) {
    throw FormatError(words("the shard at ", at, " has ", extent->size(), " bytes, where ", spec.dtype(),
                            " of the padded shape ", spec.padded_shape(), " takes ", spec.nbytes()));
  }
  if (extent->offset() >= volume_limit || extent->offset() % size_of(element_in(spec.dtype()))) {
    throw FormatError(words("the shard at ", at, " has the offset ", extent->offset(), ", where no value can start"));
  }
  return {at, extent->offset()};
}

void check_overlaps(const Header& header) {
  std::vector<size_t> starts;
  for (const auto& [device, offset] : header.offsets) starts.push_back(offset);
  std::ranges::sort(starts);
  const size_t size = header.spec.nbytes();
  const auto first = std::ranges::adjacent_find(starts, [&](size_t a, size_t b) { return a != b && b - a < size; });
  if (first != starts.end()) {
    throw FormatError(words("the shards of ", size, " bytes at the offsets ", first[0], " and ", first[1], " overlap"));
  }
}

}  // namespace

size_t Header::payload_size() const {
  size_t last = 0;
  for (const auto& [device, offset] : offsets) last = std::max(last, offset);
  return last + spec.nbytes();
}

std::vector<std::byte> encode_header(const Header& header) {
  HeaderWriter writer;
  const auto buffer = writer.write(header);
  std::vector<std::byte> bytes(round_up(header_length_size + buffer.size(), payload_alignment));
  flatbuffers::WriteScalar<std::uint64_t>(bytes.data(), bytes.size() - header_length_size);
  std::memcpy(bytes.data() + header_length_size, buffer.data(), buffer.size());
  return bytes;
}

size_t header_size(Bytes start, size_t file_size) {
  if (start.size() < header_length_size) throw FormatError(words("it is cut short: it has ", start.size(), " bytes"));
  std::uint64_t length;
  std::memcpy(&length, start.data(), sizeof length);
  if (length == UINT64_MAX) {
    throw FormatError(
        "it is in the .bin format of ttnn 0.62 and older, which ttnn has dropped too; convert the weight again");
  }
  if (length > max_header_size) {
    throw FormatError(
        words("it is no .tensorbin file, or its header of ", length, " bytes is over the limit of ", max_header_size));
  }
  const size_t end = header_length_size + length;
  if (end > file_size) {
    throw FormatError(words("it is cut short: the header ends at byte ", end, ", and the file at ", file_size));
  }
  if (end % old_payload_alignment) {
    throw FormatError(words("the payload starts at byte ", end, ", which is no multiple of ", old_payload_alignment));
  }
  return end;
}

Header read_header(Bytes bytes) {
  const schema::Root& root = verified_root(bytes.subspan(header_length_size));
  const MeshShape mesh_shape = read_sizes(root.mesh()->values(), "mesh");
  // ttnn takes a file with no topology to hold replicas.
  Header header{read_spec(*root.spec()),
                mesh_shape,
                root.topology() ? read_topology(*root.topology()) : replicate_tensor_to_mesh(mesh_shape).topology(),
                {}};
  for (const schema::Shard* shard : limited(root.shards(), max_devices, "shards")) {
    header.offsets.push_back(read_shard(*shard, header.spec));
  }
  check_overlaps(header);
  return header;
}

}  // namespace tt_tensor
