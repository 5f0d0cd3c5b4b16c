"""NumPy's dtypes as the C++ core numbers them."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tt_tensor.errors import ConversionError
from tt_tensor.host_ops.codec import _native

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

WRITABLE: dict[np.dtype[Any], int] = {np.dtype(name): number for number, name in enumerate(_native.ELEMENTS)}
_READABLE = {dtype.newbyteorder(">"): number for dtype, number in WRITABLE.items()} | WRITABLE


def readable(array: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """Return `array` and its element's number, widening it first if the core does not know its dtype."""
    if (number := _READABLE.get(array.dtype)) is not None:
        return array, number
    wider = widened(array.dtype)
    return array.astype(wider), WRITABLE[wider]


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return `dtype` in native order, or for a rare one such as int4 or float8_e5m2, a common one that holds it."""
    if dtype in _READABLE:
        return dtype.newbyteorder("=") if dtype.byteorder == ">" else dtype
    if dtype.kind == "f" and dtype.itemsize >= 8:
        return np.dtype(np.float64)
    if dtype.type.__module__ == "ml_dtypes" and "complex" not in dtype.name:
        return np.dtype(np.int8 if "int" in dtype.name else np.float32)
    raise ConversionError(f"a tensor cannot hold values of dtype {dtype}; pass real numbers or booleans")


def writable(dtype: np.dtype[Any]) -> int:
    if (number := WRITABLE.get(dtype)) is None:
        raise ConversionError(f"cannot convert to dtype {dtype}; choose one of {', '.join(_native.ELEMENTS)}")
    return number
