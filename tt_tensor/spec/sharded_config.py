"""`create_sharded_memory_config`: an L1 config from a shape, a grid and a strategy."""

from collections.abc import Sequence

from tt_tensor.arguments import as_flag, expect, named, show
from tt_tensor.errors import SpecError
from tt_tensor.spec.cores import CoreGrid, CoreRange, CoreRangeSet, as_grid
from tt_tensor.spec.memory_config import BufferType, MemoryConfig, ShardOrientation, ShardSpec, TensorMemoryLayout
from tt_tensor.spec.shape import as_matrix, as_shape
from tt_tensor.spec.shard_forms import room
from tt_tensor.spec.value import Choice, round_up


class ShardStrategy(Choice):
    """Which way a tensor, seen as a matrix, is cut."""

    HEIGHT = 1
    WIDTH = 2
    BLOCK = 3


@named
def create_sharded_memory_config(
    shape: Sequence[int],
    core_grid: CoreGrid | CoreRangeSet | Sequence[CoreGrid],
    strategy: ShardStrategy,
    orientation: ShardOrientation | None = None,
    use_height_and_width_as_shard_shape: bool = False,
) -> MemoryConfig:
    """Return the L1 config that cuts `shape` into equal shards, one for each core.

    With `use_height_and_width_as_shard_shape`, the last two dimensions are the shard itself (swapped for
    `COL_MAJOR`, as in ttnn). `core_grid` may then also be a `CoreRangeSet`, or a grid and one more row.

    >>> tt.create_sharded_memory_config((256, 64), tt.CoreGrid(x=2, y=2), tt.ShardStrategy.HEIGHT).shard_spec.shape
    [64, 64]
    """
    shape = as_shape(shape)
    grid = as_cores(core_grid)
    layout = TensorMemoryLayout[f"{expect(strategy, ShardStrategy, 'strategy').name}_SHARDED"]
    orientation = ShardOrientation.ROW_MAJOR if orientation is None else orientation
    expect(orientation, ShardOrientation, "orientation")
    if len(shape) < 2:
        raise SpecError(f"the shape {list(shape)} has no height and width; use {list(shape.to_rank(2))}")
    if as_flag(use_height_and_width_as_shard_shape, "use_height_and_width_as_shard_shape"):
        shard = shape[-2:] if orientation is ShardOrientation.ROW_MAJOR else shape[-2:][::-1]
    elif isinstance(core_grid, CoreGrid):
        shard = tuple(map(_share, ("rows", "columns"), as_matrix(shape), room(layout, grid, orientation)))
    else:
        raise SpecError(
            f"only a CoreGrid can divide a shape, got {show(core_grid)}; "
            "pass one shard's shape and use_height_and_width_as_shard_shape=True"
        )
    return MemoryConfig(layout, BufferType.L1, ShardSpec(grid, shard, orientation))


def _share(what: str, size: int, cores: int) -> int:
    if size % cores:
        raise SpecError(f"{cores} cores do not divide {size} {what}; pad them to {round_up(size, cores)}")
    return size // cores


def as_cores(core_grid: object) -> CoreRangeSet:
    """As `as_grid`, and a pair of grids stands for a rectangle and one more row below it."""
    if isinstance(core_grid, tuple | list) and [type(part) for part in core_grid] == [CoreGrid, CoreGrid]:
        body, last_row = core_grid
        return CoreRangeSet([*as_grid(body).ranges(), CoreRange((0, body.y), (last_row.x - 1, body.y))])
    return as_grid(core_grid)
