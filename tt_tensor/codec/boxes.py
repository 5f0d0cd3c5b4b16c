"""Boxes of indices, a range for each dimension, and the ways to cut them up."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

Box = tuple[range, ...]


def box_of(shape: Iterable[int]) -> Box:
    return tuple(map(range, shape))


def sizes(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def volume(box: Box) -> int:
    return math.prod(map(len, box))


def slices(box: Box) -> tuple[slice, ...]:
    """Return the NumPy index of `box`. A range that counts down to 0 stops at -1, which a slice reads otherwise."""
    return tuple(slice(s.start, s.stop if s.stop >= 0 else None, s.step) if s else slice(0) for s in box)


def widened(box: Box, rank: int) -> Box:
    """Put dimensions of size 1 in front until there are `rank`."""
    return (range(1),) * (rank - len(box)) + box


def replaced(box: Box, dim: int, span: range) -> Box:
    return (*box[:dim], span, *box[dim + 1 :])


def shifted(box: Box, dim: int, by: int) -> Box:
    return replaced(box, dim, range(box[dim].start + by, box[dim].stop + by))


def overlap(first: Box, second: Box) -> Box:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def within(part: Box, whole: Box) -> Box:
    """Return `part` counted from the corner of `whole`."""
    return tuple(range(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole, strict=True))


def beyond(corner: Box, whole: Box) -> list[Box]:
    """Cut up the rest of `whole`, given a box that starts where it does. Some parts may be empty."""
    return [(*corner[:dim], whole[dim][len(span) :], *whole[dim + 1 :]) for dim, span in enumerate(corner)]


def pick(box: Box, positions: Box) -> Box:
    """Return the indices that `box` has at `positions`."""
    return tuple(span[at] for span, at in zip(box, slices(positions), strict=True))


def bands(box: Box, grain: Sequence[int], most: int) -> Iterator[Box]:
    """Cut `box` at multiples of `grain` into pieces of up to `most` indices, or else of one grain."""
    if not all(box):
        return iter(())
    room = max(1, most // math.prod(map(min, grain, sizes(box))))
    cuts = []
    for span, unit in zip(reversed(box), reversed(grain), strict=True):
        count = min(room, -(-len(span) // unit))
        room //= count
        cuts.append([span[at : at + count * unit] for at in range(0, len(span), count * unit)])
    return itertools.product(*reversed(cuts))


def flat_run(shape: Sequence[int], start: int, stop: int) -> list[Box]:
    """Return the boxes that hold, in order, the values `start` to `stop` of the flattened `shape`."""
    if start >= stop:
        return []
    if not shape:
        return [()]
    inner = math.prod(shape[1:])
    first, last = -(-start // inner), stop // inner

    def part_of(row: int, start: int, stop: int) -> list[Box]:
        return [(range(row, row + 1), *box) for box in flat_run(shape[1:], start - row * inner, stop - row * inner)]

    if first > last:
        return part_of(last, start, stop)
    whole_rows = [(range(first, last), *box_of(shape[1:]))] if first < last else []
    return part_of(first - 1, start, first * inner) + whole_rows + part_of(last, last * inner, stop)
