"""How far some values are from others."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tt_tensor.checkpoint.sources.stored import Array

_BAND = 1 << 16  # values at a time, so that their float64 copies stay in the processor's cache


class Measures(NamedTuple):
    """The first three are NaN if a NaN or an infinity came or went."""

    relative_error: float
    max_error: float
    pcc: float
    changed: int


def measure(pairs: Iterable[tuple[Array, Array]]) -> Measures:
    """Measure the second array of each pair against the first, as if all were one."""
    sums, largest, changed, centre = np.zeros(8), 0.0, 0, None
    with np.errstate(all="ignore"):
        for wanted, found in _bands(pairs):
            if not np.isfinite(wanted).all():  # a NaN or an infinity that was kept is no error
                counted = np.isfinite(wanted) | ((wanted != found) & ~(np.isnan(wanted) & np.isnan(found)))
                wanted, found = wanted[counted], found[counted]
            if wanted.size:
                centre = wanted[0] if centre is None else centre  # keeps the variances of near-constant weights exact
                x, y, gap = wanted - centre, found - centre, found - wanted
                products = _dot(x, x), _dot(y, y), _dot(x, y), _dot(gap, gap), _dot(wanted, wanted)
                sums += (x.size, x.sum(), y.sum(), *products)
                largest = max(largest, np.abs(gap).max())
                changed += int(np.count_nonzero(gap != 0))
        count, sum_x, sum_y, xx, yy, xy, squared_gap, squared_source = sums
        if not np.isfinite(squared_gap):
            return Measures(math.nan, math.nan, math.nan, changed)
        if squared_gap == 0:
            return Measures(0.0, 0.0, 1.0, changed)
        spread = np.sqrt((xx - sum_x**2 / count) * (yy - sum_y**2 / count))
        pcc = (xy - sum_x * sum_y / count) / spread if spread > 0 else 0.0
        return Measures(float(np.sqrt(squared_gap / squared_source)), float(largest), min(float(pcc), 1.0), changed)


def _bands(pairs: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for pair in pairs:
        yield from np.nditer(list(pair), flags, op_dtypes=[np.float64] * 2, casting="unsafe", buffersize=_BAND)


def _dot(left: Array, right: Array) -> float:
    return float(np.einsum("i,i", left, right))  # `@` would start BLAS threads for each band
