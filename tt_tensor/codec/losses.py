"""Errors and warnings for what the kernels report. Only after a report are the values read a second time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.codec import _native
from tt_tensor.codec.elements import widened
from tt_tensor.errors import ConversionError, warn_precision

_INTEGERS = [np.dtype(name) for name in ("uint8", "int8", "uint16", "int32", "uint32")]


def report(losses: int, source: Callable[[], NDArray[Any]], target: np.dtype[Any], pad_value: float = 0) -> None:
    """Raise or warn for each flag in `losses`, met while `source()` became `target`."""
    if losses & _native.OUT_OF_RANGE:
        raise out_of_range(source(), target, "the value")
    if losses & _native.OVERFLOW:
        outcome = "were saturated at 448" if target.itemsize == 1 else "became infinite"
        warn_precision(f"values too large for their new dtype {outcome}; scale them down or choose a wider dtype")
    if losses & _native.NOT_FINITE:
        warn_precision(
            "NaN or infinity in a block float zeroes the finite values among its 15 neighbours; "
            "replace it with a finite value, or store the tensor as bfloat16"
        )
    if losses & _native.PADDING:
        warn_precision(
            f"pad_value {pad_value} raised the exponent that a block float's padding shares with its data, which "
            "lost precision; pad with 0, make the width a multiple of 16, or store the tensor as bfloat16"
        )


def out_of_range(array: NDArray[Any], target: np.dtype[Any], what: str) -> ConversionError:
    ends = _ends(array)
    unfit = dict.fromkeys(str(end) for end in ends if not holds(target, end))
    holder = next((dtype for dtype in _INTEGERS if all(holds(dtype, end) for end in ends)), None)
    if holder is not None:
        way_out = f"use dtype={holder}, which holds every value"
    elif widened(array.dtype).kind in "iu":
        way_out = f"no integer dtype holds {ends[0]} to {ends[1]}, so clip or shift the values"
    else:
        way_out = "no integer dtype holds every value, so clip them or use dtype=float32"
    return ConversionError(f"{target} cannot hold {what} {' or '.join(unfit)}; {way_out}")


def check_range(array: NDArray[Any], target: np.dtype[Any]) -> None:
    """Raise if `target` is an integer dtype that cannot hold all of `array`."""
    if target in _INTEGERS and array.size and not all(holds(target, end) for end in _ends(array)):
        raise out_of_range(array, target, "the value") from None


def _ends(array: NDArray[Any]) -> list[Any]:
    wider = widened(array.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        return [np.asarray(end).astype(wider).item() for end in (array.min(), array.max())]


def holds(integer: np.dtype[Any], value: float) -> bool:
    """Say whether `value`, cut toward zero, fits an integer dtype."""
    limits = np.iinfo(integer)
    return (isinstance(value, int) or math.isfinite(value)) and limits.min <= int(value) <= limits.max
