"""Any file gives `load_tensor` a FormatError, or a tensor that can be shown, read and written again."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tt_tensor as tt
from tt_tensor.api.files.tensor_files import parts_of, tensor_in
from tt_tensor.serialization.reader import parse_file

PATH = Path("input.tensorbin")


def seeds() -> Iterator[bytes]:
    values, tile = np.arange(24, dtype=np.float32).reshape(2, 2, 6), tt.Tile([2, 16])
    grid = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 1))])
    blocks = tt.MemoryConfig(tt.TensorMemoryLayout.BLOCK_SHARDED, tt.BufferType.L1, tt.ShardSpec(grid, [2, 16]))
    nd = tt.MemoryConfig(tt.BufferType.DRAM, tt.NdShardSpec([2, 1, 4], grid))
    for tensor in (
        tt.from_numpy(values, tt.uint8),
        tt.from_numpy(values[:0], tt.int32, layout=tt.TILE_LAYOUT),
        tt.from_numpy(values[:, :0]),
        tt.from_numpy(np.array(1.0)),
        tt.from_numpy(values, tt.bfloat8_b, tile=tile, memory_config=blocks),
        tt.from_numpy(values[0], tt.bfloat4_b, tile=tt.Tile([16, 16], transpose_tile=True)),
        tt.from_numpy(values, tt.bfloat16, memory_config=nd),
        tt.from_numpy(values, tt.int8).pad([3, 4, 8], [0, 0, 0], 0),
        tt.from_numpy(values, tt.uint16, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), -1)),
        tt.from_numpy(values, mesh_mapper=tt.ShardTensor2dMesh(tt.MeshShape(2, 3), (2, 2), (None, 0))),
    ):
        yield b"".join(parts_of(tensor))


def check(data: bytes) -> bool:
    """Return whether `data` was accepted."""
    PATH.unlink(missing_ok=True)  # truncating it would pull it from under the last tensor
    PATH.write_bytes(data)
    try:
        tensor = tt.load_tensor(PATH)
    except tt.FormatError:
        return False
    repr(tensor)
    for shard in tt.get_device_tensors(tensor):
        assert tt.to_numpy(shard).shape == tuple(tensor.shape)
    with contextlib.suppress(tt.SpecError):  # it may ask for a composer
        tt.to_numpy(tensor)
    written = b"".join(parts_of(tensor))
    again = tensor_in(parse_file("again", np.frombuffer(written, np.uint8)))
    assert (again.spec, again.tensor_topology(), stored(again)) == (
        tensor.spec,
        tensor.tensor_topology(),
        stored(tensor),
    )
    return True


def stored(tensor: tt.Tensor) -> dict[tt.MeshCoordinate, bytes]:
    return {at: shard.tobytes() for at, shard in tensor._host().shards.items()}
