"""The grammar of `#ttnn.ttnn_layout` and `#ttnn.ttnn_nd_layout`, and of the types within them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from tt_tensor.arguments import show
from tt_tensor.errors import SpecError
from tt_tensor.mlir.scanner import Scanner
from tt_tensor.spec import BufferType, DataType, ShardDistributionStrategy, ShardOrientation, TensorMemoryLayout
from tt_tensor.spec.cores import MAX_RANGES

IN_TILES = {
    DataType.FLOAT32: "f32",
    DataType.BFLOAT16: "bf16",
    DataType.BFLOAT8_B: "bfp_bf8",
    DataType.BFLOAT4_B: "bfp_bf4",
    DataType.INT32: "si32",
    DataType.UINT32: "u32",
    DataType.UINT16: "u16",
    DataType.UINT8: "u8",
}
SCALARS = IN_TILES | {DataType.UINT32: "ui32", DataType.UINT16: "ui16", DataType.UINT8: "ui8"}
_DTYPES = {word: dtype for words in (IN_TILES, SCALARS) for dtype, word in words.items()} | {"i32": DataType.INT32}

HOST = "system_memory"
_BUFFERS: dict[str, BufferType | None] = {buffer.name.lower(): buffer for buffer in BufferType} | {HOST: None}
_MEMORY_LAYOUTS = {layout.name.lower(): layout for layout in TensorMemoryLayout}
_ORIENTATIONS = {orientation.name.lower(): orientation for orientation in ShardOrientation}
STRATEGIES = {"round_robin_1d": ShardDistributionStrategy.ROUND_ROBIN_1D, "grid_2d": ShardDistributionStrategy.GRID_2D}

T = TypeVar("T")
Corners = tuple[tuple[int, int], tuple[int, int]]

_DIMENSION = re.compile(r"([0-9]{1,19})\s*x")
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class Element:
    """What a memref counts: scalars, or tiles of them."""

    dtype: DataType
    tile: tuple[int, int] | None


@dataclass(frozen=True)
class Memref:
    sizes: list[int]
    element: Element
    buffer: BufferType | None  # None is the host.


@dataclass
class Encoding:
    """What either layout attribute says. `grid` is rows by columns."""

    nd: bool
    grid: tuple[int, int]
    memref: Memref
    memory_layout: TensorMemoryLayout | None = None
    cores: list[Corners] | None = None
    flags: dict[str, bool] = field(default_factory=dict)
    orientation: ShardOrientation = ShardOrientation.ROW_MAJOR
    strategy: ShardDistributionStrategy = ShardDistributionStrategy.ROUND_ROBIN_1D


def dimensions(scanner: Scanner) -> list[int]:
    """Read sizes that each end in an `x`."""
    sizes = []
    while found := scanner.match(_DIMENSION):
        sizes.append(int(found[1]))
    if scanner.sees("?", "*"):
        scanner.fail("ttnn has no tensors of unknown size; compile for fixed shapes", kind=SpecError)
    if scanner.sees(*"0123456789"):
        scanner.integer()
        scanner.expected("'x'")
    return sizes


def element(scanner: Scanner) -> Element:
    if not scanner.take_word("!ttcore.tile", "!tt.tile"):
        return Element(_dtype(scanner), None)
    scanner.need("<")
    tile = _pair(scanner, "x")
    scanner.need(",")
    dtype = _dtype(scanner)
    scanner.need(">")
    return Element(dtype, tile)


def _dtype(scanner: Scanner) -> DataType:
    start = scanner.position()
    word = scanner.take_word() or scanner.expected("an element type")
    if word not in _DTYPES:
        problem = f"ttnn has no dtype for the element type {show(word)}; those it has are {', '.join(_DTYPES)}"
        scanner.fail(problem, start, SpecError)
    return _DTYPES[word]


def _pair(scanner: Scanner, between: str) -> tuple[int, int]:
    first = scanner.integer()
    scanner.need(between)
    return first, scanner.integer()


def _open(scanner: Scanner) -> None:
    """Enter an attribute. Within another one, MLIR may leave its name out."""
    if scanner.sees("#ttnn.", "#ttcore.", "#tt."):
        scanner.take_word()
    scanner.need("<")


def _keyword(meanings: Mapping[str, T]) -> Callable[[Scanner], T]:
    def rule(scanner: Scanner) -> T:
        if not scanner.sees("#", "<"):
            return scanner.choice(meanings)
        _open(scanner)
        meaning = scanner.choice(meanings)
        scanner.need(">")
        return meaning

    return rule


_buffer = _keyword(_BUFFERS)
_memory_layout = _keyword(_MEMORY_LAYOUTS)
_nd_option = _keyword({**_ORIENTATIONS, **STRATEGIES})


def _grid(scanner: Scanner) -> tuple[int, int]:
    _open(scanner)
    grid = _pair(scanner, "x")
    if scanner.take(","):  # Older grids carry affine maps.
        scanner.skip_until(">")
    scanner.need(">")
    return grid


def _memref(scanner: Scanner) -> Memref:
    scanner.need("memref")
    scanner.need("<")
    sizes = dimensions(scanner)
    counted = scanner.aliased(element)
    scanner.need(",")
    buffer = scanner.aliased(_buffer)
    scanner.need(">")
    return Memref(sizes, counted, buffer)


def _core_range(scanner: Scanner) -> Corners:
    def core() -> tuple[int, int]:
        scanner.need("(")
        at = _pair(scanner, ",")
        scanner.need(")")
        return at

    _open(scanner)
    start = core()
    scanner.need(",")
    end = core()
    scanner.need(">")
    return start, end


def _core_ranges(scanner: Scanner) -> list[Corners]:
    _open(scanner)
    scanner.need("[")
    ranges = [scanner.aliased(_core_range)]
    while scanner.take(","):
        if len(ranges) == MAX_RANGES:
            scanner.fail(f"a grid has at most {MAX_RANGES} core ranges; join some", kind=SpecError)
        ranges.append(scanner.aliased(_core_range))
    scanner.need("]")
    scanner.need(">")
    return ranges


def _skip_map(scanner: Scanner) -> None:
    """The map follows from the shape, and is often wrong where people wrote it."""
    if scanner.take_word("affine_map"):
        scanner.skip_group()
        return
    _skip_parentheses(scanner)
    scanner.need("->")
    _skip_parentheses(scanner)


def _skip_parentheses(scanner: Scanner) -> None:
    scanner.need("(")
    scanner.skip_until(")")
    scanner.need(")")


def encoding(scanner: Scanner) -> Encoding:
    nd = scanner.choice({"#ttnn.ttnn_layout": False, "#ttnn.ttnn_nd_layout": True})
    scanner.need("<")
    if not nd:
        scanner.aliased(_skip_map)
        scanner.need(",")
    grid = scanner.aliased(_grid)
    scanner.need(",")
    if scanner.take_word("mesh"):
        scanner.need("=")
        scanner.skip_until(",")
        scanner.need(",")
    found = Encoding(nd, grid, scanner.aliased(_memref))
    while scanner.take(","):
        _option(scanner, found)
    scanner.need(">")
    return found


def _option(scanner: Scanner, found: Encoding) -> None:
    start = scanner.position()
    if not found.nd and (key := scanner.take_word("core_ranges", "exactGrid", "ignorePhysicalLayout")):
        if key in found.flags or (key == "core_ranges" and found.cores):
            scanner.fail(f"{key} is given twice", start)
        scanner.need("=")
        if key == "core_ranges":
            found.cores = scanner.aliased(_core_ranges)
        else:
            found.flags[key] = scanner.choice(_BOOLEANS)
    elif found.memory_layout is None:
        found.memory_layout = scanner.aliased(_memory_layout)
    elif not found.nd:
        scanner.expected("core_ranges, exactGrid or ignorePhysicalLayout")
    elif isinstance(option := scanner.aliased(_nd_option), ShardOrientation):
        found.orientation = option
    elif isinstance(option, ShardDistributionStrategy):
        found.strategy = option
