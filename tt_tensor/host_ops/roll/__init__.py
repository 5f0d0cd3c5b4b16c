"""Shifting values around in a circle."""

import itertools
import math
from collections.abc import Iterable, Sequence

from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension, as_index, as_indices, show
from tt_tensor.core import specs
from tt_tensor.core.chip import through_rows
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.rearrange import Piece, rearrange
from tt_tensor.core.tensor import T
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.reshape import plan_in_flat_order
from tt_tensor.spec import TensorSpec

__all__ = ["roll"]


@op
def roll(
    input_tensor: T, shifts: int | Sequence[int], dim: int | Sequence[int] | None = None, **options: Unpack[Options]
) -> T:
    """Shift values along each `dim`, or else along the flattened tensor. What leaves one end comes in at the other.

    >>> tt.roll(tt.arange(4, dtype=tt.int32), 1, 0).to_list()
    [3, 0, 1, 2]
    """

    def plan(spec: TensorSpec) -> Step:
        amounts = _listed(shifts, "shifts")
        dims = () if dim is None else _listed(dim, "dim")
        if len(amounts) != (len(dims) or 1):
            raise SpecError(f"got the shifts {show(shifts)} and the dims {show(dim)}; give one shift for each dim")
        if not dims:
            return _plan_flat(spec, _rolled(spec, (1, math.prod(spec.shape)), (0, *amounts)), amounts[0])
        totals = [0] * len(spec.shape)
        for amount, each in zip(amounts, dims, strict=True):
            totals[as_dimension(each, len(totals))] += amount
        new = _rolled(spec, spec.shape, totals)
        halves = itertools.product(*map(_halves, spec.shape, totals))
        return rearrange([spec], [Piece(0, *zip(*spans, strict=True)) for spans in halves], new)

    return apply(plan, input_tensor, **options)


def _rolled(spec: TensorSpec, shape: Sequence[int], shifts: Sequence[int]) -> TensorSpec:
    """Return the spec of the result if ttnn rolls it in `shape`. It cuts a vector in rows, wherever the cut is."""
    new = specs.resized(spec, spec.shape)
    for size, shift, side in zip(shape[::-1], shifts[::-1], spec.page_shape[::-1], strict=False):
        if size and shift % size and (len(shape) == 1 or shift % side or size % side):
            return through_rows(new)
    return new


def _plan_flat(spec: TensorSpec, new: TensorSpec, shift: int) -> Step:
    """In a matrix, the columns that stay in their row move down by whole rows, and the others by one more."""
    if len(spec.shape) != 2 or not spec.nbytes:
        return plan_in_flat_order(spec, new, shift=shift)
    rows, columns = spec.shape
    pieces = [
        Piece(0, (from_rows, from_columns), (to_rows, to_columns))
        for wraps, (from_columns, to_columns) in enumerate(_halves(columns, shift))
        for from_rows, to_rows in _halves(rows, shift // columns + wraps)
    ]
    return rearrange([spec], pieces, new)


def _listed(values: int | Sequence[int], name: str) -> tuple[int, ...]:
    return as_indices(values, name) if isinstance(values, Iterable) else (as_index(values, name),)


def _halves(size: int, shift: int) -> list[tuple[range, range]]:
    """The spans of one dimension that stay together, each with where it goes."""
    shift %= size or 1
    return [
        pair
        for pair in [(range(size - shift), range(shift, size)), (range(size - shift, size), range(shift))]
        if pair[0]
    ]
