"""What the rules of an op see and what they look like, and the table of ops."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tt_tensor.api import StorageType
from tt_tensor.arguments import named, show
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


@dataclass(eq=False)
class Case:
    """What an op's rules read, and where they report."""

    inputs: tuple[TensorSpec, ...]
    output_memory_config: MemoryConfig | None
    program_config: object
    _board: Board
    _broken: list[str] = field(default_factory=list)
    _doubts: list[str] = field(default_factory=list)

    @property
    def board(self) -> str:
        return self._board.name

    @property
    def compute_grid(self) -> tuple[int, int]:
        """The columns and rows of cores on the chip."""
        return self._board.compute_grid

    def require(self, holds: object, reason: str) -> bool:
        """Refuse the case for `reason` unless the rule `holds`. Return whether it does."""
        if not holds:
            self._broken.append(reason)
        return bool(holds)

    def doubt(self, reason: str) -> None:
        """Report that the rules do not cover this case. The verdict is then unknown, whatever else they find."""
        self._doubts.append(reason)

    def output(self, shape: Sequence[int], dtype: DataType, layout: Layout, memory: MemoryConfig) -> TensorSpec | None:
        """Return the output's spec; or refuse the case and return None, if no such tensor can exist."""
        try:
            return make_spec(shape, dtype, layout, memory)
        except SpecError as error:
            self.require(False, f"the output is no valid tensor ({error})")
            return None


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
            for shards in [None] if layout is INTERLEAVED else self._shards(spec, layout, buffer, board):
                with contextlib.suppress(SpecError):  # The caller's grid may not suit this sharding.
                    yield make_spec(spec.shape, spec.dtype, spec.layout, MemoryConfig(layout, buffer, shards))

    def _shards(
        self, spec: TensorSpec, layout: TensorMemoryLayout, buffer: BufferType, board: Board
    ) -> Iterator[ShardSpec]:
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
            for grid in given if self.grid else _grids(layout, orientation, size):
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


if TYPE_CHECKING:
    pass

# The inputs, the output memory config and the program config of one call.
Call = tuple[tuple[TensorSpec, ...], MemoryConfig | None, object]


class Op:
    """The rules of one op. Subclass it, and pass an instance to `register_op`.

    `check_formats` sees shapes, dtypes and layouts, and `legal_specs` skips all memory configs of a format that fails
    there. `check_memory` applies the other rules and returns the output's spec.
    """

    name: str
    operands: tuple[str, ...] = ("input",)
    storage: tuple[StorageType, ...] = (StorageType.DEVICE,)

    # Operands that a single sharding, given to legal_specs for all inputs, leaves free.
    _weights: tuple[str, ...] = ()

    def check_formats(self, case: Case) -> None:
        """Apply the rules on shapes, dtypes and layouts. `legal_specs` tries no memory for formats that fail here."""

    def check_memory(self, case: Case) -> TensorSpec | None:
        """Apply the other rules, and return the output's spec. By default that is the first input's."""
        first = case.inputs[0]
        return case.output(first.shape, first.dtype, first.layout, case.output_memory_config or first.memory_config)

    def _calls(self, placed: list[list[TensorSpec]], choices: Choices) -> Iterator[Iterable[Call]]:
        """Yield groups of calls to try, given the specs that each input may have. One call of each group is kept."""
        for inputs in itertools.product(*placed):
            yield [(inputs, choices.output, None)]


_OPS: dict[str, Op] = {}


@named
def register_op(op: Op, *, replace: bool = False) -> None:
    """Make `op` known to `check` and `legal_specs` under its name."""
    if not isinstance(op, Op) or not isinstance(getattr(op, "name", None), str):
        raise SpecError(f"expected an instance of an Op subclass that has a name, got {show(op)}")
    if not isinstance(op.operands, tuple | list) or not op.operands:
        raise SpecError(f"the operands of {op.name} must be a tuple of names, got {show(op.operands)}")
    if not isinstance(op.storage, tuple | list) or not all(isinstance(kind, StorageType) for kind in op.storage):
        raise SpecError(f"the storage of {op.name} must be a tuple of StorageType, got {show(op.storage)}")
    if op.name in _OPS and not replace:
        raise SpecError(f"{op.name} has rules already; pass replace=True, or choose another name")
    _OPS[op.name] = op


def registered_ops() -> list[str]:
    """Return the names of the ops that `check` knows."""
    return sorted(_OPS)


@named
def get_op(name: str) -> Op:
    """Return the rules registered under `name`."""
    return op_named(name)


def op_named(name: object) -> Op:
    if not isinstance(name, str) or name not in _OPS:
        raise SpecError(
            f"there are no rules for {show(name)}; choose one of {', '.join(registered_ops())}, "
            "or add rules with register_op"
        )
    return _OPS[name]
