"""From a tensor type to the spec that it declares, alone or as an argument of a function."""

import dataclasses
import functools
import re
from dataclasses import dataclass, field

from tt_tensor.arguments import expect, named, show
from tt_tensor.device.boards import Board, board_named
from tt_tensor.errors import FormatError, SpecError
from tt_tensor.mlir import attributes
from tt_tensor.mlir.attributes import Corners, Encoding
from tt_tensor.mlir.scanner import STRING, Scanner
from tt_tensor.spec import (
    DRAM_MEMORY_CONFIG,
    BufferType,
    CoreRange,
    CoreRangeSet,
    Layout,
    MemoryConfig,
    NdShardSpec,
    ShardSpec,
    TensorMemoryLayout,
    TensorSpec,
    Tile,
    num_cores_to_corerangeset,
)
from tt_tensor.spec.cores import rectangle
from tt_tensor.spec.tensor_spec import make_spec

_DEFINITION = re.compile(r"[#!][A-Za-z_][\w$]*\s*=")
_STRING = re.compile(STRING)
_ENTRY_NAMES = ("main", "forward")
_SYMBOL = re.compile(rf"@({STRING}|[\w$.-]+)")
_VALUE = re.compile(r"%[\w$.-]+")
_ESCAPE = re.compile(rb'\\([0-9A-Fa-f]{2}|["\\nt])')
_ESCAPED = {b'"': b'"', b"\\": b"\\", b"n": b"\n", b"t": b"\t"}
_NOT_A_TENSOR = re.compile(r"(?:[su]?i|b?f)[0-9]+|index|![\w$]+\.[\w$.]+")


@dataclass(frozen=True)
class TensorType:
    """What a tensor type declares. A host tensor's spec says interleaved DRAM, as ttnn's do.

    Only a function's argument has a `name` and an `index`, and equality ignores them.
    """

    spec: TensorSpec
    on_host: bool = False
    name: str | None = field(default=None, compare=False)
    index: int | None = field(default=None, compare=False)


@named
def parse_type(text: str, *, aliases: str = "", board: str = "n150") -> TensorType:
    """Read one tensor type. The aliases that it uses are defined before it in `text`, or in the text `aliases`.

    `board` places the shards of older types, which do not name their cores.

    The memref's element gives the dtype, the layout and the tile. It may be `f32`, `bf16`, `bfp_bf8`, `bfp_bf4`,
    `si32`, `i32`, `ui32`, `ui16` or `ui8`, and the last three are `u32`, `u16` and `u8` in a tile. The tensor's own
    element may differ, but must be one of these. A sharded memref gives a row-major `ShardSpec`, and a `ttnn_nd_layout`
    gives an `NdShardSpec` on a rectangle at core (0, 0). The affine map, the mesh and an interleaved grid are ignored,
    so compare specs after a round trip, and not texts.

    Older spellings are read too: `!tt.tile`, grids that carry affine maps, and shards with no `core_ranges`. Such
    shards take a rectangle at core (0, 0) if they are blocks or say `exactGrid = true`. Otherwise they fill the board's
    cores row by row.

    Errors give the line and the column. Bad syntax is a `FormatError`, and so is an alias that is undefined, defined
    twice, in a cycle, or nested more than 64 deep. A type that ttnn lacks is a `SpecError`: another element, unknown
    sizes, no layout attribute, or shards that do not fit or that `ignorePhysicalLayout` leaves open.

    >>> declared = tt.mlir.parse_type('''
    ...     #host = #ttnn.buffer_type<system_memory>
    ...     tensor<10xf32, #ttnn.ttnn_layout<(d0) -> (0, d0), <1x1>, memref<1x10xf32, #host>>>''')
    >>> declared.spec.shape, declared.spec.layout, declared.on_host
    (Shape([10]), Layout.ROW_MAJOR, True)
    """
    scanner = Scanner(text, "text", outer=Scanner(aliases, "aliases"))
    _skip_definitions(scanner)
    declared = _read_type(scanner, board_named(board))
    _skip_definitions(scanner)
    if not scanner.at_end():
        scanner.expected("nothing after the type")
    return declared


