"""Any file gives `load_tensor` a FormatError, or a tensor that can be shown, read and written again."""

import contextlib
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tt_tensor as tt
from tt_tensor.api.files import parts_of, tensor_in
from tt_tensor.core.tensor import host_storage
from tt_tensor.serialization import flatbuffer
from tt_tensor.serialization.header import spec_from
from tt_tensor.serialization.reader import parse_file
from tt_tensor.serialization.replicas import loadable_topology, merge_replicas

PATH = Path("input.tensorbin")
VECTORS = ("shape", "alignment", "values")
EDGES = [0, 0, 0, 1, 1, 2, 3, 16, 32, 64, 2**16, 2**31 - 1, 2**32 - 32, 2**32 - 1]


def seeds() -> Iterator[bytes]:
    values = np.arange(24, dtype=np.float32).reshape(2, 2, 6)
    tile = tt.Tile([2, 16])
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


def mutate(data: bytes, rng: random.Random) -> bytes | None:
    """Change a few fields and make the extents suit them, which changes of single bytes almost never do."""
    try:
        root = flatbuffer.parse(data[8:])
        for table, name in rng.choices(list(numbers_in(root)), k=rng.randint(1, 3)):
            is_vector = isinstance(table[name], list)
            table[name] = rng.choices(EDGES, k=rng.randint(0, 5)) if is_vector else rng.choice(EDGES)
        size = spec_from(root["spec"]).nbytes
        for index, shard in enumerate(root["shards"]):
            shard["location"][1].update(offset=rng.choice([0, index, index]) * size, size=size)
        header = flatbuffer.build(root)
    except (tt.Error, TypeError):  # the builder raises TypeError for a number that its field cannot hold
        return None
    header += bytes(-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + rng.randbytes(min(size * len(root["shards"]), 4096))


def numbers_in(value: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield the table and name of each field that is a number or a vector of them."""
    if isinstance(value, dict):
        yield from ((value, name) for name in value if isinstance(value[name], int) or name in VECTORS)
        value = list(value.values())
    if isinstance(value, list | tuple):
        for child in value:
            yield from numbers_in(child)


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
    # A topology that belies its shards is written as one that ttnn's loader accepts.
    topology = tensor.tensor_topology()
    topology = loadable_topology(tensor.spec, topology, merge_replicas(topology, host_storage(tensor).shards))
    assert (again.spec, again.tensor_topology(), stored(again)) == (tensor.spec, topology, stored(tensor))
    return True


def stored(tensor: tt.Tensor) -> dict[tt.MeshCoordinate, bytes]:
    return {at: shard.tobytes() for at, shard in host_storage(tensor).shards.items()}
