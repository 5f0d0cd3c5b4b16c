"""The four groups of a layer's projections, each with one dtype in `tt_transformers`, and which get four bits."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tt_tensor.api import from_torch, to_torch
from tt_tensor.codec import Rounding
from tt_tensor.spec import bfloat4_b, bfloat8_b


class Group(NamedTuple):
    """Projections that read the same input."""

    name: str  # as in precision.json
    projections: tuple[str, ...]

    @property
    def keys(self) -> list[str]:
        """The keys of the projections' weights within a `Layer`."""
        return [f"{name}.weight" for name in self.projections]


QKV = Group("WQKV", ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"))
OUTPUT = Group("WO", ("self_attn.o_proj",))
GATE_UP = Group("FF1_FF3", ("gate_proj", "up_proj"))
DOWN = Group("FF2", ("down_proj",))
GROUPS = (QKV, OUTPUT, GATE_UP, DOWN)

SHARING = 16  # outputs that share an exponent
LEAST_BITS, _MOST_BITS = 4.5, 8.5  # for a weight, with its share of that exponent's byte

# For each layer, the bits of each group by its name: 4 or 8.
Precision = list[dict[str, int]]
# For each layer, how many weights each group has, in the order of GROUPS.
Sizes = Sequence[Sequence[int]]

_DTYPES = {4: bfloat4_b, 8: bfloat8_b}


def packed(weight: Tensor, bits: int, rounding: Rounding = "ttnn") -> Tensor:
    """Pack `weight`, [output, input], as `tt_transformers` does, and unpack it again."""
    stored = from_torch(weight.to("cpu", torch.bfloat16).T, _DTYPES[bits], mesh_mapper=None, rounding=rounding)
    values: Tensor = to_torch(stored, mesh_composer=None)
    return values.T.to(weight.device)


def performance(has_experts: bool) -> dict[str, int]:
    """A layer's bits. tt-metal gives four to gate and up, and in gpt-oss to all of the experts."""
    small = (GATE_UP, DOWN) if has_experts else (GATE_UP,)
    return {group.name: 4 if group in small else 8 for group in GROUPS}


def within_budget(bits: float, sizes: Sizes, costs: Sequence[Sequence[float]]) -> Precision:
    """`costs[layer][group]` is what four bits would lose there."""
    needed = math.ceil((_MOST_BITS - bits) / 4 * sum(map(sum, sizes)) - 1e-6)
    flat = [cost if math.isfinite(cost) else 1e30 for layer in costs for cost in layer]
    chosen = _cheapest_cover(needed, [size for layer in sizes for size in layer], flat)
    return [
        {group.name: 4 if layer * len(GROUPS) + at in chosen else 8 for at, group in enumerate(GROUPS)}
        for layer in range(len(costs))
    ]


def mean_bits(precision: Precision, sizes: Sizes) -> float:
    stored = 0
    for bits, layer in zip(precision, sizes, strict=True):
        stored += sum(bits[group.name] * size for group, size in zip(GROUPS, layer, strict=True))
    return stored / sum(map(sum, sizes)) + 0.5


def _cheapest_cover(needed: int, sizes: list[int], costs: list[float]) -> set[int]:
    """Choose cheap items whose sizes add up to at least `needed`.

    Items are taken in the order of their cost for a weight. One that would complete the sum is not taken, but noted
    as a possible last item. The cheapest of those endings wins.
    """
    if needed <= 0:
        return set()
    taken: list[int] = []
    covers = []
    for item in sorted(range(len(sizes)), key=lambda item: costs[item] / sizes[item]):
        if sizes[item] >= needed:
            covers.append([*taken, item])
        else:
            taken.append(item)
            needed -= sizes[item]
    return set(min(covers, key=lambda cover: sum(costs[item] for item in cover)))