def _skip_definitions(scanner: Scanner) -> None:
    while scanner.match(_DEFINITION):
        _skip_value(scanner)
        while scanner.take(":"):  # A value may be followed by its type.
            _skip_value(scanner)


def _skip_value(scanner: Scanner) -> None:
    head = scanner.match(_STRING) or scanner.take_word()
    brackets = scanner.skip_group()
    if not head and not brackets:
        scanner.expected("what the alias stands for")


def _read_type(scanner: Scanner, board: Board) -> TensorType:
    start = scanner.position()
    shape, encoding = scanner.aliased(_tensor)
    element = encoding.memref.element
    layout = Layout.TILE if element.tile else Layout.ROW_MAJOR
    try:
        memory = _memory_config(encoding, board)
        tile = Tile(element.tile) if element.tile else None
        spec = make_spec(shape, element.dtype, layout, memory, tile)
    except SpecError as error:
        scanner.fail(f"ttnn has no such tensor: {error}", start, SpecError)
    return TensorType(spec, on_host=encoding.memref.buffer is None)


def _tensor(scanner: Scanner) -> tuple[list[int], Encoding]:
    scanner.need("tensor")
    scanner.need("<")
    shape = attributes.dimensions(scanner)
    scanner.aliased(attributes.element)  # The memref's element type is the one that counts.
    if scanner.sees(">"):
        scanner.fail("the tensor has no layout attribute; lower the program to the TTNN dialect first", kind=SpecError)
    scanner.need(",")
    encoding = scanner.aliased(attributes.encoding)
    scanner.need(">")
    return shape, encoding


def _memory_config(encoding: Encoding, board: Board) -> MemoryConfig:
    buffer = encoding.memref.buffer
    layout = encoding.memory_layout
    if (buffer is None) != (layout is None):
        raise SpecError(
            "a tensor on the device needs a memory layout such as <interleaved>, and one on the host has none"
        )
    if buffer is None or layout is None or layout is TensorMemoryLayout.INTERLEAVED:
        if encoding.cores or encoding.nd:
            raise SpecError("core_ranges and ttnn_nd_layout are only for sharded tensors")
        return MemoryConfig(buffer_type=buffer) if buffer else DRAM_MEMORY_CONFIG
    if encoding.flags.get("ignorePhysicalLayout"):
        raise SpecError("ignorePhysicalLayout leaves the shards undecided; use the types of the finished program")
    rows, columns = encoding.grid
    if not rows or not columns:
        raise SpecError(f"the grid {rows}x{columns} has no cores")
    shard = list(encoding.memref.sizes)
    if len(shard) != 2 and not (encoding.nd and shard):
        raise SpecError(f"the memref has {len(shard)} sizes, where a shard has a height and a width")
    if tile := encoding.memref.element.tile:
        shard[-1] *= tile[1]
        if len(shard) > 1:
            shard[-2] *= tile[0]
    if encoding.nd:
        return MemoryConfig(
            buffer, NdShardSpec(shard, rectangle(columns, rows), encoding.orientation, encoding.strategy)
        )
    if layout is TensorMemoryLayout.ND_SHARDED:
        raise SpecError("<nd_sharded> belongs in a ttnn_nd_layout")
    return MemoryConfig(layout, buffer, ShardSpec(_cores(encoding, board), shard))


def _cores(encoding: Encoding, board: Board) -> CoreRangeSet:
    if encoding.cores:
        return _core_range_set(tuple(encoding.cores))
    rows, columns = encoding.grid
    if encoding.memory_layout is TensorMemoryLayout.BLOCK_SHARDED or encoding.flags.get("exactGrid"):
        return rectangle(columns, rows)
    x, y = (board.dram_banks, 1) if encoding.memref.buffer is BufferType.DRAM else board.compute_grid
    if rows * columns > x * y:
        raise SpecError(f"{rows * columns} shards do not fit the {x * y} banks of {board.name}; pass another board")
    return num_cores_to_corerangeset(rows * columns, (x, y), row_wise=True)


