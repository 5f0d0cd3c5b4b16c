"""The largest error that storing a value in each dtype can cause."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS
from tt_tensor.spec.tile import FACE_SIZE

Floats = NDArray[np.float64]

# A share of the value's magnitude, and a floor for the values that are too small for that share to hold.
_BOUNDS = {
    DataType.FLOAT32: (2.0**-24, 2.0**-150),
    DataType.BFLOAT16: (2.0**-8, 2.0**-134),
    DataType.FP8_E4M3: (2.0**-4, 2.0**-6),
    # A block float's largest code is a whole step below the next power of two, so rounding can cost a step.
    DataType.BFLOAT8_B: (2.0**-6, 2.0**-125),
    DataType.BFLOAT4_B: (2.0**-2, 2.0**-125),
}


def tolerance(expected: Floats, dtype: DataType, axis: int = -1, shard_size: int | None = None) -> Floats:
    """Block floats group their values along `axis`, and start a new group with each shard of `shard_size`."""
    share, floor = _BOUNDS.get(dtype, (0.0, 0.0))
    magnitude: NDArray[Any] = np.where(np.isfinite(expected), np.abs(expected), 0.0)
    if dtype in BLOCK_FLOAT_BITS and magnitude.size > 1 and magnitude.ndim >= -axis:
        size = magnitude.shape[axis]
        starts_group = np.arange(size) % (shard_size or size) % FACE_SIZE == 0
        largest = np.maximum.reduceat(magnitude, np.flatnonzero(starts_group), axis)
        magnitude = largest.take(np.cumsum(starts_group) - 1, axis)
    return np.asarray(np.maximum(magnitude * share, floor))
