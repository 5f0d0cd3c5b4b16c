"""The spec of an op's result, from that of its input."""

from collections.abc import Sequence

from tt_tensor.errors import SpecError
from tt_tensor.spec import (
    DRAM_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    BufferType,
    DataType,
    Layout,
    MemoryConfig,
    ShardSpec,
    TensorLayout,
    TensorSpec,
    Tile,
)
from tt_tensor.spec.shape import as_matrix
from tt_tensor.spec.shard_forms import room
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import ceil_div, round_up


def interleaved(spec: TensorSpec) -> MemoryConfig:
    """Return the config of a result that the shards of `spec` do not fit."""
    return DRAM_MEMORY_CONFIG if spec.memory_config.buffer_type is BufferType.DRAM else L1_MEMORY_CONFIG


def resized(spec: TensorSpec, shape: Sequence[int], padded_shape: Sequence[int] | None = None) -> TensorSpec:
    """Return an interleaved spec of another shape."""
    return make_spec(shape, spec.dtype, spec.layout, interleaved(spec), spec.tile, padded_shape)


def retyped(spec: TensorSpec, dtype: DataType) -> TensorSpec:
    """Return a spec that differs in its dtype alone."""
    old = spec.tensor_layout
    return TensorSpec(spec.shape, TensorLayout(dtype, old.page_config, old.memory_config, old.alignment))


def in_layout(
    spec: TensorSpec,
    dtype: DataType,
    layout: Layout,
    tile: Tile | None = None,
    padded_shape: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
) -> TensorSpec:
    """Return a spec of another layout in the same memory: with its shards if they fit, and otherwise interleaved."""
    shape = spec.shape if shape is None else shape
    try:
        return make_spec(shape, dtype, layout, spec.memory_config, tile, padded_shape)
    except SpecError:
        return make_spec(shape, dtype, layout, interleaved(spec), tile, padded_shape)


def in_dram(spec: TensorSpec) -> TensorSpec:
    """Return a spec that reads the same bytes and has the default memory config."""
    if spec.memory_config == DRAM_MEMORY_CONFIG:
        return spec
    return make_spec(spec.shape, spec.dtype, spec.layout, None, spec.tile, spec.padded_shape)


def following_shards(old: TensorSpec, new: TensorSpec) -> MemoryConfig:
    """Return the memory that a kernel gives `new` if it is not told: the cores of `old`, with shards to suit."""
    memory = old.memory_config
    shard = old.memory_config.shard_spec
    if shard is None or new.memory_config.is_sharded() or not new.nbytes:
        return new.memory_config
    if as_matrix(new.shape) == as_matrix(old.shape) and new.layout is old.layout:
        return memory
    shape = list(as_matrix(new.padded_shape))
    cores = room(memory.memory_layout, shard.grid, shard.orientation)
    for dim, unit in enumerate(new.page_shape if new.layout is Layout.TILE else (1, 1)):
        stays = cores[dim] > 1 and shape[dim] == as_matrix(old.padded_shape)[dim] and shard.shape[dim] % unit == 0
        shape[dim] = shard.shape[dim] if stays else round_up(ceil_div(shape[dim], cores[dim]), unit)
    return MemoryConfig(memory.memory_layout, memory.buffer_type, ShardSpec(shard.grid, shape, shard.orientation))
