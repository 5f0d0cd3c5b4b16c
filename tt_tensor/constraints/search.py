"""`legal_specs`: the combinations of specs that an op accepts."""

import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from tt_tensor.api import StorageType
from tt_tensor.arguments import as_items, expect, named
from tt_tensor.constraints.choices import DEFAULTS, INTERLEAVED, Choices, Options
from tt_tensor.constraints.registry import Case, Op, op_named
from tt_tensor.constraints.verdict import Verdict, check_count, judge
from tt_tensor.device.boards import Board, board_named
from tt_tensor.device.pages import paging_of
from tt_tensor.errors import DeviceError, SpecError, warn
from tt_tensor.spec import (
    BufferType,
    CoreGrid,
    CoreRangeSet,
    DataType,
    Layout,
    MemoryConfig,
    Shape,
    ShardOrientation,
    TensorMemoryLayout,
    TensorSpec,
)
from tt_tensor.spec.cores import as_grid
from tt_tensor.spec.shape import as_shape

T = TypeVar("T")
Fixed: TypeAlias = T | Set[T] | Sequence[T | Set[T] | None] | None

_SHARDING = ("memory_layout", "orientation", "grid")


@dataclass(frozen=True)
class Combination:
    """A call that `check` accepts: pass it `inputs`, `output_memory_config` and `program_config`."""

    inputs: tuple[TensorSpec, ...]
    output: TensorSpec
    output_memory_config: MemoryConfig | None
    program_config: Any
    storage: StorageType
    l1_bytes_per_core: int


@named
def legal_specs(
    op: str,
    shapes: Sequence[Sequence[int]],
    *,
    board: str = "n150",
    dtype: Fixed[DataType] = None,
    layout: Fixed[Layout] = None,
    storage: StorageType | Set[StorageType] | None = None,
    buffer_type: Fixed[BufferType] = None,
    memory_layout: Fixed[TensorMemoryLayout] = None,
    orientation: Fixed[ShardOrientation] = None,
    grid: Fixed[CoreGrid | CoreRangeSet] = None,
    output_memory_config: MemoryConfig | None = None,
) -> Iterator[Combination]:
    """Lazily yield the calls of `op` on inputs of these shapes that `check` accepts, and that fit the chip.

    Fix a choice with one value for all inputs, a set of alternatives, or a list with an entry for each input.

    By default it tries every dtype, layout and orientation, in DRAM and L1, interleaved and sharded, but no blocks in
    DRAM. Grids start at core (0, 0) and give every core a shard: each rectangle for blocks, and each number of cores
    otherwise. An `orientation` or a `grid` with no `memory_layout` asks for a sharded tensor. All inputs share one
    `storage`.

    The output is in the op's default memory, but for matmul each interleaved and sharded output is tried. There, one
    `buffer_type` or `memory_layout` also binds the output, and a sharding that rules out `INTERLEAVED` leaves `b` free.
    A search that the rules do not cover at all yields nothing, with a warning.

    >>> first = next(tt.constraints.legal_specs("softmax", [[64, 10]], dtype=tt.float32, grid=tt.CoreGrid(x=2, y=1)))
    >>> first.inputs[0].memory_config.shard_spec.shape
    [32, 32]
    """
    rules = op_named(op)
    chip = board_named(board)
    checked = [as_shape(shape, "each entry of shapes") for shape in as_items(shapes, "shapes")]
    check_count(rules, checked, "shapes")
    if output_memory_config is not None:
        expect(output_memory_config, MemoryConfig, "output_memory_config")
    stores = rules.storage
    if storage is not None:
        stores = tuple(expect(each, StorageType, "storage") for each in _alternatives(storage, "storage"))
    fixed = {
        "dtype": dtype,
        "layout": layout,
        "buffer_type": buffer_type,
        "memory_layout": memory_layout,
        "orientation": orientation,
        "grid": grid,
    }
    inputs = tuple(_options(_for_input(rules, index, fixed)) for index in range(len(checked)))
    shared = {name: fixed[name] for name in ("buffer_type", "memory_layout") if not isinstance(fixed[name], Sequence)}
    choices = Choices(chip, inputs, output_memory_config, _options(shared))
    searches = (_search(rules, checked, at, choices) for at in stores if at in rules.storage)
    return itertools.chain.from_iterable(searches)


