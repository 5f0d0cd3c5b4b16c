"""What the rules of a TOML recipe do to a checkpoint."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tt_tensor.arguments import naming, show, suggest
from tt_tensor.checkpoint.output import Output, RuledOutput, even_split, shard_spec
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.target import Target
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.codec import Rounding
from tt_tensor.distributed import ShardTensor2dMesh, ShardTensorToMesh, TensorToMesh
from tt_tensor.errors import SpecError
from tt_tensor.spec import DataType, Layout, MemoryConfig, default_spec
from tt_tensor.spec.value import round_up

DRAM_WIDTH_SHARDED = "dram_width_sharded"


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


def follow(rules: Sequence[Rule], source: Checkpoint, target: Target) -> Iterator[Output]:
    """Give each key to the first rule that matches it. A key that none matches is converted as with no recipe."""
    # A tied weight is not listed, and is converted only for a rule that spells it out.
    keys = dict.fromkeys([*source, *(rule.match for rule in rules if rule.match in source)])
    # Only patterns are tried in turn, since a recipe may spell out each of many thousands of keys.
    spelled, patterns = {rule.match: rule for rule in reversed(rules)}, [rule for rule in rules if "*" in rule.match]

    def owner_of(key: str) -> Rule | None:
        first = next((rule for rule in patterns if captures(rule.match, key) is not None), None)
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
        yield RuledOutput(**vars(output), excerpt=json.dumps({"key": key, "rule": owner and owner.table}))


def captures(pattern: str, key: str) -> list[str] | None:
    """What each `*` of `pattern` stands for in `key`, the earlier ones being as short as they can."""
    if "*" not in pattern:
        return [] if key == pattern else None
    first, *middle, last = pattern.split("*")
    start, end, found = len(first), len(key) - len(last), []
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
    for key, owner in owners.items():
        if captures(rule.match, key) is not None:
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

    name = key if rule.rename is None else _filled(rule.rename, captures(rule.match, key) or [])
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
    return weight.pad_to(list(map(round_up, weight.shape, (1,) * (weight.ndim - len(multiples)) + multiples)))


def _mapper(rule: Rule, target: Target) -> TensorToMesh | None:
    if isinstance(rule.shard, tuple):
        return ShardTensor2dMesh(target.mesh, target.mesh, rule.shard)
    return None if rule.shard is None else ShardTensorToMesh(target.mesh, rule.shard)


def _filled(template: str, values: list[str]) -> str:
    first, *rest = template.split("*")
    return first + "".join(value + text for value, text in zip(values, rest, strict=False))
