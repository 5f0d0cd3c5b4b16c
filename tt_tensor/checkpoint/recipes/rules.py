"""TOML recipes: reading their rules, and what the rules do to a checkpoint."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tt_tensor.arguments import naming, show, suggest
from tt_tensor.checkpoint.target import Output, RuledOutput, Target, dtype_named, even_split, shard_spec
from tt_tensor.codec import ROUNDINGS, Rounding
from tt_tensor.distributed import ShardTensor2dMesh, ShardTensorToMesh, TensorToMesh
from tt_tensor.errors import FormatError, SpecError
from tt_tensor.spec import (
    BufferType,
    DataType,
    Layout,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    default_spec,
)
from tt_tensor.spec.cores import rectangle
from tt_tensor.spec.value import round_up
from tt_tensor.weights.checkpoint import Checkpoint
from tt_tensor.weights.documents import is_whole, syntax_error
from tt_tensor.weights.weight import Weight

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
_DRAM_WIDTH_SHARDED = "dram_width_sharded"


@dataclass(frozen=True)
class Rule:
    number: int
    match: str
    optional: bool = False
    skip: bool = False
    rename: str | None = None
    transpose: bool | tuple[int, ...] = False
    pad: tuple[int, ...] = ()
    dtype: DataType | None = None
    rounding: Rounding | None = None
    layout: Layout | None = None
    op: str | None = None
    operand: str | None = None
    shard: int | tuple[int | None, int | None] | None = None
    head_size: int | None = None
    memory_config: MemoryConfig | str | None = None
    table: dict[str, Any] = field(default_factory=dict, compare=False)  # as it was written

    def __str__(self) -> str:
        return f"rule {self.number} ({show(self.match)})"


def parse_rules(text: str) -> list[Rule]:
    document = _parse_toml(text)
    if strays := [name for name in document if name != "rule"]:
        raise FormatError(f"{show(strays[0])} stands outside any rule; start each rule with a line [[rule]]")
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
    label = f"rule {number} ({show(table['match'])})" if "match" in table else f"rule {number}"
    with naming(label):
        fields = _fields(table, _RULE_FIELDS, required=["match"])
        rule = Rule(number, **fields, table=table)
        others = fields.keys() - {"match", "optional", "skip"}
        if rule.skip and others:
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
        named: dict[str, MemoryConfig | str] = {_DRAM_WIDTH_SHARDED: _DRAM_WIDTH_SHARDED}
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


def follow(rules: Sequence[Rule], source: Checkpoint, target: Target) -> Iterator[Output]:
    """Give each key to the first rule that matches it. A key that none matches is converted as with no recipe."""
    # A tied weight is not listed, and is converted only for a rule that spells it out.
    keys = dict.fromkeys([*source, *(rule.match for rule in rules if rule.match in source)])
    # Only patterns are tried in turn, since a recipe may spell out each of many thousands of keys.
    spelled = {rule.match: rule for rule in reversed(rules)}
    patterns = [rule for rule in rules if "*" in rule.match]

    def owner_of(key: str) -> Rule | None:
        first = next((rule for rule in patterns if _captures(rule.match, key) is not None), None)
        return min(filter(None, (first, spelled.get(key))), key=lambda rule: rule.number, default=None)

    owners = {key: owner_of(key) for key in keys}
    busy = {rule.number for rule in owners.values() if rule}
    for rule in rules:
        if rule.number not in busy and not rule.optional:
            raise _idle(rule, owners)
    yield from follow_owners(owners, source, target)


def follow_owners(owners: Mapping[str, Rule | None], source: Checkpoint, target: Target) -> Iterator[Output]:
    """Convert each key that the source has by its rule."""
    for key, owner in owners.items():
        if key not in source or (owner and owner.skip):
            continue
        if owner is None:
            output = Output(key, source[key])
        else:
            with naming(f"{owner}: {key}"):
                output = _output(owner, key, source[key], target)
        excerpt = json.dumps({"key": key, "rule": owner.table if owner else None})
        yield RuledOutput(**vars(output), excerpt=excerpt)


def _captures(pattern: str, key: str) -> list[str] | None:
    """What each `*` of `pattern` stands for in `key`, the earlier ones being as short as they can."""
    if "*" not in pattern:
        return [] if key == pattern else None
    first, *middle, last = pattern.split("*")
    start, end = len(first), len(key) - len(last)
    found = []
    if start > end or not key.startswith(first) or not key.endswith(last):
        return None
    for text in middle:
        at = key.find(text, start, end)
        if at < 0:
            return None
        found.append(key[start:at])
        start = at + len(text)
    return [*found, key[start:end]]


def _idle(rule: Rule, owners: dict[str, Rule | None]) -> SpecError:
    """Say why a rule took no key."""
    for key, owner in owners.items():
        if _captures(rule.match, key) is not None:
            return SpecError(f"{rule} never applies: {owner} comes first and takes {show(key)}; move it up")
    return SpecError(f"{rule} matches no key, and is not `optional = true`{suggest(rule.match, owners)}")


def _output(rule: Rule, key: str, weight: Weight, target: Target) -> Output:
    weight = _padded(_transposed(weight, rule.transpose), rule.pad)
    mapper = _mapper(rule, target)
    shard = even_split(mapper, weight.shape).grid.shard_shape(weight.shape) if mapper else weight.shape
    for whole, part in zip(weight.shape, shard, strict=True):
        if rule.head_size and part != whole and part % rule.head_size:
            raise SpecError(
                f"{whole // part} devices would each get {part} of {whole} values, which splits heads of "
                f"{rule.head_size}; use a number of devices that divides the number of heads"
            )

    layout = rule.layout
    if rule.op or rule.operand:
        dtype = rule.dtype or DataType.BFLOAT16
        layout = default_spec(shard, dtype, op=rule.op, operand=rule.operand).layout
    memory_config = rule.memory_config
    if isinstance(memory_config, str):
        *outer, height, width = (1, 1, *shard)
        rows = height if layout is Layout.ROW_MAJOR else round_up(height, 32)
        memory_config = target.dram_width_sharded(math.prod(outer) * rows, width)

    name = key if rule.rename is None else _filled(rule.rename, _captures(rule.match, key) or [])
    output = Output(
        name, weight, rule.dtype, layout=layout, mesh_mapper=mapper, memory_config=memory_config, rounding=rule.rounding
    )
    shard_spec(output, shard, target)  # so that a refusal names the rule
    return output


def _transposed(weight: Weight, order: bool | tuple[int, ...]) -> Weight:
    if order is True:
        if weight.ndim < 2:
            raise SpecError(f"its shape {list(weight.shape)} has no two dimensions to transpose; narrow the pattern")
        return weight.transpose(*range(weight.ndim - 2), -1, -2)
    return weight.transpose(order) if order else weight


def _padded(weight: Weight, multiples: tuple[int, ...]) -> Weight:
    if len(multiples) > weight.ndim:
        raise SpecError(f"pad = {show(list(multiples))} has more entries than its shape {list(weight.shape)}")
    multiples = (1,) * (weight.ndim - len(multiples)) + multiples
    return weight.pad_to(list(map(round_up, weight.shape, multiples)))


def _mapper(rule: Rule, target: Target) -> TensorToMesh | None:
    if isinstance(rule.shard, tuple):
        return ShardTensor2dMesh(target.mesh, target.mesh, rule.shard)
    return None if rule.shard is None else ShardTensorToMesh(target.mesh, rule.shard)


def _filled(template: str, values: list[str]) -> str:
    first, *rest = template.split("*")
    return first + "".join(value + text for value, text in zip(values, rest, strict=False))
