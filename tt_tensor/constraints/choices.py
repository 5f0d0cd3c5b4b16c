"""What a search for legal specs may vary, and the specs that follow from it."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tt_tensor.device.boards import Board
from tt_tensor.errors import SpecError
from tt_tensor.spec import (
    BufferType,
    CoreRangeSet,
    DataType,
    Layout,
    MemoryConfig,
    Shape,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    TensorSpec,
    num_cores_to_corerangeset,
)
from tt_tensor.spec.cores import rectangle
from tt_tensor.spec.dtype import item_size
from tt_tensor.spec.shape import rounded_up
from tt_tensor.spec.shard_forms import BLOCK, HEIGHT, WIDTH, room, shard_counts
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import ceil_div

INTERLEAVED = TensorMemoryLayout.INTERLEAVED
DEFAULTS: dict[str, Any] = {
    "dtype": tuple(DataType),
    "layout": (Layout.TILE, Layout.ROW_MAJOR),
    "buffer_type": (BufferType.DRAM, BufferType.L1),
    "memory_layout": (INTERLEAVED, HEIGHT, WIDTH, BLOCK),
    "orientation": tuple(ShardOrientation),
    "grid": (),
}


@dataclass(frozen=True)
class Options:
    """What one tensor may be. With no `grid`, every grid is tried on which each core gets a shard."""

    dtype: tuple[DataType, ...]
    layout: tuple[Layout, ...]
    buffer_type: tuple[BufferType, ...]
    memory_layout: tuple[TensorMemoryLayout, ...]
    orientation: tuple[ShardOrientation, ...]
    grid: tuple[CoreRangeSet, ...]

    def formats(self, shape: Shape) -> Iterator[TensorSpec]:
        for layout, dtype in itertools.product(self.layout, self.dtype):
            with contextlib.suppress(SpecError):  # Not every dtype exists in both layouts.
                yield make_spec(shape, dtype, layout)

    def placed(self, spec: TensorSpec, board: Board) -> Iterator[TensorSpec]:
        """Yield `spec` in each memory config that is allowed."""
        for layout, buffer in itertools.product(self.memory_layout, self.buffer_type):
            for shards in self._shards(spec, layout, buffer, board):
                with contextlib.suppress(SpecError):  # The caller's grid may not suit this sharding.
                    yield make_spec(spec.shape, spec.dtype, spec.layout, MemoryConfig(layout, buffer, shards))

    def _shards(
        self, spec: TensorSpec, layout: TensorMemoryLayout, buffer: BufferType, board: Board
    ) -> Iterator[ShardSpec | None]:
        if layout is INTERLEAVED:
            yield None
            return
        in_dram = buffer is BufferType.DRAM
        if in_dram and layout is BLOCK:  # DRAM banks form a line, and tt-mlir refuses blocks there.
            return
        # Rows of a shard must be whole aligned words, or kernels that move them would read the gaps.
        alignment = (board.dram if in_dram else board.l1).alignment
        unit = spec.page_shape if spec.layout is Layout.TILE else (1, alignment // item_size(spec.dtype))
        size = (board.dram_banks, 1) if in_dram else board.compute_grid
        # Validation overlooks cores beyond the chip while they hold no data, but such a spec helps nobody.
        given = [grid for grid in self.grid if rectangle(*size).contains(grid)]
        for orientation in self.orientation:
            grids = given if self.grid else _grids(layout, orientation, size)
            for grid in grids:
                counts = room(layout, grid, orientation)
                shape = rounded_up([max(share, 1) for share in map(ceil_div, spec.physical_shape, counts)], unit)
                shards = ShardSpec(grid, shape, orientation)
                if self.grid or shard_counts(spec.physical_shape, shards) == counts:
                    yield shards


@functools.cache
def _grids(layout: TensorMemoryLayout, orientation: ShardOrientation, size: tuple[int, int]) -> list[CoreRangeSet]:
    """List every rectangle for blocks, and otherwise the first cores in each number; the largest come first."""
    if layout is BLOCK:
        sides = itertools.product(range(size[0], 0, -1), range(size[1], 0, -1))
        return sorted(itertools.starmap(rectangle, sides), key=lambda grid: -grid.num_cores())
    row_wise = orientation is ShardOrientation.ROW_MAJOR
    return [num_cores_to_corerangeset(count, size, row_wise) for count in range(size[0] * size[1], 0, -1)]


@dataclass(frozen=True)
class Choices:
    """What the caller left open. `outputs` matters only to an op that picks its output's memory itself."""

    board: Board
    inputs: tuple[Options, ...]
    output: MemoryConfig | None
    outputs: Options


# The inputs, the output memory config and the program config of one call.
Call = tuple[tuple[TensorSpec, ...], MemoryConfig | None, object]
