"""Which groups get four bits."""

import math
from collections.abc import Sequence

from tt_tensor.quantize.groups import GATE_UP, GROUPS, Precision

# A group of sixteen shares a byte of exponent.
LEAST_BITS, MOST_BITS = 4.5, 8.5


def performance(depth: int) -> Precision:
    return [{group.name: 4 if group is GATE_UP else 8 for group in GROUPS} for _ in range(depth)]


def within_budget(bits: float, sizes: Sequence[int], costs: Sequence[Sequence[float]]) -> Precision:
    """`sizes` counts the weights of each group, and `costs[layer][group]` is what four bits would lose there."""
    needed = math.ceil((MOST_BITS - bits) / 4 * sum(sizes) * len(costs) - 1e-6)
    flat = [cost if math.isfinite(cost) else 1e30 for layer in costs for cost in layer]
    chosen = _cheapest_cover(needed, list(sizes) * len(costs), flat)
    return [
        {group.name: 4 if layer * len(GROUPS) + at in chosen else 8 for at, group in enumerate(GROUPS)}
        for layer in range(len(costs))
    ]


def mean_bits(precision: Precision, sizes: Sequence[int]) -> float:
    stored = sum(layer[group.name] * size for layer in precision for group, size in zip(GROUPS, sizes, strict=True))
    return stored / (sum(sizes) * len(precision)) + 0.5


def _cheapest_cover(needed: int, sizes: list[int], costs: list[float]) -> set[int]:
    """Take items by their cost for a weight. Each that would reach `needed` is tried as the last, and passed over."""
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