@functools.lru_cache(maxsize=64)  # Many arguments share a layout, and a set compares its ranges pair by pair.
def _core_range_set(ranges: tuple[Corners, ...]) -> CoreRangeSet:
    return CoreRangeSet([CoreRange(*corners) for corners in ranges])


@dataclass(frozen=True)
class _Function:
    name: str
    public: bool
    arguments_at: int


@named
def argument_types(module_text: str, function: str | None = None, *, board: str = "n150") -> list[TensorType]:
    """Return the tensor arguments of `function`, in order, each with its `name` and its `index` among all arguments.

    By default the function is the module's only public one, or else the one called `main` or `forward`.

    A function with `_const_eval_` in its name counts as private. An argument's name is its `ttir.name`, or else its SSA
    name. Scalars and dialect types such as `!ttnn.device` are passed over. Only the aliases that the arguments use are
    parsed. MLIR's generic form and bytecode are not read.
    """
    scanner = Scanner(module_text, "module_text")
    chip = board_named(board)
    functions = [_header(scanner, at) for at in scanner.functions]
    scanner.at = _choose(functions, function).arguments_at
    scanner.need("(")
    arguments: list[TensorType | None] = []
    while not scanner.take(")"):
        if arguments and not scanner.take(","):
            scanner.expected("',' or ')'")
        arguments.append(_argument(scanner, len(arguments), chip))
    return [argument for argument in arguments if argument]


def _header(scanner: Scanner, at: int) -> _Function:
    scanner.at = at
    visibility = scanner.take_word("public", "private", "nested") or "public"
    symbol = scanner.match(_SYMBOL) or scanner.expected("a function's name, such as @main")
    name = _unquoted(symbol[1])
    # Older compilers leave public the helpers that they split off to fold constants.
    return _Function(name, visibility == "public" and "_const_eval_" not in name, scanner.at)


def _unquoted(text: str) -> str:
    """MLIR prints a quote, and each byte beyond ASCII, as a backslash and two hex digits."""
    escaped = text.removeprefix('"').removesuffix('"').encode(errors="replace")
    plain = _ESCAPE.sub(lambda found: _ESCAPED.get(found[1]) or bytes([int(found[1], 16)]), escaped)
    return plain.decode(errors="backslashreplace")


def _choose(functions: list[_Function], name: str | None) -> _Function:
    if not functions:
        raise FormatError("the text has no func.func; pass a module's text, in MLIR's usual printed form")
    if name is None:
        chosen = [function for function in functions if function.public] or functions
        if len(chosen) > 1:
            chosen = [function for function in chosen if function.name in _ENTRY_NAMES]
    else:
        name = expect(name, str, "function").removeprefix("@")
        chosen = [function for function in functions if function.name == name]
    if len(chosen) != 1:
        problem = "no function stands out as the entry" if name is None else f"{len(chosen)} functions are {show(name)}"
        raise SpecError(f"{problem}; pass function= with one of {show([each.name for each in functions])}")
    return chosen[0]


def _argument(scanner: Scanner, index: int, board: Board) -> TensorType | None:
    value = scanner.match(_VALUE)  # A declaration's arguments have no names.
    if value:
        scanner.need(":")
    declared = None if scanner.match(_NOT_A_TENSOR) else _read_type(scanner, board)
    if declared is None and scanner.sees("<"):
        scanner.skip_group()
    name = _given_name(scanner) if scanner.sees("{") else None
    if scanner.take_word("loc"):
        scanner.skip_group()
    if declared is None:
        return None
    if value and not name:
        name = value[0]
    return dataclasses.replace(declared, name=name or None, index=index)


def _given_name(scanner: Scanner) -> str | None:
    """Read an argument's attributes, and return the `ttir.name` among them."""
    name = None
    scanner.need("{")
    while True:
        if scanner.take_word("ttir.name") and scanner.take("="):
            text = scanner.match(_STRING)
            if text:
                name = _unquoted(text[0])
        scanner.skip_until(",", "}")
        if not scanner.take(","):
            scanner.need("}")
            return name
