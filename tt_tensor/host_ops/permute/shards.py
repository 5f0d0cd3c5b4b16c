"""The memory in which ttnn leaves a sharded device tensor after it has permuted it."""

import math
from collections.abc import Sequence

from tt_tensor.core import specs
from tt_tensor.core.transfers import in_memory
from tt_tensor.spec import (
    L1_MEMORY_CONFIG,
    TILE_SIZE,
    BufferType,
    CoreCoord,
    Layout,
    MemoryConfig,
    NdShardSpec,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    TensorSpec,
    num_cores_to_corerangeset,
)
from tt_tensor.spec.cores import rectangle
from tt_tensor.spec.memory_config import fields_of
from tt_tensor.spec.shape import as_matrix
from tt_tensor.spec.value import ceil_div, round_up

# Three swaps have a kernel of their own, and ttnn makes three more orders out of them.
_LAST_TWO, _MIDDLE_TWO, _FIRST_TWO = (0, 1, 3, 2), (0, 2, 1, 3), (1, 0, 2, 3)
_SWAPS: dict[tuple[int, ...], list[tuple[int, ...]]] = {
    _LAST_TWO: [_LAST_TWO],
    _MIDDLE_TWO: [_MIDDLE_TWO],
    _FIRST_TWO: [_FIRST_TWO],
    (0, 2, 3, 1): [_MIDDLE_TWO, _LAST_TWO],
    (0, 3, 1, 2): [_LAST_TWO, _MIDDLE_TWO],
    (0, 3, 2, 1): [_LAST_TWO, _MIDDLE_TWO, _LAST_TWO],
}


def memory_after(spec: TensorSpec, order: Sequence[int], cores: CoreCoord) -> MemoryConfig:
    """Return the memory of `spec` with its dimensions in `order`, on a chip whose grid has the size `cores`."""
    moved = [dim for at, dim in enumerate(order) if dim != at]
    first_of_page = len(order) - (2 if spec.layout is Layout.TILE else 1)
    if all(spec.shape[dim] == 1 and dim < first_of_page for dim in moved):  # ttnn runs no kernel then
        return spec.memory_config
    nd = spec.memory_config.nd_shard_spec
    if nd is not None and fields_of(spec.memory_config).given_as_nd:
        shard = nd.shard_shape.to_rank(len(order))
        shape = [shard[dim] for dim in order]
        return MemoryConfig(
            spec.memory_config.buffer_type, NdShardSpec(shape, nd.grid, nd.orientation, nd.shard_distribution_strategy)
        )
    added = max(4 - len(order), 0)
    order = (*range(added), *(dim + added for dim in order))
    spec = in_memory(specs.resized(spec, spec.shape.to_rank(len(order))), spec.memory_config)
    for swap in _SWAPS.get(order, [order]):
        new = specs.resized(spec, [spec.shape[dim] for dim in swap])
        spec = in_memory(new, _after_one_kernel(spec, new, swap, cores))
    return spec.memory_config


def _after_one_kernel(old: TensorSpec, new: TensorSpec, order: tuple[int, ...], cores: CoreCoord) -> MemoryConfig:
    memory = old.memory_config
    shards = memory.shard_spec
    if shards is None:
        return memory
    if order not in _SWAPS or not _works_in_place(old, shards):
        found = _scaled(old, new, shards) or _spread(new, memory.memory_layout, shards.orientation, cores)
        return MemoryConfig(memory.memory_layout, memory.buffer_type, found)
    if order == _LAST_TWO and math.prod(old.shape[:2]) == 1 and shards.shape[1] == old.padded_shape[-1]:
        turned = ShardSpec(shards.grid, shards.shape[::-1], shards.orientation)
        return MemoryConfig(TensorMemoryLayout.WIDTH_SHARDED, memory.buffer_type, turned)
    if order == _FIRST_TWO or (order == _MIDDLE_TWO and old.layout is Layout.ROW_MAJOR):
        return memory
    scaled = _scaled(old, new, shards)
    return MemoryConfig(memory.memory_layout, memory.buffer_type, scaled) if scaled else L1_MEMORY_CONFIG


def _works_in_place(spec: TensorSpec, shards: ShardSpec) -> bool:
    """Tell whether ttnn's kernels for swaps take these shards as they lie: full ones, of whole rows or columns."""
    memory = spec.memory_config
    return (
        memory.buffer_type is not BufferType.DRAM
        and memory.memory_layout is not TensorMemoryLayout.BLOCK_SHARDED
        and (spec.layout is Layout.TILE or math.prod(shards.shape) % TILE_SIZE**2 == 0)
        and all(size % part == 0 for size, part in zip(as_matrix(spec.padded_shape), shards.shape, strict=True))
    )


def _scaled(old: TensorSpec, new: TensorSpec, shards: ShardSpec) -> ShardSpec | None:
    """Return shards on the same cores that hold the same share of the result, if that is a whole number of pages."""
    unit = TILE_SIZE if new.layout is Layout.TILE else 1
    shape = []
    for part, before, after in zip(shards.shape, as_matrix(old.padded_shape), as_matrix(new.padded_shape), strict=True):
        if part * after % (before * unit):
            return None
        shape.append(part * after // before)
    return ShardSpec(shards.grid, shape, shards.orientation)


def _spread(spec: TensorSpec, layout: TensorMemoryLayout, orientation: ShardOrientation, cores: CoreCoord) -> ShardSpec:
    """Return shards of whole tiles over as many of the chip's cores as they can fill."""
    row_wise = orientation is ShardOrientation.ROW_MAJOR
    most = {
        TensorMemoryLayout.HEIGHT_SHARDED: (cores.x * cores.y, 1),
        TensorMemoryLayout.WIDTH_SHARDED: (1, cores.x * cores.y),
        TensorMemoryLayout.BLOCK_SHARDED: (cores.y, cores.x) if row_wise else (cores.x, cores.y),
    }[layout]
    matrix = as_matrix(spec.padded_shape)
    shape = [round_up(ceil_div(size, parts), TILE_SIZE) for size, parts in zip(matrix, most, strict=True)]
    down, across = map(ceil_div, matrix, shape)
    if layout is TensorMemoryLayout.BLOCK_SHARDED:
        grid = rectangle(across, down) if row_wise else rectangle(down, across)
    else:
        grid = num_cores_to_corerangeset(down * across, cores, row_wise)
    return ShardSpec(grid, shape, orientation)
