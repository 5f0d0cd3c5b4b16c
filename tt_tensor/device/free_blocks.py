"""The free addresses of a region."""

import bisect
from collections.abc import Iterator


class FreeBlocks:
    """Blocks that never touch. They are filed by size, so that a search does not pass over every hole."""

    def __init__(self) -> None:
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        self._of_size: dict[int, list[int]] = {}
        self.total = 0

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter(list(self._ends.items()))

    def largest(self) -> int:
        return max(self._of_size, default=0)

    def first_fit(self, size: int, upwards: bool) -> int | None:
        """Return where the lowest block that has room for `size` starts, or else the highest."""
        fitting = [starts[0 if upwards else -1] for room, starts in self._of_size.items() if room >= size]
        return (min if upwards else max)(fitting, default=None)

    def take(self, start: int, size: int, upwards: bool) -> int:
        """Take `size` bytes from the bottom of the block at `start`, or else from its top. Return their address."""
        end = self._remove(start)
        self._add(*((start + size, end) if upwards else (start, end - size)))
        return start if upwards else end - size

    def give(self, start: int, size: int) -> None:
        end = self._remove(start + size) if start + size in self._ends else start + size
        if start in self._starts:
            self._remove(start := self._starts[start])
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start], self._starts[end] = end, start
            bisect.insort(self._of_size.setdefault(end - start, []), start)
            self.total += end - start

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        alike = self._of_size[end - start]
        del self._starts[end], alike[bisect.bisect_left(alike, start)]
        if not alike:
            del self._of_size[end - start]
        self.total -= end - start
        return end
