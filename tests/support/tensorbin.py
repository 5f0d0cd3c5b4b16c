"""Taking .tensorbin files apart, and putting them together wrongly."""

import numpy as np

import tt_tensor as tt
from tt_tensor.api.files import parts_of
from tt_tensor.serialization import flatbuffer


def file_bytes(tensor):
    return b"".join(parts_of(tensor))


def split(data):
    """Return the root table of a file, and what follows its header."""
    end = 8 + int.from_bytes(data[:8], "little")
    return flatbuffer.parse(data[8:end]), data[end:]


def frame(buffer, payload, length=None):
    length = -(-len(buffer) // 8) * 8 if length is None else length
    return length.to_bytes(8, "little") + buffer.ljust(length, b"\0") + payload


def join(root, payload):
    return frame(flatbuffer.build(root), payload)


def flip(path, at):
    """Change one bit of a file, in a new copy so that no mapping sees it."""
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    replace(path, data)


def replace(path, data):
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def every_field():
    """Tensors whose headers, together, give every field that is ever written a value other than its default."""
    grid = tt.CoreRangeSet([tt.CoreRange((1, 2), (2, 3))])
    columns = tt.ShardOrientation.COL_MAJOR
    blocks = tt.MemoryConfig._of(
        tt.TensorMemoryLayout.BLOCK_SHARDED,
        tt.BufferType.L1,
        tt.ShardSpec(grid, [16, 16], columns),
        per_core=True,
        range_lockstep=True,
    )
    nd = tt.MemoryConfig(tt.BufferType.DRAM, tt.NdShardSpec([1, 2, 2], grid, columns))
    mapper = tt.ShardTensor2dMesh(tt.MeshShape(2, 2), (2, 2), (None, -1))
    tile = tt.Tile([16, 16], transpose_tile=True)
    return [
        tt.from_numpy(counting(20, 30), tt.bfloat8_b, tile=tile, memory_config=blocks),
        tt.from_numpy(counting(2, 3, 8), tt.int32, memory_config=nd, mesh_mapper=mapper),
    ]
