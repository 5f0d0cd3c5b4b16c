"""Reading the rules of a TOML recipe. Every value is checked here, before any checkpoint is."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tt_tensor.arguments import naming, show, suggest
from tt_tensor.checkpoint.documents import is_whole, syntax_error
from tt_tensor.checkpoint.recipes.rules import DRAM_WIDTH_SHARDED, Rule
from tt_tensor.checkpoint.target import dtype_named
from tt_tensor.codec import ROUNDINGS
from tt_tensor.errors import FormatError
from tt_tensor.spec import BufferType, Layout, MemoryConfig, ShardOrientation, ShardSpec, TensorMemoryLayout
from tt_tensor.spec.cores import rectangle

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

T = TypeVar("T")

_MOST_DOTS = 100  # the parser takes time and memory quadratic in the length of a dotted key
_BUFFERS = {"dram": BufferType.DRAM, "l1": BufferType.L1}
_LAYOUTS = {"tile": Layout.TILE, "row_major": Layout.ROW_MAJOR}
_ORIENTATIONS = {"row_major": ShardOrientation.ROW_MAJOR, "col_major": ShardOrientation.COL_MAJOR}
_STRATEGIES = {name: TensorMemoryLayout[f"{name.upper()}_SHARDED"] for name in ("height", "width", "block")}


def parse_rules(text: str) -> list[Rule]:
    document = _parse_toml(text)
    for name in document.keys() - {"rule"}:
        raise FormatError(f"{show(name)} stands outside any rule; start each rule with a line [[rule]]")
    tables = document.get("rule")
    if not isinstance(tables, list) or not tables or not all(isinstance(table, dict) for table in tables):
        raise FormatError("it has no rules; start each with a line [[rule]], in double brackets")
    return [_parse_rule(number, table) for number, table in enumerate(tables, 1)]


def parse_excerpts(text: str) -> dict[str, Rule | None]:
    """Read what trailers hold of a long recipe: on each line a key, and the rule that took it."""
    try:
        tables = {line["key"]: line["rule"] for line in map(json.loads, text.split("\n"))}
    except (ValueError, TypeError, KeyError, RecursionError):
        raise FormatError("they are not keys and rules in JSON") from None
    return {key: _parse_rule(1, table) if isinstance(table, dict) else None for key, table in tables.items()}


def _parse_toml(text: str) -> dict[str, Any]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > _MOST_DOTS and len(re.findall(r"\.+", line)) > _MOST_DOTS:
            raise FormatError(f"line {number} has over {_MOST_DOTS} dots; break it up")
    try:
        document: dict[str, Any] = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise syntax_error("TOML", text, error) from None
    return document


def _parse_rule(number: int, table: dict[str, Any]) -> Rule:
    with naming(f"rule {number}" + (f" ({show(table['match'])})" if "match" in table else "")):
        fields = _fields(table, _RULE_FIELDS, required=["match"])
        rule = Rule(number, **fields, table=table)
        if rule.skip and (others := fields.keys() - {"match", "optional", "skip"}):
            raise FormatError(f"it skips its keys, so {', '.join(sorted(others))} would do nothing; remove one of them")
        if rule.rename and rule.rename.count("*") > rule.match.count("*"):
            raise FormatError(f"rename = {show(rule.rename)} has more * than match, which fills them in order")
        if rule.layout and (rule.op or rule.operand):
            raise FormatError("op and operand choose the layout; give either them or layout")
        if rule.head_size and rule.shard is None:
            raise FormatError("head_size guards a split, but there is no shard; add one")
        return rule


def _fields(table: dict[str, Any], readers: Mapping[str, Callable[[Any], Any]], required: list[str]) -> dict[str, Any]:
    fields = {}
    for name, value in table.items():
        if name not in readers:
            raise FormatError(f"there is no setting {show(name)}{suggest(name, readers)}")
        with naming(name):
            fields[name] = readers[name](value)
    for name in required:
        if name not in fields:
            raise FormatError(f"it needs a {name}")
    return fields


def _wrong(value: object, wanted: str) -> FormatError:
    return FormatError(f"got {show(value)}; write {wanted}")


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _wrong(value, "a text in quotes")
    if value != value.strip():
        raise _wrong(value, "it with no space at either end")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong(value, "true or false, with no quotes")
    return value


def _size(value: Any) -> int:
    if not is_whole(value, 1) or value >= 1 << 32:
        raise _wrong(value, "a positive whole number below 2**32, with no quotes")
    return int(value)


def _sizes(value: object) -> tuple[int, ...]:
    return tuple(map(_size, value if isinstance(value, list) else [value]))


def _pair(value: object) -> tuple[int, ...]:
    if not isinstance(value, list) or len(value) != 2:
        raise _wrong(value, "two numbers, such as [32, 64]")
    return _sizes(value)


def _dim(value: Any) -> int:
    if not is_whole(value, -32) or value >= 32:
        raise _wrong(value, "the number of a dimension, such as 0 or -1, with no quotes")
    return int(value)


def _choice(choices: Mapping[str, T]) -> Callable[[object], T]:
    def choose(value: object) -> T:
        if isinstance(value, str) and value.strip().lower() in choices:
            return choices[value.strip().lower()]
        raise FormatError(f"{show(value)} is not known{suggest(value, choices)}")

    return choose


def _transpose(value: object) -> bool | tuple[int, ...]:
    return tuple(map(_dim, value)) if isinstance(value, list) else _flag(value)


def _shard(value: object) -> object:
    def axis(entry: object) -> int | None:
        return None if isinstance(entry, str) and entry.strip().lower() == "replicate" else _dim(entry)

    if isinstance(value, list) and len(value) != 2:
        raise _wrong(value, 'a dimension, or one for the rows and one for the columns of the mesh: ["replicate", -1]')
    return tuple(map(axis, value)) if isinstance(value, list) else axis(value)


def _memory_config(value: object) -> MemoryConfig | str:
    if not isinstance(value, dict):
        named: dict[str, MemoryConfig | str] = {DRAM_WIDTH_SHARDED: DRAM_WIDTH_SHARDED}
        named |= {name: MemoryConfig(TensorMemoryLayout.INTERLEAVED, buffer) for name, buffer in _BUFFERS.items()}
        return _choice(named)(value)
    fields = _fields(value, _SHARDED_FIELDS, required=["buffer", "strategy", "grid", "shard_shape"])
    orientation = fields.get("orientation", ShardOrientation.ROW_MAJOR)
    shard = ShardSpec(rectangle(*fields["grid"]), fields["shard_shape"], orientation)
    return MemoryConfig(fields["strategy"], fields["buffer"], shard)


_SHARDED_FIELDS: dict[str, Callable[[Any], Any]] = {
    "buffer": _choice(_BUFFERS),
    "strategy": _choice(_STRATEGIES),
    "grid": _pair,
    "shard_shape": _pair,
    "orientation": _choice(_ORIENTATIONS),
}
_RULE_FIELDS: dict[str, Callable[[Any], Any]] = {
    "match": _text,
    "optional": _flag,
    "skip": _flag,
    "rename": _text,
    "transpose": _transpose,
    "pad": _sizes,
    "dtype": dtype_named,
    "rounding": _choice({name: name for name in ROUNDINGS}),
    "layout": _choice(_LAYOUTS),
    "op": _text,
    "operand": _text,
    "shard": _shard,
    "head_size": _size,
    "memory_config": _memory_config,
}
