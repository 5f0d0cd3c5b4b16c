"""A few tiny conversions in both libraries, to learn whether the installed ttnn still makes our bytes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tt_tensor.bridge.converting import convert, our_options
from tt_tensor.bridge.crossing import to_ttnn
from tt_tensor.bridge.handover import shard_of
from tt_tensor.bridge.peer import is_tested_release
from tt_tensor.errors import collected_warnings


def first_difference(ttnn: Any, their_from_torch: Callable[..., Any]) -> str | None:
    """Say which conversion differs or fails, if any does."""
    case = "a tensor"
    try:
        for source, options in _cases(ttnn):
            case = f"{source.dtype} to {options['dtype'].name} in {options['layout'].name} layout"
            with collected_warnings():
                ours = to_ttnn(convert(source, our_options(ttnn, options)))
            if _observed(ttnn, ours) != _observed(ttnn, their_from_torch(source, **options)):
                return f"it converts {case} otherwise"
    except Exception as error:  # a later release may have changed any name
        return f"converting {case} failed ({' '.join(str(error).split())[:200]})"
    return None


def _cases(ttnn: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    import torch

    # Values at and beside the midpoints of each rounding, among neighbours of other exponents.
    draw, shape = np.random.RandomState(0).randint, (40, 72)
    mantissas = ((draw(0, 1 << 23, shape) & (-1 << draw(15, 22, shape))) + draw(-1, 2, shape)) & 0x7FFFFF
    bits = draw(0, 2, shape) << 31 | draw(120, 128, shape) << 23 | mantissas
    wide = torch.from_numpy(bits.astype(np.uint32).view(np.float32))
    odd = wide.clone()
    odd[0, :4] = torch.from_numpy(np.array([np.nan, np.inf, -0.0, 1e-40], np.float32))

    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(2, 0))])
    shards = ttnn.ShardSpec(cores, [64, 32], ttnn.ShardOrientation.ROW_MAJOR)
    sharded = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.WIDTH_SHARDED, ttnn.BufferType.DRAM, shards)
    mapper = _mapper(ttnn)
    tiled = {"layout": ttnn.TILE_LAYOUT, "mesh_mapper": None}
    for dtype in (ttnn.bfloat8_b, ttnn.bfloat4_b):
        yield odd, tiled | {"dtype": dtype}
        yield wide, tiled | {"dtype": dtype, "memory_config": sharded}
        yield wide.bfloat16().T, tiled | {"dtype": dtype, "mesh_mapper": mapper}
    yield wide.half(), tiled | {"dtype": ttnn.bfloat8_b}
    yield wide, tiled | {"dtype": ttnn.bfloat8_b, "col_tilize": True}
    yield odd, tiled | {"dtype": ttnn.bfloat16, "pad_value": 0.3}
    yield odd, tiled | {"dtype": ttnn.bfloat16, "layout": ttnn.ROW_MAJOR_LAYOUT, "mesh_mapper": mapper}
    yield wide.bfloat16(), tiled | {"dtype": ttnn.float32}
    yield wide * 100, tiled | {"dtype": ttnn.int32}


def _mapper(ttnn: Any) -> Any:
    placements = ttnn.MeshMapperConfig([ttnn.PlacementReplicate(), ttnn.PlacementShard(-1)])
    try:
        return ttnn.create_mesh_mapper(ttnn.MeshShape(2, 2), placements)
    except TypeError:
        if is_tested_release():  # 0.77.0 makes no mapper without a device
            return None
        raise


def _observed(ttnn: Any, tensor: Any) -> list[object]:
    topology, buffer = tensor.tensor_topology(), tensor.host_buffer()
    shards = (shard_of(ttnn, buffer, at) for at in topology.mesh_coords())
    return [tensor.spec, repr(topology), *(shard is not None and shard.tobytes() for shard in shards)]
