"""Memory for stored bytes, and views of them as rows or as tiles."""

import functools
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tt_tensor.codec.dtypes import BFLOAT16, WRITABLE
from tt_tensor.errors import ConversionError
from tt_tensor.native import _native
from tt_tensor.spec import DataType, TensorSpec
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS, numpy_dtype

Stored = NDArray[np.uint8]
# A tile as the kernels know it: height, width, the number of the stored element, and the bits of a block float or 0.
TileFormat = tuple[int, int, int, int]

_BYTE = np.dtype(np.uint8)
CACHE_LINE = 64
# Below this, finding the address costs more than aligned stores save.
_ALIGNED_FROM = 1 << 18
# Below this, glibc reuses freed memory by itself.
_PAGES_FROM = 1 << 25


def allocate(nbytes: int) -> Stored:
    """Return uninitialised bytes."""
    if nbytes < _ALIGNED_FROM:
        return np.empty(nbytes, _BYTE)
    try:
        if sys.platform == "linux" and _PAGES_FROM <= nbytes <= sys.maxsize:
            return _native.pages(nbytes)
        drop_spare()  # or it would add to the peak
        roomy = np.empty(nbytes + CACHE_LINE, _BYTE)
    except (MemoryError, ValueError, OverflowError):
        raise ConversionError(f"the host has no room for {nbytes:,} bytes; convert the tensor in parts") from None
    start = -roomy.ctypes.data % CACHE_LINE
    return roomy[start : start + nbytes]


def drop_spare() -> None:
    """Give the pages that were kept for the next large result back to the system."""
    if sys.platform == "linux":
        _native.drop_spare_pages()


# A fork would make them shared, and each would be copied on its next use.
os.register_at_fork(before=drop_spare)


def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return an uninitialised array."""
    stored = allocate(math.prod(shape) * dtype.itemsize)
    try:
        return np.ndarray(shape, dtype, stored)
    except ValueError as error:  # it has no elements, but its other sizes overflow
        raise ConversionError(f"NumPy cannot hold the shape {list(shape)} ({error}); reshape the tensor") from None


def freeze(stored: Stored) -> Stored:
    """Make freshly written bytes read-only."""
    stored.setflags(write=False)
    if stored.base is not None and isinstance(stored.base, np.ndarray):
        stored.base.setflags(write=False)
    return stored


def view_rows(stored: Stored, spec: TensorSpec) -> NDArray[Any]:
    """View row-major bytes as values of the padded shape."""
    return stored.view(numpy_dtype(spec.dtype)).reshape(spec.padded_shape)


def view_corner(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """View the part of `array` that has `shape` and starts at its origin. Missing dimensions count as 1."""
    if array.shape == shape:
        return array
    index: Any = (*(0,) * (array.ndim - len(shape)), *map(slice, shape), ...)
    part: NDArray[Any] = array[index]
    return part


def tile_format(height: int, width: int, dtype: DataType) -> TileFormat:
    return height, width, WRITABLE[numpy_dtype(dtype)], BLOCK_FLOAT_BITS.get(dtype, 0)


def packed_from_bfloat16(format_: TileFormat) -> TileFormat:
    """Make a block float round its values to bfloat16 first, which is also faster."""
    height, width, _, code_bits = format_
    return height, width, WRITABLE[BFLOAT16], code_bits


class _Tiling(NamedTuple):
    stack: tuple[int, ...]  # the leading dimensions but for ones, which at rank 32 leave NumPy 1 no room
    ones: tuple[int, ...]
    grid: tuple[int, int, int]
    format: TileFormat
    transposed: bool


@functools.lru_cache(maxsize=1024)
def _tiling(spec: TensorSpec) -> _Tiling:
    *leading, padded_rows, padded_columns = spec.padded_shape
    height, width = spec.tile.tile_shape
    return _Tiling(
        tuple(size for size in leading if size != 1),
        tuple(axis for axis, size in enumerate(leading) if size == 1),
        (padded_rows // height, padded_columns // width, spec.page_size),
        format_of(spec),
        spec.tile.transpose_of_faces,
    )


def format_of(spec: TensorSpec) -> TileFormat:
    height, width = spec.tile.tile_shape
    if spec.tile.transpose_of_faces:
        return tile_format(width, height, spec.dtype)
    return tile_format(height, width, spec.dtype)


def pair_with_tiles(array: NDArray[Any], stored: Stored, spec: TensorSpec) -> tuple[NDArray[Any], Stored, TileFormat]:
    """Return an array and the tiles that hold it, as the kernels take the two."""
    stack, ones, grid, format_, transposed = _tiling(spec)
    if array.ndim == len(spec.padded_shape) == 2 and not transposed:  # the usual case, for small tensors' sake
        return array, stored.reshape(grid), format_
    if missing := len(spec.padded_shape) - array.ndim:
        array = array[(None,) * missing]
    if ones:
        array = array.squeeze(ones)
    held = stored.reshape(stack + grid)
    if array.shape[:-2] != stack:
        held = held[tuple(map(slice, array.shape[:-2]))]
    if transposed:  # such a tile is an ordinary tile of the transposed values
        return array.swapaxes(-1, -2), held.swapaxes(-2, -3), format_
    return array, held, format_
