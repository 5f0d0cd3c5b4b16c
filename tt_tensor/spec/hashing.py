"""The hash that ttnn 0.81.1 gives a memory config. It is the same in every process, and loaders put it in file names.

ttnn folds a value's fields into 64 bits, one after another. A list folds its length first, and an absent field is 0.
"""

import functools
from collections.abc import Sequence

from tt_tensor.spec.cores import CoreRangeSet

_MASK = 2**64 - 1


def fold(*fields: int) -> int:
    """Add each field to the state, and take one step of the splitmix64 generator."""
    state = 0
    for field in fields:
        state = (state + field + 0x9E3779B97F4A7C15) & _MASK
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        state = (state ^ state >> 27) * 0x94D049BB133111EB & _MASK
        state ^= state >> 31
    return state


def of_shape(shape: Sequence[int]) -> int:
    return fold(fold(len(shape), *shape))


@functools.lru_cache(maxsize=256)
def of_grid(grid: CoreRangeSet) -> int:
    return fold(grid.size(), *(fold(part.start.x, part.start.y, part.end.x, part.end.y) for part in grid.ranges()))
