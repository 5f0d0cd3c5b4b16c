"""Cores of a chip, rectangles of them, and sets of rectangles."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

from tt_tensor.arguments import as_flag, as_int, as_items, as_pair, expect, named, show
from tt_tensor.errors import SpecError
from tt_tensor.spec.json_form import JsonValue
from tt_tensor.spec.value import KeywordValue, Value

_LIMIT = 2**31  # A file stores a coordinate as an int32.
MAX_RANGES = 512  # Several times the cores of any chip, and few enough to compare pair by pair.


class CoreCoord(JsonValue):
    """The core in column `x` and row `y`, or the size of a grid."""

    x: int
    y: int

    @named
    def __init__(self, x: int | Sequence[int], y: int | None = None) -> None:
        x, y = as_pair(x if y is None else (x, y), "(x, y)", 0, _LIMIT)
        self._freeze(x=x, y=y)

    def __eq__(self, other: object) -> bool:
        return self._key == other if isinstance(other, tuple) else super().__eq__(other)

    __hash__ = Value.__hash__

    def _plain(self) -> object:
        return {"x": self.x, "y": self.y}

    @classmethod
    def _from_plain(cls, plain: Any) -> CoreCoord:
        return cls(plain["x"], plain["y"])


def as_core(value: object, name: str) -> CoreCoord:
    return CoreCoord(value) if isinstance(value, tuple | list) else expect(value, CoreCoord, name)


class CoreGrid(KeywordValue):
    """A grid of `x` columns and `y` rows that starts at core (0, 0)."""

    x: int
    y: int

    @named
    def __init__(self, *, x: int, y: int) -> None:
        self._freeze(x=as_int(x, "x", 0, _LIMIT), y=as_int(y, "y", 0, _LIMIT))

    @property
    def num_cores(self) -> int:
        return self.x * self.y


class CoreRange(JsonValue):
    """The rectangle of cores from `start` to `end`, both included."""

    start: CoreCoord
    end: CoreCoord

    @named
    def __init__(self, start: CoreCoord | tuple[int, int], end: CoreCoord | tuple[int, int]) -> None:
        start, end = as_core(start, "start"), as_core(end, "end")
        if end.x < start.x or end.y < start.y:
            raise SpecError(f"the end {end} lies before the start {start}; give the top left core first")
        self._freeze(start=start, end=end)

    def grid_size(self) -> CoreCoord:
        return CoreCoord(self.end.x - self.start.x + 1, self.end.y - self.start.y + 1)

    @named
    def contains(self, other: CoreCoord | CoreRange | CoreRangeSet) -> bool:
        return all(self._shared(part) == part._count() for part in _rectangles(other))

    def _count(self) -> int:
        return self._shared(self)

    def _shared(self, other: CoreRange) -> int:
        """Return how many cores are in both rectangles."""
        width = min(self.end.x, other.end.x) - max(self.start.x, other.start.x) + 1
        height = min(self.end.y, other.end.y) - max(self.start.y, other.start.y) + 1
        return max(width, 0) * max(height, 0)

    def _without(self, hole: CoreRange) -> list[CoreRange]:
        """Return what lies left of `hole`, right of it, above it and below it."""
        if not self._shared(hole):
            return [self]
        (x0, y0), (x1, y1) = self.start._key, self.end._key
        left, right = max(x0, hole.start.x), min(x1, hole.end.x)
        sides = [
            (x0, y0, left - 1, y1),
            (right + 1, y0, x1, y1),
            (left, y0, right, hole.start.y - 1),
            (left, hole.end.y + 1, right, y1),
        ]
        return _nonempty(sides)

    def _cores(self, row_wise: bool) -> Iterator[CoreCoord]:
        xs, ys = range(self.start.x, self.end.x + 1), range(self.start.y, self.end.y + 1)
        if row_wise:
            return (CoreCoord(x, y) for y in ys for x in xs)
        return (CoreCoord(x, y) for x in xs for y in ys)

    def __repr__(self) -> str:
        return f"CoreRange({self.start._key}, {self.end._key})"

    def _plain(self) -> object:
        return {"start": self.start, "end": self.end}

    @classmethod
    def _from_plain(cls, plain: Any) -> CoreRange:
        return cls(CoreCoord._from_plain(plain["start"]), CoreCoord._from_plain(plain["end"]))


class CoreRangeSet(JsonValue):
    """Rectangles of cores that do not overlap. Shards are dealt out in their order; a Python set is sorted first."""

    _ranges: tuple[CoreRange, ...]

    @named
    def __init__(self, core_ranges: Iterable[CoreRange]) -> None:
        unordered = isinstance(core_ranges, Set)
        ranges = list(core_ranges if unordered else as_items(core_ranges, "core_ranges"))
        if len(ranges) > MAX_RANGES:
            raise SpecError(f"got {len(ranges)} rectangles, and the limit is {MAX_RANGES}; join some")
        for index, part in enumerate(ranges):
            expect(part, CoreRange, "each entry of core_ranges")
            for earlier in ranges[:index]:
                if part._shared(earlier):
                    raise SpecError(f"{earlier} and {part} overlap; name each core once")
        if unordered:
            ranges.sort(key=lambda part: part.start._key)
        self._freeze(_ranges=tuple(ranges))

    def ranges(self) -> list[CoreRange]:
        return list(self._ranges)

    def size(self) -> int:
        """Return the number of rectangles."""
        return len(self._ranges)

    def empty(self) -> bool:
        return not self._ranges

    def num_cores(self) -> int:
        return sum(part._count() for part in self._ranges)

    @named
    def bounding_box(self) -> CoreRange:
        if self.empty():
            raise SpecError("the set has no cores; give it at least one CoreRange")
        starts, ends = [part.start for part in self._ranges], [part.end for part in self._ranges]
        return CoreRange(
            (min(core.x for core in starts), min(core.y for core in starts)),
            (max(core.x for core in ends), max(core.y for core in ends)),
        )

    @named
    def contains(self, other: CoreCoord | CoreRange | CoreRangeSet) -> bool:
        parts = _rectangles(other)
        return all(sum(own._shared(part) for own in self._ranges) == part._count() for part in parts)

    @named
    def merge(self, other: CoreRangeSet) -> CoreRangeSet:
        """Return the cores of both sets, in rectangles that are as wide as they can be."""
        return _joined([*self._ranges, *_rectangles(other)])

    @named
    def subtract(self, other: CoreRangeSet) -> CoreRangeSet:
        """Return the cores that are not in `other`."""
        left = _joined(self._ranges).ranges()
        for hole in _joined(_rectangles(other))._ranges:
            left = [piece for part in left for piece in part._without(hole)]
        return CoreRangeSet(left)

    def __repr__(self) -> str:
        return f"CoreRangeSet({self.ranges()})"

    def _plain(self) -> object:
        return self.ranges()

    @classmethod
    def _from_plain(cls, plain: Any) -> CoreRangeSet:
        return cls([CoreRange._from_plain(part) for part in as_items(plain, "a grid")])


def _nonempty(corners: Iterable[tuple[int, int, int, int]]) -> list[CoreRange]:
    return [CoreRange((x0, y0), (x1, y1)) for x0, y0, x1, y1 in corners if x0 <= x1 and y0 <= y1]


def _joined(parts: Sequence[CoreRange]) -> CoreRangeSet:
    """Sweep down the rows, and let each run of cores grow for as long as the next row repeats it."""
    growing: dict[tuple[int, int], int] = {}
    done = set()
    for y in sorted({edge for part in parts for edge in (part.start.y, part.end.y + 1)}):
        runs: list[tuple[int, int]] = []
        for first, last in sorted((part.start.x, part.end.x) for part in parts if part.start.y <= y <= part.end.y):
            if runs and first <= runs[-1][1] + 1:
                runs[-1] = runs[-1][0], max(last, runs[-1][1])
            else:
                runs.append((first, last))
        done |= {CoreRange((run[0], top), (run[1], y - 1)) for run, top in growing.items() if run not in runs}
        growing = {run: growing.get(run, y) for run in runs}
    return CoreRangeSet(done)


def _rectangles(value: object) -> Sequence[CoreRange]:
    if isinstance(value, CoreRangeSet):
        return value._ranges
    if isinstance(value, CoreRange):
        return [value]
    if isinstance(value, CoreCoord | tuple):
        return [CoreRange(value, value)]
    raise SpecError(f"expected a CoreCoord, CoreRange or CoreRangeSet, got {show(value)}")


def as_grid(value: object) -> CoreRangeSet:
    """Return the cores of a `CoreRangeSet`, a `CoreRange` or a `CoreGrid`; there must be some."""
    if isinstance(value, CoreGrid):
        value = rectangle(value.x, value.y) if value.num_cores else CoreRangeSet([])
    grid = CoreRangeSet([value]) if isinstance(value, CoreRange) else expect(value, CoreRangeSet, "grid")
    if grid.empty():
        raise SpecError("the grid has no cores; give it at least one")
    return grid


def rectangle(width: int, height: int) -> CoreRangeSet:
    return CoreRangeSet([CoreRange((0, 0), (width - 1, height - 1))])


@named
def corerange_to_cores(
    core_range_set: CoreRangeSet, max_cores: int | None = None, row_wise: bool = False
) -> list[CoreCoord]:
    """List the cores of each rectangle in turn, column by column unless `row_wise`."""
    ranges = expect(core_range_set, CoreRangeSet, "the set")._ranges
    row_wise = as_flag(row_wise, "row_wise")
    cores = (core for part in ranges for core in part._cores(row_wise))
    return list(itertools.islice(cores, None if max_cores is None else as_int(max_cores, "max_cores")))
