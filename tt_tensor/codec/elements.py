"""NumPy's dtypes as the C++ core numbers them."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tt_tensor.codec import _native, boxes
from tt_tensor.errors import ConversionError

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

WRITABLE: dict[np.dtype[Any], int] = {np.dtype(name): number for number, name in enumerate(_native.ELEMENTS)}
_READABLE = {dtype.newbyteorder(">"): number for dtype, number in WRITABLE.items()} | WRITABLE
_WIDENED_AT_ONCE = 1 << 18

_Piece = tuple[NDArray[Any], int | bytes, NDArray[Any]]


def readable(
    array: NDArray[Any], out: NDArray[Any], target: np.dtype[Any], tile_shape: tuple[int, ...] = ()
) -> Iterable[_Piece]:
    """Return `array` in pieces that the core can read, each with the way to read it and its part of `out`.

    `target` is the first dtype that the values are rounded to. A long double is narrowed band by band.
    With `tile_shape`, `out` is `[..., tiles down, tiles across, bytes]`.
    """
    if is_coded(array.dtype) and array.dtype != target:
        return ((array, _table(array.dtype, target == BFLOAT16), out),)
    if (number := _READABLE.get(array.dtype)) is not None:
        return ((array, number, out),)
    wider, cell = widened(array.dtype), (1,) * (array.ndim - len(tile_shape)) + tile_shape

    def piece(cells: boxes.Box) -> _Piece:
        under = tuple(range(span.start * size, span.stop * size) for span, size in zip(cells, cell, strict=True))
        return _part(array, under).astype(wider), WRITABLE[wider], _part(out, cells)

    grid = boxes.box_of(out.shape[: array.ndim])
    return map(piece, boxes.bands(grid, (1,) * array.ndim, _WIDENED_AT_ONCE // math.prod(cell)))


def is_coded(dtype: np.dtype[Any]) -> bool:
    """Say whether `dtype` is one of the one-byte types of ml_dtypes, such as an fp8. A bfloat16 holds their values."""
    return dtype.itemsize == 1 and dtype.type.__module__ == "ml_dtypes"


@functools.cache
def _table(dtype: np.dtype[Any], one_nan: bool) -> bytes:
    """Return the bfloat16 of each byte. Rounding to bfloat16 makes all NaNs one, and `one_nan` does the same."""
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    bits = np.where(np.isnan(values) & one_nan, 0x7FC0, values.view(np.uint32) >> 16)
    return bits.astype(np.uint16).tobytes()


def _part(array: NDArray[Any], box: boxes.Box) -> NDArray[Any]:
    return array[boxes.slices(box)] if box else array  # at rank 0, an index would give a scalar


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
