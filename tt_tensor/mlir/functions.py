"""The arguments of a function in a module."""

import dataclasses
import re
from dataclasses import dataclass

from tt_tensor.arguments import expect, named, show
from tt_tensor.device.boards import Board, board_named
from tt_tensor.errors import FormatError, SpecError
from tt_tensor.mlir.parsing import TensorType, read_type
from tt_tensor.mlir.scanner import STRING, Scanner

_ENTRY_NAMES = ("main", "forward")
_SYMBOL = re.compile(rf"@({STRING}|[\w$.-]+)")
_VALUE = re.compile(r"%[\w$.-]+")
_STRING = re.compile(STRING)
_ESCAPE = re.compile(rb'\\([0-9A-Fa-f]{2}|["\\nt])')
_ESCAPED = {b'"': b'"', b"\\": b"\\", b"n": b"\n", b"t": b"\t"}
_NOT_A_TENSOR = re.compile(r"(?:[su]?i|b?f)[0-9]+|index|![\w$]+\.[\w$.]+")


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
    scanner, chip = Scanner(module_text, "module_text"), board_named(board)
    scanner.at = _choose([_header(scanner, at) for at in scanner.functions], function).arguments_at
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
        chosen = [function for function in chosen if function.name in _ENTRY_NAMES or len(chosen) == 1]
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
    declared = None if scanner.match(_NOT_A_TENSOR) else read_type(scanner, board)
    if declared is None and scanner.sees("<"):
        scanner.skip_group()
    name = _given_name(scanner) if scanner.sees("{") else None
    if scanner.take_word("loc"):
        scanner.skip_group()
    return declared and dataclasses.replace(declared, name=name or (value[0] if value else None), index=index)


def _given_name(scanner: Scanner) -> str | None:
    """Read an argument's attributes, and return the `ttir.name` among them."""
    name = None
    scanner.need("{")
    while True:
        if scanner.take_word("ttir.name") and scanner.take("=") and (text := scanner.match(_STRING)):
            name = _unquoted(text[0])
        scanner.skip_until(",", "}")
        if not scanner.take(","):
            scanner.need("}")
            return name
