"""The start of a `.tensorbin` file: its length, the FlatBuffer, and padding.

First comes the header as a whole, then its checks, and last the tables that stand for a spec and a topology.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from tt_tensor.errors import FormatError, SpecError
from tt_tensor.serialization import flatbuffer
from tt_tensor.serialization.flatbuffer import Table
from tt_tensor.spec.cores import CoreCoord, CoreRange, CoreRangeSet
from tt_tensor.spec.dtype import DataType, item_size
from tt_tensor.spec.memory_config import (
    BufferType,
    MemoryConfig,
    MemoryFields,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    fields_of,
)
from tt_tensor.spec.mesh import MeshCoordinate, MeshCoordinateRange, MeshShape
from tt_tensor.spec.tensor_layout import TensorLayout
from tt_tensor.spec.tensor_spec import TensorSpec
from tt_tensor.spec.tile import Layout, PageConfig, Tile
from tt_tensor.spec.topology import PlacementReplicate, PlacementShard, TensorTopology
from tt_tensor.spec.value import round_up

MAX_SIZE = 16 << 20
ALIGNMENT = 64
REVISION = 1  # the latest that we read

_LENGTH_SIZE = 8
_OLD_ALIGNMENT = 8  # of the payload in older releases of ttnn
_LARGEST_REMEMBERED = 8192  # a longer header is decoded anew each time, to keep the memo small
_VOLUME_LIMIT = 2**60  # so that 8-byte values still have a signed 64-bit size
_BIN_MAGIC = b"\xff" * 8
_OLD_FORMAT = "it is in the .bin format of ttnn 0.62 and older, which ttnn has dropped too; convert the weight again"


class UnsupportedError(FormatError):
    """A file is of a kind or a revision that we do not read. It may well be sound, so nothing repairs it."""


class Header(NamedTuple):
    spec: TensorSpec
    mesh_shape: MeshShape
    topology: TensorTopology
    # Where in the payload the shard of each coordinate starts. Replicas have one offset.
    offsets: tuple[tuple[MeshCoordinate, int], ...]

    @property
    def payload_size(self) -> int:
        return max(offset for _, offset in self.offsets) + self.spec.nbytes


def encode_header(header: Header) -> bytes:
    # Memory configs that compare equal can differ in the form that they were given in, which a file records.
    return _encode(header, fields_of(header.spec.memory_config))


@functools.lru_cache(maxsize=256)  # the layers of a model share a few headers, and building one is slow
def _encode(header: Header, _memory_fields: MemoryFields) -> bytes:
    _check_topology(header.topology)
    shards = [
        {"at": {"values": at}, "location": ("Extent", {"offset": offset, "size": header.spec.nbytes})}
        for at, offset in header.offsets
    ]
    root = {
        "spec": spec_table(header.spec),
        "mesh": {"values": header.mesh_shape},
        "shards": shards,
        "topology": topology_table(header.topology),
    }
    buffer = flatbuffer.build(root)
    length = round_up(_LENGTH_SIZE + len(buffer), ALIGNMENT) - _LENGTH_SIZE
    return length.to_bytes(_LENGTH_SIZE, "little") + buffer.ljust(length, b"\0")


def header_size(read: Callable[[int], memoryview]) -> int:
    """Return how much of a file `read_header` needs, given a way to read its first bytes."""
    length = int.from_bytes(read(_LENGTH_SIZE), "little")
    return _LENGTH_SIZE + (length if length <= MAX_SIZE else 0)


def read_header(file: memoryview) -> tuple[Header, int]:
    """Return the header of `file`, and where its payload starts. The payload itself may be cut short."""
    if len(file) < _LENGTH_SIZE:
        raise FormatError(f"it is cut short: it has {len(file)} bytes")
    if file[:_LENGTH_SIZE] == _BIN_MAGIC:
        raise FormatError(_OLD_FORMAT)
    length = int.from_bytes(file[:_LENGTH_SIZE], "little")
    start = _LENGTH_SIZE + length
    if length > MAX_SIZE:
        raise FormatError(f"it is no .tensorbin file, or its header of {length} bytes is over the limit of {MAX_SIZE}")
    if start > len(file):
        raise FormatError(f"it is cut short: the header ends at byte {start}, and the file at {len(file)}")
    if start % _OLD_ALIGNMENT:
        raise FormatError(f"the payload starts at byte {start}, which is no multiple of {_OLD_ALIGNMENT}")
    decode = _decode if length <= _LARGEST_REMEMBERED else _decode.__wrapped__
    return decode(bytes(file[_LENGTH_SIZE:start])), start


@functools.lru_cache(maxsize=256)
def _decode(buffer: bytes) -> Header:
    if (revision := flatbuffer.revision_of(buffer)) > REVISION:
        raise UnsupportedError(
            f"it has revision {revision} of the format, from a newer ttnn, and this tt_tensor reads up to {REVISION}; "
            "upgrade it"
        )
    root = flatbuffer.parse(buffer)
    try:
        spec = spec_from(root["spec"])
        mesh_shape = MeshShape(root["mesh"]["values"])
        topology = topology_from(root["topology"]) if root["topology"] else _replicated_over(mesh_shape)
        offsets = tuple((MeshCoordinate(shard["at"]["values"]), _offset(shard, spec)) for shard in root["shards"])
    except SpecError as error:
        raise FormatError(f"the header describes no valid tensor ({error})") from None
    header = Header(spec, mesh_shape, topology, offsets)
    _check_volume(header)
    _check_shards(header)
    _check_topology(topology)
    return header


def _replicated_over(mesh_shape: MeshShape) -> TensorTopology:
    """What ttnn takes a file with no topology to be."""
    coordinates = list(MeshCoordinateRange(mesh_shape))
    return TensorTopology(MeshShape([len(coordinates)]), [PlacementReplicate()], coordinates)


def _offset(shard: Table, spec: TensorSpec) -> int:
    _, extent = shard["location"]
    at = shard["at"]["values"]
    size = extent["size"]
    offset: int = extent["offset"]
    if size != spec.nbytes:
        raise FormatError(
            f"the shard at {at} has {size} bytes, where {spec.dtype.name} of the padded shape "
            f"{list(spec.padded_shape)} takes {spec.nbytes}"
        )
    if offset % item_size(spec.dtype):
        raise FormatError(f"the shard at {at} starts at the offset {offset}, in the middle of a value")
    return offset


def _check_volume(header: Header) -> None:
    """An empty tensor takes no bytes whatever its other sizes, but NumPy has no array for it if they are vast."""
    padded = header.spec.padded_shape
    if math.prod(size for size in padded if size) * len(header.offsets) >= _VOLUME_LIMIT:
        raise FormatError(f"the padded shape {list(padded)} is too large for any array")


def _check_shards(header: Header) -> None:
    if not header.offsets:
        raise FormatError("the header lists no shard")
    mesh_shape = header.mesh_shape
    seen = set()
    for at, _ in header.offsets:
        if len(at) != len(mesh_shape) or any(index >= size for index, size in zip(at, mesh_shape, strict=True)):
            raise FormatError(f"the shard at {list(at)} is not on the mesh {list(mesh_shape)}")
        if at in seen:
            raise FormatError(f"the header lists two shards at {list(at)}")
        seen.add(at)
    starts = sorted({offset for _, offset in header.offsets})
    for first, second in itertools.pairwise(starts):
        if second - first < header.spec.nbytes:
            raise FormatError(f"the shards of {header.spec.nbytes} bytes at the offsets {first} and {second} overlap")


def _check_topology(topology: TensorTopology) -> None:
    """Only counts are checked: ttnn does write coordinates that hold no shard, or are not even on the mesh."""
    shape = topology.distribution_shape()
    placements = topology.placements()
    coordinates = topology.mesh_coords()
    if len(placements) != len(shape) or len(coordinates) != math.prod(shape):
        raise FormatError(
            f"the topology has {len(placements)} placements and {len(coordinates)} coordinates "
            f"for the distribution {list(shape)}"
        )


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
    fields = fields_of(memory)
    table: Table = {
        "memory_layout": memory.memory_layout.name,
        "buffer": memory.buffer_type.name,
        "given_as_nd": fields.given_as_nd,
        "per_core": fields.per_core,
        "range_lockstep": fields.range_lockstep,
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
    return MemoryFields(
        TensorMemoryLayout[table["memory_layout"]],
        BufferType[table["buffer"]],
        table["shard_2d"] and _shards_from(table["shard_2d"]),
        table["shard_nd"] and _nd_shards_from(table["shard_nd"]),
        given_as_nd=bool(table["given_as_nd"]),
        per_core=bool(table["per_core"]),
        range_lockstep=bool(table["range_lockstep"]),
    ).config()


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
