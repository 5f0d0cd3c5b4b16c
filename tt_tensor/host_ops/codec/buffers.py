"""Memory for results. It comes from NumPy, which asks for huge pages, and is never zeroed first."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.errors import ConversionError

Stored = NDArray[np.uint8]

_BYTE = np.dtype(np.uint8)
CACHE_LINE = 64
# Below this, finding the address costs more than aligned stores save.
_ALIGNED_FROM = 1 << 18


def allocate(nbytes: int) -> Stored:
    """Return uninitialised bytes."""
    if nbytes < _ALIGNED_FROM:
        return np.empty(nbytes, _BYTE)
    try:
        roomy = np.empty(nbytes + CACHE_LINE, _BYTE)
    except (MemoryError, ValueError, OverflowError):
        raise ConversionError(f"the host has no room for {nbytes:,} bytes; convert the tensor in parts") from None
    start = -roomy.ctypes.data % CACHE_LINE
    return roomy[start : start + nbytes]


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
    if isinstance(stored.base, np.ndarray):
        stored.base.setflags(write=False)
    return stored
