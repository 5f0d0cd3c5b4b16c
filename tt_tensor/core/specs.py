"""The spec of an op's result, from that of its input."""

from collections.abc import Sequence

from tt_tensor.spec import (
    DRAM_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    BufferType,
    Layout,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    TensorSpec,
)
from tt_tensor.spec.shape import as_matrix
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import ceil_div, round_up


def interleaved(spec: TensorSpec) -> MemoryConfig:
    """Return the config of a result that the shards of `spec` do not fit."""
    return DRAM_MEMORY_CONFIG if spec.memory_config.buffer_type is BufferType.DRAM else L1_MEMORY_CONFIG


def resized(spec: TensorSpec, shape: Sequence[int], padded_shape: Sequence[int] | None = None) -> TensorSpec:
    """Return an interleaved spec of another shape."""
    return make_spec(shape, spec.dtype, spec.layout, interleaved(spec), spec.tile, padded_shape)


def in_dram(spec: TensorSpec) -> TensorSpec:
    """Return a spec that reads the same bytes and has the default memory config."""
    if spec.memory_config == DRAM_MEMORY_CONFIG:
        return spec
    return make_spec(spec.shape, spec.dtype, spec.layout, None, spec.tile, spec.padded_shape)


def following_shards(old: TensorSpec, new: TensorSpec) -> MemoryConfig:
    """Return the memory that a kernel gives `new` if it is not told: the cores of `old`, with shards to suit."""
    memory, shard = old.memory_config, old.memory_config.shard_spec
    if shard is None or new.memory_config.is_sharded() or not new.nbytes:
        return new.memory_config
    if as_matrix(new.shape) == as_matrix(old.shape) and new.layout is old.layout:
        return memory
    shape, grid = list(as_matrix(new.padded_shape)), shard.grid.bounding_box().grid_size()
    cores = {
        TensorMemoryLayout.HEIGHT_SHARDED: (shard.num_cores(), 1),
        TensorMemoryLayout.WIDTH_SHARDED: (1, shard.num_cores()),
    }.get(memory.memory_layout, (grid.y, grid.x)[:: 1 if shard.orientation is ShardOrientation.ROW_MAJOR else -1])
    for dim, unit in enumerate(new.page_shape if new.layout is Layout.TILE else (1, 1)):
        stays = cores[dim] > 1 and shape[dim] == as_matrix(old.padded_shape)[dim] and shard.shape[dim] % unit == 0
        shape[dim] = shard.shape[dim] if stays else round_up(ceil_div(shape[dim], cores[dim]), unit)
    return MemoryConfig(memory.memory_layout, memory.buffer_type, ShardSpec(shard.grid, shape, shard.orientation))
