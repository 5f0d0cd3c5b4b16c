"""Noticing block floats that an op rounds again, because they come to share a larger exponent."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.arguments import in_call
from tt_tensor.codec import Stored
from tt_tensor.codec.boxes import Box
from tt_tensor.core import windows
from tt_tensor.errors import warn_precision
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import is_block_float

# Counting decodes the result, so it stops once the loss is beyond doubt.
_ENOUGH = 1 << 16


class Roundings:
    """Counts them while `results` tensors of the spec `new` are made from one of `old`, and warns at the end."""

    def __init__(self, old: TensorSpec, new: TensorSpec, results: int = 1, pad_value: float = 0) -> None:
        self._old, self._new, self._results, self._pad_value = old, new, results, pad_value
        self._counts: list[int] = []  # several threads append to it

    def count(self, values: NDArray[Any], out: Stored, box: Box) -> None:
        """Compare `values` with what they became, in `box` of the result `out`."""
        if is_block_float(self._new.dtype) and sum(self._counts) < _ENOUGH:
            kept = windows.read(out, self._new, box, np.empty_like(values))  # in one order, to compare fast
            bits = f"u{values.itemsize}"
            if changed := int(np.count_nonzero(kept.view(bits) != values.view(bits))):
                self._counts.append(changed)

    def __enter__(self) -> "Roundings":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error or not (changed := sum(self._counts)):
            return
        padding = f" with the pad_value {self._pad_value}" if self._pad_value else ""
        message = (
            f"going from the shape {list(self._old.shape)} to {list(self._new.shape)}{padding} regroups the values "
            f"that share an exponent in {self._new.dtype.name}, and rounded "
            f"{changed if changed < _ENOUGH else f'at least {_ENOUGH}'} of "
            f"{self._results * math.prod(self._new.shape)} again; keep each 16 neighbours in a row together, or "
            "arrange the source weights first and convert them last"
        )
        warn_precision(in_call(message))
