"""The strategy for arrays. It lays out the values of `edges`, in a way that Hypothesis can shrink."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.arguments import as_number, named
from tt_tensor.errors import SpecError
from tt_tensor.spec import Shape
from tt_tensor.spec.dtype import DataTypeLike, as_dtype, is_float
from tt_tensor.spec.tile import FACE_SIZE
from tt_tensor.spec.value import ceil_div
from tt_tensor.testing import edges
from tt_tensor.testing.drawing import ONE_IN_FOUR, Drawable, choice, drawn, hypothesis, st

_MOST_VALUES_FOUND = 4
_MOST_VALUES_NOTED = 8
# How many powers of two the groups may lie from 1. Most arrays have the whole range.
_REACHES = choice([0, 8, *[127] * 4])
_NUMBERS = st.integers(0, 2**64)


@st.composite
@named
def arrays(
    draw: st.DrawFn,
    shape: Drawable[Sequence[int]],
    dtype: Drawable[DataTypeLike],
    *,
    max_magnitude: Drawable[float] | None = None,
) -> NDArray[Any]:
    """Draw a NumPy array that `from_numpy` converts to `dtype` with no error and no warning.

    Floats are finite float32 at the edges of `dtype`: ties and their neighbours, the top of a group's range, both
    zeros, powers of two, subnormals, the extremes, and outliers within a group. Integers cover their dtype's range,
    and crowd its ends and the powers of two. `max_magnitude` ends the range sooner, for code that would overflow.

    A failing array shrinks to zeros but for the few values that matter, which the report then lists.
    """
    dims = Shape(drawn(draw, shape))
    kind = as_dtype(drawn(draw, dtype))
    limit = math.inf if max_magnitude is None else as_number(drawn(draw, max_magnitude), "max_magnitude")
    if not limit >= 0:
        raise SpecError(f"got max_magnitude={limit}; pass 0 or more")

    # Hypothesis is too slow to draw each value. So they come from a seed, and the other draws are ways to drop them.
    seed = draw(_NUMBERS)
    reach = draw(_REACHES) if is_float(kind) else 0
    by_columns = is_float(kind) and draw(ONE_IN_FOUR)  # as a transposed tile groups them
    count = draw(_NUMBERS)

    *outer, rows, columns = dims.to_rank(max(len(dims), 2))
    groups = edges.groups(kind, seed, reach, limit)
    if by_columns:
        rows, columns = columns, rows
    values = _thinned(draw, _laid_out(groups, count, seed, math.prod(outer) * rows, columns))
    if by_columns:
        values = values.reshape(math.prod(outer), rows, columns).swapaxes(1, 2)
    values = np.ascontiguousarray(values).reshape(tuple(dims))
    _note_if_few(values)
    return values


def _thinned(draw: st.DrawFn, values: NDArray[Any]) -> NDArray[Any]:
    """Keep all of a flat array, or a part, in such a way that shrinking searches for the values that matter.

    Each round keeps the first so many of the values in doubt. Once that number has shrunk, the last of them is one that
    the failure needs. It stays, and the next round searches the rest from their other end.
    """
    result = np.zeros_like(values)
    source, target = values, result
    for _ in range(_MOST_VALUES_FOUND + 1):
        many = min(max(draw(_NUMBERS), draw(_NUMBERS)), len(source))  # one number alone is too often small
        source, target = source[:many][::-1], target[:many][::-1]
        target[:1] = source[:1]
        source, target = source[1:], target[1:]
    target[:] = source
    return result


def _laid_out(groups: NDArray[Any], count: int, seed: int, rows: int, columns: int) -> NDArray[Any]:
    """Fill the rows with the first `count` groups and then zeros, or else with all of them, again and again.

    They go in backwards. So when `count` has shrunk, the group that fails is first, and the shape can shrink around it.
    """
    across = ceil_div(columns, FACE_SIZE)
    total = rows * across
    values = np.zeros((total, FACE_SIZE), groups.dtype)
    first = groups[:count][::-1][:total]
    values[: len(first)] = first
    if count >= len(groups):
        values[len(first) :] = groups[np.random.default_rng(seed).integers(len(groups), size=total - len(first))]
    return values.reshape(rows, across * FACE_SIZE)[:, :columns].reshape(-1)


def _note_if_few(values: NDArray[Any]) -> None:
    """NumPy prints only the corners of a large array, and too few digits to tell a tie from its neighbour."""
    bits = values.view(f"u{values.itemsize}")
    if 0 < np.count_nonzero(bits) <= _MOST_VALUES_NOTED:
        places = [tuple(at) for at in np.argwhere(bits).tolist()]
        listed = ", ".join(f"{list(at)} = {values[at].item()!r} ({bits[at]:#x})" for at in places)
        hypothesis.note(f"The array of shape {list(values.shape)} is zero but for {listed}")