def _for_input(op: Op, index: int, fixed: dict[str, Any]) -> dict[str, Any]:
    own = {}
    for name, value in fixed.items():
        if isinstance(value, list | tuple):
            check_count(op, value, f"a list for {name} (alternatives go in a set)")
            own[name] = value[index]
            continue
        shards_a_weight = op.operands[index] in op._weights and name in _SHARDING
        if not shards_a_weight or INTERLEAVED in _alternatives(value, name):
            own[name] = value
    return own


def _alternatives(value: object, name: str) -> list[Any]:
    if not isinstance(value, Set):
        return [value]
    if not value:
        raise SpecError(f"the set for {name} is empty; pass None to leave it open")
    return sorted(value, key=repr)


def _options(fixed: dict[str, Any]) -> Options:
    options = dict(DEFAULTS)
    for name, value in fixed.items():
        if value is None:
            continue
        values = _alternatives(value, name)
        if name == "grid":
            options[name] = tuple(as_grid(each) for each in values)
        else:
            options[name] = tuple(expect(each, type(DEFAULTS[name][0]), name) for each in values)
    if TensorMemoryLayout.ND_SHARDED in options["memory_layout"]:
        raise SpecError("ND_SHARDED specs are not searched; choose another memory_layout, or use check")
    if fixed.get("memory_layout") is None and any(fixed.get(name) is not None for name in _SHARDING):
        options["memory_layout"] = tuple(kind for kind in DEFAULTS["memory_layout"] if kind is not INTERLEAVED)
    return Options(**options)


def _search(op: Op, shapes: list[Shape], storage: StorageType, choices: Choices) -> Iterator[Combination]:
    board = choices.board
    stored = [storage] * len(shapes)
    format_doubts, call_doubts = _Doubts(), _Doubts()
    for formats in itertools.product(*map(Options.formats, choices.inputs, shapes)):
        trial = Case(formats, None, None, board)
        op.check_formats(trial)
        format_doubts.add(trial._doubts)
        if trial._broken or trial._doubts:
            continue
        for group in op._calls(_placed(formats, storage, choices), choices):
            for inputs, memory, program in group:
                result = judge(op, Case(inputs, memory, program, board), stored)
                call_doubts.add(result.reasons if result.verdict is Verdict.UNKNOWN else ())
                if result.output is not None and result.l1_bytes_per_core is not None:
                    yield Combination(inputs, result.output, memory, program, storage, result.l1_bytes_per_core)
                    break
    doubts = call_doubts if call_doubts.first or call_doubts.any_covered else format_doubts
    if doubts.first is not None and not doubts.any_covered:
        warn(f"legal_specs: no spec is known to suit {op.name}, as {doubts.first}", UserWarning)


@dataclass
class _Doubts:
    """The first reason why the rules did not cover a case, and whether they covered any."""

    first: str | None = None
    any_covered: bool = False

    def add(self, reasons: Sequence[str]) -> None:
        if not reasons:
            self.any_covered = True
        elif self.first is None:
            self.first = reasons[0]


def _placed(formats: Sequence[TensorSpec], storage: StorageType, choices: Choices) -> list[list[TensorSpec]]:
    """For each input, its format in every memory config that is allowed and fits the chip."""
    if storage is not StorageType.DEVICE:
        return [[plain] for plain in formats]
    return [
        [spec for spec in options.placed(plain, choices.board) if _fits(spec, choices.board)]
        for options, plain in zip(choices.inputs, formats, strict=True)
    ]


def _fits(spec: TensorSpec, board: Board) -> bool:
    try:
        paging = paging_of(board, spec)
    except DeviceError:
        return False
    return paging.reservation <= (board.dram if paging.in_dram else board.l1).size
