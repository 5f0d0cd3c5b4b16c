"""A tensor's dimensions, and the alignment that pads them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, overload

from tt_tensor.arguments import as_int, as_ints, named
from tt_tensor.errors import SpecError
from tt_tensor.spec.value import round_up

MAX_RANK = 32
_IMPLIED_RANK = 4


class Ints(tuple[int, ...]):
    """A tuple of integers that also equals a list of the same integers."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self)})"


def checked_dims(values: object, name: str, low: int = 0) -> tuple[int, ...]:
    dims = as_ints(values, name, low)
    if len(dims) > MAX_RANK:
        raise SpecError(f"{name} has rank {len(dims)}, and the limit is {MAX_RANK}; merge some dimensions")
    return dims


class Shape(Ints):
    """The dimensions of a tensor: a tuple of at most 32 integers, each below 2**32.

    As in ttnn, the indices down to -4 are always valid: a dimension that the shape lacks has size 1.

    >>> shape = tt.Shape([3, 40])
    >>> shape == [3, 40], shape[-1], shape[-3], shape.to_rank(4)
    (True, 40, 1, Shape([1, 1, 3, 40]))
    """

    __slots__ = ()

    @named
    def __new__(cls, shape: Iterable[int]) -> Shape:
        return as_shape(shape)

    @overload
    def __getitem__(self, index: SupportsIndex, /) -> int: ...
    @overload
    def __getitem__(self, index: slice, /) -> tuple[int, ...]: ...
    def __getitem__(self, index: Any, /) -> int | tuple[int, ...]:
        try:
            return tuple.__getitem__(self, index)  # type: ignore[no-any-return]
        except IndexError:
            if -_IMPLIED_RANK <= index < 0:
                return 1
            raise

    @property
    def rank(self) -> int:
        return len(self)

    @named
    def to_rank(self, rank: int, /) -> Shape:
        """Add or drop leading ones."""
        extra = len(self) - as_int(rank, "rank", 0, MAX_RANK + 1)
        if extra <= 0:
            return Shape((1,) * -extra + self)
        if any(size != 1 for size in self[:extra]):
            raise SpecError(f"{list(self)} has no form of rank {rank}; only leading ones can be dropped")
        return Shape(self[extra:])


def as_shape(value: object, name: str = "shape") -> Shape:
    return value if isinstance(value, Shape) else tuple.__new__(Shape, checked_dims(value, name))


def as_matrix(shape: Sequence[int]) -> tuple[int, int]:
    """Return the rows and columns of a shape whose leading dimensions are folded into its rows."""
    return math.prod(shape[:-1]), math.prod(shape[-1:])


def rounded_up(sizes: Sequence[int], steps: Sequence[int]) -> list[int]:
    """Round sizes up to steps, matched from the right; the shorter list gains leading ones."""
    pairs = itertools.zip_longest(reversed(sizes), reversed(steps), fillvalue=1)
    return [round_up(size, step) for size, step in pairs][::-1]


class Alignment(Ints):
    """What a shape is padded to, matched with it from the right.

    The last two entries round up the last two dimensions. Any other is a number of rows. Its dimension is
    padded until the rows that it spans, counting those of the later dimensions, are a multiple of that number.
    """

    __slots__ = ()

    @named
    def __new__(cls, alignment: Iterable[int] = ()) -> Alignment:
        return super().__new__(cls, checked_dims(alignment, "alignment", low=1))

    def _pad(self, shape: Shape) -> Shape:
        padded = [1] * (len(self) - len(shape)) + list(shape)
        rows = 1
        for back, step in enumerate(reversed(self), 1):
            padded[-back] = round_up(padded[-back], step // math.gcd(step, rows))
            if back > 1:
                rows *= padded[-back]
        return as_shape(padded, "the padded shape")
