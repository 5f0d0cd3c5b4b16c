"""Whether a tensor's shards fit their grid, and the way between their 2D and N-dimensional forms."""

import math

from tt_tensor.errors import SpecError
from tt_tensor.spec.cores import CoreRangeSet
from tt_tensor.spec.memory_config import (
    MemoryConfig,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
)
from tt_tensor.spec.shape import Shape
from tt_tensor.spec.value import ceil_div

HEIGHT = TensorMemoryLayout.HEIGHT_SHARDED
WIDTH = TensorMemoryLayout.WIDTH_SHARDED
BLOCK = TensorMemoryLayout.BLOCK_SHARDED


def as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the rows and columns of a shape whose leading dimensions are folded into its rows."""
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def shard_counts(matrix: tuple[int, int], shards: ShardSpec) -> tuple[int, int]:
    """Return how many shards there are down and across."""
    return ceil_div(matrix[0], shards.shape[0]), ceil_div(matrix[1], shards.shape[1])


def block_room(grid: CoreRangeSet, orientation: ShardOrientation) -> tuple[int, int]:
    """Return how many blocks a rectangle of cores takes, down and across the tensor."""
    size = grid.bounding_box().grid_size()
    return (size.y, size.x) if orientation is ShardOrientation.ROW_MAJOR else (size.x, size.y)


def with_both_forms(config: MemoryConfig, padded: Shape) -> MemoryConfig:
    """Check `config` against a padded shape, and add the form of its shards that it was not given in."""
    flat, nd = config.shard_spec, config.nd_shard_spec
    if flat and config.is_sharded() and (fault := _misfit(config.memory_layout, flat, as_matrix(padded))):
        raise SpecError(
            f"TensorSpec: {config.memory_layout.name} shards of {flat.shape} do not suit the padded "
            f"shape {list(padded)}: {fault}"
        )
    if nd and config._given_as_nd:
        if len(nd.shard_shape) > len(padded):
            raise SpecError(
                f"TensorSpec: the shard shape {list(nd.shard_shape)} has more dimensions than the padded shape "
                f"{list(padded)}; drop its leading ones"
            )
        flattened = _flatten(nd, padded)
        return config._with_shards(*flattened, nd) if flattened else config
    if flat and config.is_sharded():
        return config._with_shards(config.memory_layout, flat, _unflatten(config.memory_layout, flat, padded))
    return config


def _misfit(layout: TensorMemoryLayout, shards: ShardSpec, matrix: tuple[int, int]) -> str | None:
    down, across = shard_counts(matrix, shards)
    if layout is BLOCK:
        if shards.grid.size() != 1:
            return f"blocks need one rectangle of cores, and the grid has {shards.grid.size()}"
        room = block_room(shards.grid, shards.orientation)
        if down > room[0] or across > room[1]:
            return (
                f"that makes {down}x{across} blocks on a grid for {room[0]}x{room[1]}; use larger shards or more cores"
            )
    elif layout is HEIGHT and shards.shape[1] != matrix[1]:
        return f"a shard must have the full width, {matrix[1]}"
    elif layout is WIDTH and shards.shape[0] != matrix[0]:
        return f"a shard must have the full height, {matrix[0]}"
    elif layout in (HEIGHT, WIDTH) and down * across > shards.num_cores():
        return f"that makes {down * across} shards for {shards.num_cores()} cores; use larger shards or more cores"
    return None


def _unflatten(layout: TensorMemoryLayout, shards: ShardSpec, padded: Shape) -> NdShardSpec:
    shape = shards.shape
    if len(padded) == 1:
        if shape[0] != 1:
            raise SpecError(f"TensorSpec: a row-major tensor of rank 1 needs shards of height 1, got {shape}")
        shape = shape[1:]
    strategy = ShardDistributionStrategy.GRID_2D if layout is BLOCK else ShardDistributionStrategy.ROUND_ROBIN_1D
    return NdShardSpec(shape, shards.grid, shards.orientation, strategy)


def _flatten(nd: NdShardSpec, padded: Shape) -> tuple[TensorMemoryLayout, ShardSpec] | None:
    """Return the 2D sharding that puts the same pages on the same cores, if there is one."""
    if not _is_run_of_rows(nd.shard_shape, padded):
        return None
    shards = ShardSpec(nd.grid, as_matrix(nd.shard_shape), nd.orientation)
    down, across = shard_counts(as_matrix(padded), shards)
    if down * across > nd.num_cores():
        return None
    in_turn = nd.shard_distribution_strategy is not ShardDistributionStrategy.GRID_2D
    if in_turn and 1 in (down, across):
        return HEIGHT if across == 1 else WIDTH, shards
    if _misfit(BLOCK, shards, as_matrix(padded)) or (in_turn and across != block_room(nd.grid, nd.orientation)[1]):
        return None
    return BLOCK, shards


def _is_run_of_rows(shard: Shape, padded: Shape) -> bool:
    """Tell whether every shard covers the same number of consecutive rows."""
    for dim in range(-2, -len(shard) - 1, -1):
        if shard[dim] != padded[dim]:
            return math.prod(shard[:dim]) == 1 and (math.prod(padded[:dim]) == 1 or padded[dim] % shard[dim] == 0)
    return True
