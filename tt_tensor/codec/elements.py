"""NumPy's dtypes as the C++ core numbers them."""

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

_Piece = tuple[NDArray[Any], int, NDArray[Any]]


def readable(array: NDArray[Any], out: NDArray[Any], tile_shape: tuple[int, ...] = ()) -> Iterable[_Piece]:
    """Return `array` in pieces that the core can read, each with its element's number and its part of `out`.

    A rare dtype is widened band by band. With `tile_shape`, `out` is `[..., tiles down, tiles across, bytes]`.
    """
    if (number := _READABLE.get(array.dtype)) is not None:
        return ((array, number, out),)
    wider, cell = widened(array.dtype), (1,) * (array.ndim - len(tile_shape)) + tile_shape

    def piece(cells: boxes.Box) -> _Piece:
        under = tuple(range(span.start * size, span.stop * size) for span, size in zip(cells, cell, strict=True))
        return _widen(_part(array, under), wider), WRITABLE[wider], _part(out, cells)

    grid = boxes.box_of(out.shape[: array.ndim])
    return map(piece, boxes.bands(grid, (1,) * array.ndim, _WIDENED_AT_ONCE // math.prod(cell)))


def _widen(array: NDArray[Any], wider: np.dtype[Any]) -> NDArray[Any]:
    if array.itemsize > 1 or array.size < 256:
        return array.astype(wider)
    # Looking each byte up is several times as fast as the casts of ml_dtypes.
    return np.arange(256, dtype=np.uint8).view(array.dtype).astype(wider).take(array.view(np.uint8), mode="wrap")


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
