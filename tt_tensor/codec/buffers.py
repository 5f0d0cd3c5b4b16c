"""Memory for results. It asks for huge pages, and is never zeroed first."""

import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.codec import _native
from tt_tensor.errors import ConversionError

Stored = NDArray[np.uint8]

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
