"""Specs and topologies, to and from the tables of the schema."""

from tt_tensor.errors import FormatError, SpecError
from tt_tensor.serialization.flatbuffer import Table
from tt_tensor.spec.cores import CoreCoord, CoreRange, CoreRangeSet
from tt_tensor.spec.dtype import DataType
from tt_tensor.spec.memory_config import (
    BufferType,
    MemoryConfig,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
)
from tt_tensor.spec.mesh import MeshCoordinate, MeshShape
from tt_tensor.spec.tensor_layout import TensorLayout
from tt_tensor.spec.tensor_spec import TensorSpec
from tt_tensor.spec.tile import Layout, PageConfig, Tile
from tt_tensor.spec.topology import PlacementReplicate, PlacementShard, TensorTopology


def spec_table(spec: TensorSpec) -> Table:
    if spec.dtype is DataType.FP8_E4M3:
        raise SpecError("a .tensorbin file cannot hold fp8_e4m3; convert it to bfloat16, which loses nothing")
    height, width = spec.tile.tile_shape
    tile = {"height": height, "width": width, "transposed": spec.tile.transpose_of_faces}
    layout = {
        "dtype": spec.dtype.name,
        "page": ("TilePage", {"tile": tile}) if spec.layout is Layout.TILE else ("RowMajorPage", {}),
        "memory": _memory_table(spec.memory_config),
        "alignment": spec.tensor_layout.alignment,
    }
    return {"shape": spec.shape, "layout": layout}


def spec_from(table: Table) -> TensorSpec:
    layout = table["layout"]
    kind, page = layout["page"]
    pages = PageConfig(Layout.TILE, _tile_from(page["tile"])) if kind == "TilePage" else PageConfig(Layout.ROW_MAJOR)
    memory = _memory_from(layout["memory"])
    return TensorSpec(table["shape"], TensorLayout(DataType[layout["dtype"]], pages, memory, layout["alignment"]))


def topology_table(topology: TensorTopology) -> Table:
    return {
        "distribution": {"values": topology.distribution_shape()},
        "placements": [
            {"sharded": isinstance(placement, PlacementShard), "dim": getattr(placement, "dim", -1)}
            for placement in topology.placements()
        ],
        "coordinates": [{"values": at} for at in topology.mesh_coords()],
    }


def topology_from(table: Table) -> TensorTopology:
    return TensorTopology(
        MeshShape(table["distribution"]["values"]),
        [PlacementShard(axis["dim"]) if axis["sharded"] else PlacementReplicate() for axis in table["placements"]],
        [MeshCoordinate(at["values"]) for at in table["coordinates"]],
    )


def _tile_from(table: Table) -> Tile:
    tile = Tile((table["height"], table["width"]), table["transposed"])
    face = [table["face_height"], table["face_width"]]
    if face not in ([0, 0], tile.face_shape):
        raise FormatError(f"the tiles have faces of {face}, and tt_tensor knows only {tile.face_shape} for {tile}")
    return tile


def _memory_table(memory: MemoryConfig) -> Table:
    table: Table = {
        "memory_layout": memory.memory_layout.name,
        "buffer": memory.buffer_type.name,
        "given_as_nd": memory._given_as_nd,
        "per_core": memory._per_core,
        "range_lockstep": memory._range_lockstep,
    }
    if flat := memory.shard_spec:
        table["shard_2d"] = {
            "grid": _grid_table(flat.grid),
            "height": flat.shape[0],
            "width": flat.shape[1],
            "orientation": flat.orientation.name,
        }
    if nd := memory.nd_shard_spec:
        table["shard_nd"] = {
            "shape": nd.shard_shape,
            "grid": _grid_table(nd.grid),
            "orientation": nd.orientation.name,
            "strategy": nd.shard_distribution_strategy.name,
        }
    return table


def _memory_from(table: Table) -> MemoryConfig:
    if table["buffer"] not in BufferType.__members__:
        raise FormatError(f"the buffer type is {table['buffer']}, which is no memory of a chip")
    return MemoryConfig._of(
        TensorMemoryLayout[table["memory_layout"]],
        BufferType[table["buffer"]],
        table["shard_2d"] and _shards_from(table["shard_2d"]),
        table["shard_nd"] and _nd_shards_from(table["shard_nd"]),
        given_as_nd=bool(table["given_as_nd"]),
        per_core=bool(table["per_core"]),
        range_lockstep=bool(table["range_lockstep"]),
    )


def _shards_from(table: Table) -> ShardSpec:
    if table["logical"]:
        raise FormatError(
            "it has the logical sharding of ttnn 0.63, which ttnn itself has dropped; convert the weight again"
        )
    shape = table["height"], table["width"]
    return ShardSpec(_grid_from(table["grid"]), shape, ShardOrientation[table["orientation"]])


def _nd_shards_from(table: Table) -> NdShardSpec:
    return NdShardSpec(
        table["shape"],
        _grid_from(table["grid"]),
        ShardOrientation[table["orientation"]],
        ShardDistributionStrategy[table["strategy"]],
    )


def _grid_table(grid: CoreRangeSet) -> Table:
    def core(at: CoreCoord) -> Table:
        return {"x": at.x, "y": at.y}

    return {"ranges": [{"first": core(part.start), "last": core(part.end)} for part in grid.ranges()]}


def _grid_from(table: Table) -> CoreRangeSet:
    return CoreRangeSet([CoreRange(CoreCoord(**part["first"]), CoreCoord(**part["last"])) for part in table["ranges"]])
