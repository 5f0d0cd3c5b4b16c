"""Cores of a chip, rectangles of them, and sets of rectangles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set

from tt_tensor.errors import SpecError
from tt_tensor.spec.value import Value, as_int, as_items, as_pair, expect, show

_LIMIT = 2**31  # A file stores a coordinate as an int32.


class CoreCoord(Value):
    """The core in column `x` and row `y`, or the size of a grid."""

    x: int
    y: int

    def __init__(self, x: int | Sequence[int], y: int | None = None) -> None:
        x, y = as_pair(x if y is None else (x, y), "CoreCoord", "(x, y)", 0, _LIMIT)
        self._freeze(x=x, y=y)


def as_core(value: object, call: str, name: str) -> CoreCoord:
    return CoreCoord(value) if isinstance(value, tuple | list) else expect(value, CoreCoord, call, name)


class CoreGrid(Value):
    """A grid of `x` columns and `y` rows that starts at core (0, 0)."""

    x: int
    y: int

    def __init__(self, *, x: int, y: int) -> None:
        self._freeze(x=as_int(x, "CoreGrid", "x", 0, _LIMIT), y=as_int(y, "CoreGrid", "y", 0, _LIMIT))

    @property
    def num_cores(self) -> int:
        return self.x * self.y

    def __reduce__(self) -> tuple[object, ...]:
        return _core_grid, self._key

    def __repr__(self) -> str:
        return f"CoreGrid(x={self.x}, y={self.y})"


def _core_grid(x: int, y: int) -> CoreGrid:
    return CoreGrid(x=x, y=y)


class CoreRange(Value):
    """The rectangle of cores from `start` to `end`, both included."""

    start: CoreCoord
    end: CoreCoord

    def __init__(self, start: CoreCoord | tuple[int, int], end: CoreCoord | tuple[int, int]) -> None:
        start, end = as_core(start, "CoreRange", "start"), as_core(end, "CoreRange", "end")
        if end.x < start.x or end.y < start.y:
            raise SpecError(f"CoreRange: the end {end} lies before the start {start}; give the top left core first")
        self._freeze(start=start, end=end)

    def grid_size(self) -> CoreCoord:
        return CoreCoord(self.end.x - self.start.x + 1, self.end.y - self.start.y + 1)

    def contains(self, other: CoreCoord | CoreRange | CoreRangeSet) -> bool:
        return all(self._shared(part) == part._count() for part in _rectangles(other, "CoreRange.contains"))

    def _count(self) -> int:
        return self._shared(self)

    def _shared(self, other: CoreRange) -> int:
        """Return how many cores are in both rectangles."""
        width = min(self.end.x, other.end.x) - max(self.start.x, other.start.x) + 1
        height = min(self.end.y, other.end.y) - max(self.start.y, other.start.y) + 1
        return max(width, 0) * max(height, 0)

    def _cores(self, row_wise: bool) -> Iterator[CoreCoord]:
        xs, ys = range(self.start.x, self.end.x + 1), range(self.start.y, self.end.y + 1)
        if row_wise:
            return (CoreCoord(x, y) for y in ys for x in xs)
        return (CoreCoord(x, y) for x in xs for y in ys)

    def __repr__(self) -> str:
        return f"CoreRange({self.start._key}, {self.end._key})"


class CoreRangeSet(Value):
    """Rectangles of cores that do not overlap. Shards are dealt out in their order; a Python set is sorted first."""

    _ranges: tuple[CoreRange, ...]

    def __init__(self, core_ranges: Iterable[CoreRange]) -> None:
        unordered = isinstance(core_ranges, Set)
        ranges = list(core_ranges if unordered else as_items(core_ranges, "CoreRangeSet", "core_ranges"))
        for index, part in enumerate(ranges):
            expect(part, CoreRange, "CoreRangeSet", "each entry of core_ranges")
            for earlier in ranges[:index]:
                if part._shared(earlier):
                    raise SpecError(f"CoreRangeSet: {earlier} and {part} overlap; name each core once")
        if unordered:
            ranges.sort(key=lambda part: (part.start.y, part.start.x))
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

    def bounding_box(self) -> CoreRange:
        if self.empty():
            raise SpecError("CoreRangeSet.bounding_box: the set has no cores; give it at least one CoreRange")
        starts, ends = [part.start for part in self._ranges], [part.end for part in self._ranges]
        return CoreRange(
            (min(core.x for core in starts), min(core.y for core in starts)),
            (max(core.x for core in ends), max(core.y for core in ends)),
        )

    def contains(self, other: CoreCoord | CoreRange | CoreRangeSet) -> bool:
        parts = _rectangles(other, "CoreRangeSet.contains")
        return all(sum(own._shared(part) for own in self._ranges) == part._count() for part in parts)

    def __repr__(self) -> str:
        return f"CoreRangeSet({self.ranges()})"


def _rectangles(value: object, call: str) -> Sequence[CoreRange]:
    if isinstance(value, CoreRangeSet):
        return value._ranges
    if isinstance(value, CoreRange):
        return [value]
    if isinstance(value, CoreCoord | tuple):
        return [CoreRange(value, value)]
    raise SpecError(f"{call}: expected a CoreCoord, CoreRange or CoreRangeSet, got {show(value)}")


def as_grid(value: object, call: str) -> CoreRangeSet:
    """Return the cores of a `CoreRangeSet`, a `CoreRange` or a `CoreGrid`; there must be some."""
    if isinstance(value, CoreGrid):
        value = rectangle(value.x, value.y) if value.num_cores else CoreRangeSet([])
    grid = CoreRangeSet([value]) if isinstance(value, CoreRange) else expect(value, CoreRangeSet, call, "grid")
    if grid.empty():
        raise SpecError(f"{call}: the grid has no cores; give it at least one")
    return grid


def rectangle(width: int, height: int) -> CoreRangeSet:
    return CoreRangeSet([CoreRange((0, 0), (width - 1, height - 1))])


def corerange_to_cores(
    core_range_set: CoreRangeSet, max_cores: int | None = None, row_wise: bool = False
) -> list[CoreCoord]:
    """List the cores of each rectangle in turn, column by column unless `row_wise`."""
    ranges = expect(core_range_set, CoreRangeSet, "corerange_to_cores", "core_range_set")._ranges
    return [core for part in ranges for core in part._cores(row_wise)][:max_cores]
