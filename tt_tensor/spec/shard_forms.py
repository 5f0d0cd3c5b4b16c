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
from tt_tensor.spec.shape import Shape, as_matrix
from tt_tensor.spec.value import ceil_div

HEIGHT = TensorMemoryLayout.HEIGHT_SHARDED
WIDTH = TensorMemoryLayout.WIDTH_SHARDED
BLOCK = TensorMemoryLayout.BLOCK_SHARDED


def shard_counts(matrix: tuple[int, int], shards: ShardSpec) -> tuple[int, int]:
    """Return how many shards there are down and across."""
    return ceil_div(matrix[0], shards.shape[0]), ceil_div(matrix[1], shards.shape[1])


def block_room(grid: CoreRangeSet, orientation: ShardOrientation) -> tuple[int, int]:
    """Return how many blocks a rectangle of cores takes, down and across the tensor."""
    size = grid.bounding_box().grid_size()
    return (size.y, size.x) if orientation is ShardOrientation.ROW_MAJOR else (size.x, size.y)


def room(layout: TensorMemoryLayout, grid: CoreRangeSet, orientation: ShardOrientation) -> tuple[int, int]:
    """Return how many 2D shards a grid takes, down and across the tensor."""
    if layout is HEIGHT:
        return grid.num_cores(), 1
    return (1, grid.num_cores()) if layout is WIDTH else block_room(grid, orientation)


def with_both_forms(config: MemoryConfig, padded: Shape) -> MemoryConfig:
    """Check `config` against a padded shape, and add the form of its shards that it was not given in."""
    flat, nd = config.shard_spec, config.nd_shard_spec
    if flat and config.is_sharded() and (fault := _misfit(config.memory_layout, flat, as_matrix(padded))):
        raise SpecError(
            f"{config.memory_layout.name} shards of {flat.shape} do not suit the padded shape {list(padded)}: {fault}"
        )
    if nd and config._given_as_nd:
        flattened = _flatten(nd, padded)
        return config._with_shards(*flattened, nd) if flattened else config
    if flat:
        return config._with_shards(config.memory_layout, flat, _unflatten(config.memory_layout, flat, padded))
    return config


def _misfit(layout: TensorMemoryLayout, shards: ShardSpec, matrix: tuple[int, int]) -> str | None:
    down, across = shard_counts(matrix, shards)
    if layout is BLOCK:
        if shards.grid.size() != 1:
            return f"blocks need one rectangle of cores, and the grid has {shards.grid.size()}"
        rows, columns = block_room(shards.grid, shards.orientation)
        if down > rows or across > columns:
            return f"that makes {down}x{across} blocks on a grid for {rows}x{columns}; use larger shards or more cores"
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
            raise SpecError(f"a row-major tensor of rank 1 needs shards of height 1, got {shape}")
        shape = shape[1:]
    strategy = ShardDistributionStrategy.GRID_2D if layout is BLOCK else ShardDistributionStrategy.ROUND_ROBIN_1D
    return NdShardSpec(shape, shards.grid, shards.orientation, strategy)


def _flatten(nd: NdShardSpec, padded: Shape) -> tuple[TensorMemoryLayout, ShardSpec] | None:
    """Return the 2D sharding that ttnn takes for the same, if there is one."""
    if nd.shard_distribution_strategy is ShardDistributionStrategy.CONTIGUOUS_1D:
        return None
    shards = nd._as_2d()
    matrix = as_matrix(padded)
    down, across = shard_counts(matrix, shards)
    if down * across > nd.num_cores() or not _is_run_of_rows(nd.shard_shape, padded):
        return None
    in_turn = nd.shard_distribution_strategy is ShardDistributionStrategy.ROUND_ROBIN_1D
    if in_turn and shards.shape[0] == matrix[0]:
        return WIDTH, shards
    if in_turn and shards.shape[1] == matrix[1]:
        return HEIGHT, shards
    along_x = across if nd.orientation is ShardOrientation.ROW_MAJOR else down
    if _misfit(BLOCK, shards, matrix) or (in_turn and along_x != nd.grid.bounding_box().grid_size().x):
        return None
    return BLOCK, shards


def _is_run_of_rows(shard: Shape, padded: Shape) -> bool:
    """Tell whether every shard covers the same number of consecutive rows."""
    padded = padded.to_rank(max(len(padded), len(shard)))
    for dim in range(-2, -len(shard), -1):
        if shard[dim] != padded[dim]:
            return math.prod(shard[:dim]) == 1 and (math.prod(padded[:dim]) == 1 or padded[dim] % shard[dim] == 0)
    return True
