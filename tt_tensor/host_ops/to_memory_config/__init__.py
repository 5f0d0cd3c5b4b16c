"""The same values in other memory, or in other shards."""

from collections.abc import Sequence
from typing import Any

from typing_extensions import Unpack

from tt_tensor.arguments import as_pair, call_form, expect
from tt_tensor.core.op import MemoryOptions, Options, OutputOptions, QueueOptions, op, run, stays_in_place, with_output
from tt_tensor.core.tensor import T, as_tt_tensor
from tt_tensor.core.transfers import alias, in_memory, with_spec
from tt_tensor.errors import SpecError
from tt_tensor.spec import (
    DRAM_MEMORY_CONFIG,
    BufferType,
    CoreCoord,
    CoreRangeSet,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    TensorSpec,
    num_cores_to_corerangeset,
)
from tt_tensor.spec.dtype import DataTypeLike, as_dtype
from tt_tensor.spec.shape import as_matrix
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import ceil_div

__all__ = ["interleaved_to_sharded", "reshard", "sharded_to_interleaved", "to_memory_config"]


class _ShardingOptions(Options, total=False):
    """The arguments of both forms of `interleaved_to_sharded`."""

    sharded_memory_config: MemoryConfig
    grid: CoreCoord | CoreRangeSet
    shard_shape: Sequence[int]
    shard_scheme: TensorMemoryLayout
    shard_orientation: ShardOrientation
    output_dtype: DataTypeLike | None


@op
def to_memory_config(
    tensor: T,
    memory_config: MemoryConfig,
    dtype: DataTypeLike | None = None,
    output_tensor: T | None = None,
    **options: Unpack[QueueOptions],
) -> T:
    """Return the tensor in other memory, or with other shards. If nothing would change, the two share a buffer.

    >>> tt.to_memory_config(tt.zeros([2]), tt.L1_MEMORY_CONFIG).memory_config().buffer_type
    BufferType.L1
    """
    spec = in_memory(as_tt_tensor(tensor).spec, memory_config)
    shared = with_output(options, output_tensor)
    if dtype is not None and as_dtype(dtype) is not spec.dtype:
        spec = make_spec(spec.shape, dtype, spec.layout, memory_config, spec.tile, spec.padded_shape)
    if spec == tensor.spec and tensor.device() is not None and stays_in_place(tensor, shared):
        return alias(tensor)
    return run(
        lambda host: [with_spec(host, spec, "to_memory_config")], [tensor], memory_config=memory_config, **shared
    )[0]


@op
def interleaved_to_sharded(
    input_tensor: T,
    *form: Any,
    keep_l1_aligned: bool | None = None,
    preallocated_output: T | None = None,
    **options: Unpack[_ShardingOptions],
) -> T:
    """Shard a tensor by a memory config, or in L1 by `grid, shard_shape, shard_scheme, shard_orientation`.

    An `output_dtype` may follow either form.

    >>> config = tt.create_sharded_memory_config([64, 32], tt.CoreGrid(x=2, y=1), tt.ShardStrategy.HEIGHT)
    >>> tt.interleaved_to_sharded(tt.zeros([64, 32]), config).memory_config().shard_spec.shape
    [32, 32]
    """
    keywords: dict[str, Any] = dict(options)
    shared: dict[str, Any] = {
        name: keywords.pop(name) for name in ("queue_id", "cq_id", "output_tensor") if name in keywords
    }
    if (config := keywords.pop("memory_config", None)) is not None:
        keywords["sharded_memory_config"] = config

    def by_config(sharded_memory_config: MemoryConfig, output_dtype: DataTypeLike | None = None) -> Any:
        return sharded_memory_config, output_dtype

    def by_grid(
        grid: CoreCoord | CoreRangeSet,
        shard_shape: Sequence[int],
        shard_scheme: TensorMemoryLayout,
        shard_orientation: ShardOrientation,
        output_dtype: DataTypeLike | None = None,
    ) -> Any:
        if not isinstance(grid, CoreRangeSet):
            grid = _cores_needed(as_tt_tensor(input_tensor).spec, grid, shard_shape, shard_scheme, shard_orientation)
        return MemoryConfig(shard_scheme, BufferType.L1, ShardSpec(grid, shard_shape, shard_orientation)), output_dtype

    given_config = isinstance(form[0], MemoryConfig) if form else "sharded_memory_config" in keywords
    usage = "a sharded memory config, or a grid, shard_shape, shard_scheme and shard_orientation"
    config, dtype = call_form(by_config if given_config else by_grid, form, keywords, usage)
    return to_memory_config(input_tensor, _sharded(config), dtype, **with_output(shared, preallocated_output))


@op
def sharded_to_interleaved(
    input_tensor: T,
    memory_config: MemoryConfig | None = None,
    output_dtype: DataTypeLike | None = None,
    **options: Unpack[OutputOptions],
) -> T:
    """Return the tensor interleaved, by default in DRAM. One that is interleaved already stays where it is.

    >>> tt.sharded_to_interleaved(tt.zeros([2])).memory_config().is_sharded()
    False
    """
    config = DRAM_MEMORY_CONFIG if memory_config is None else expect(memory_config, MemoryConfig, "memory_config")
    if config.is_sharded():
        raise SpecError(f"{config} is sharded; give an interleaved memory_config, or call reshard")
    own = as_tt_tensor(input_tensor).memory_config()
    return to_memory_config(input_tensor, config if own.is_sharded() else own, output_dtype, **options)


@op
def reshard(
    input_tensor: T,
    output_memory_config: MemoryConfig,
    output_tensor: T | None = None,
    **options: Unpack[MemoryOptions],
) -> T:
    """Return the tensor in the shards of `output_memory_config`."""
    config = _sharded(output_memory_config)
    shared: dict[str, Any] = dict(options)
    other = shared.pop("memory_config", None)
    if other is not None and _sharded(other) != config:
        raise SpecError("memory_config differs from output_memory_config; leave it out")
    return to_memory_config(input_tensor, config, None, output_tensor, **shared)


def _sharded(config: MemoryConfig) -> MemoryConfig:
    if not expect(config, MemoryConfig, "the memory config").is_sharded():
        raise SpecError(f"{config} is not sharded; give one that is, or call to_memory_config")
    return config


def _cores_needed(
    spec: TensorSpec, grid: CoreCoord, shard: Sequence[int], scheme: TensorMemoryLayout, orientation: ShardOrientation
) -> CoreRangeSet:
    down, across = map(ceil_div, as_matrix(spec.padded_shape), as_pair(shard, "shard_shape", low=1))
    row_wise = orientation is ShardOrientation.ROW_MAJOR
    if scheme is TensorMemoryLayout.BLOCK_SHARDED:
        return num_cores_to_corerangeset(down * across, (across, down) if row_wise else (down, across))
    return num_cores_to_corerangeset(down if scheme is TensorMemoryLayout.HEIGHT_SHARDED else across, grid, row_wise)
