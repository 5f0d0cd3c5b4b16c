"""`tensorbin.fbs` as Python values, which drive the reader and the writer. A test holds the two equal."""

import struct
from typing import NamedTuple

SCALARS = {
    name: struct.Struct("<" + code)
    for name, code in {"bool": "?", "ubyte": "B", "ushort": "H", "int": "i", "uint": "I", "ulong": "Q"}.items()
}


class Field(NamedTuple):
    name: str
    type: str  # of the elements, for a vector
    slot: int  # a union's tag is in the slot before
    required: bool = False
    limit: int | None = None  # None unless it is a vector


class Enum:
    def __init__(self, type: str, *members: str | None) -> None:
        self.type = type
        self.names = {code: member for code, member in enumerate(members) if member}
        self.codes = {member: code for code, member in self.names.items()}


ENUMS = {
    "DataType": Enum(
        "ubyte", "BFLOAT16", "FLOAT32", "UINT32", "BFLOAT8_B", "BFLOAT4_B", "UINT8", "UINT16", "INT32", "INT8"
    ),
    "TensorMemoryLayout": Enum(
        "ushort", "INTERLEAVED", None, "HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED", "ND_SHARDED"
    ),
    "BufferType": Enum("ushort", "DRAM", "L1", "SYSTEM_MEMORY", "L1_SMALL", "TRACE"),
    "ShardOrientation": Enum("ubyte", "ROW_MAJOR", "COL_MAJOR"),
    "ShardDistributionStrategy": Enum("ubyte", "ROUND_ROBIN_1D", "GRID_2D", "CONTIGUOUS_1D"),
}
UNIONS = {"Page": ["RowMajorPage", "TilePage"], "Location": ["Extent"]}  # the first member has the tag 1
STRUCTS = {"Extent": [Field("offset", "ulong", 0), Field("size", "ulong", 1)]}
# The fields of a table are in the order in which ttnn builds them.
TABLES: dict[str, list[Field]] = {
    "Ints": [Field("values", "uint", 0, required=True, limit=32)],
    "Core": [Field("x", "int", 0), Field("y", "int", 1)],
    "Range": [Field("first", "Core", 0, required=True), Field("last", "Core", 1, required=True)],
    "Grid": [Field("ranges", "Range", 0, required=True, limit=512)],
    "Shard2d": [
        Field("grid", "Grid", 0, required=True),
        Field("height", "uint", 1),
        Field("width", "uint", 2),
        Field("orientation", "ShardOrientation", 3),
        Field("logical", "bool", 4),
    ],
    "ShardNd": [
        Field("shape", "uint", 0, required=True, limit=32),
        Field("grid", "Grid", 1, required=True),
        Field("orientation", "ShardOrientation", 2),
        Field("strategy", "ShardDistributionStrategy", 3),
    ],
    "Memory": [
        Field("memory_layout", "TensorMemoryLayout", 0),
        Field("buffer", "BufferType", 1),
        Field("shard_2d", "Shard2d", 2),
        Field("shard_nd", "ShardNd", 3),
        Field("given_as_nd", "bool", 4),
        Field("per_core", "bool", 5),
        Field("range_lockstep", "bool", 6),
    ],
    "Tile": [
        Field("height", "uint", 0),
        Field("width", "uint", 1),
        Field("transposed", "bool", 2),
        Field("face_height", "uint", 3),
        Field("face_width", "uint", 4),
    ],
    "RowMajorPage": [],
    "TilePage": [Field("tile", "Tile", 0, required=True)],
    "Layout": [
        Field("alignment", "uint", 4, required=True, limit=32),
        Field("page", "Page", 2, required=True),
        Field("memory", "Memory", 3, required=True),
        Field("dtype", "DataType", 0),
    ],
    "Spec": [Field("shape", "uint", 0, required=True, limit=32), Field("layout", "Layout", 1, required=True)],
    "Shard": [Field("at", "Ints", 2, required=True), Field("location", "Location", 1, required=True)],
    "Placement": [Field("sharded", "bool", 0), Field("dim", "int", 1)],
    "Topology": [
        Field("distribution", "Ints", 0, required=True),
        Field("placements", "Placement", 1, required=True, limit=32),
        Field("coordinates", "Ints", 2, required=True, limit=4096),
    ],
    "Root": [
        Field("spec", "Spec", 0, required=True),
        Field("shards", "Shard", 2, required=True, limit=4096),
        Field("mesh", "Ints", 1, required=True),
        Field("topology", "Topology", 3),
        Field("revision", "uint", 4),
    ],
}
