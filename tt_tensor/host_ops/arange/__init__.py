"""Evenly spaced integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.codec.boxes import Box
from tt_tensor.host_ops import windows
from tt_tensor.host_ops.step import Stored
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import is_float


def arange(spec: TensorSpec, numbers: range) -> Stored:
    """Store `numbers`, which fit 64 bits, in a spec of rank 1."""

    def values(band: Box) -> NDArray[Any]:
        part = numbers[band[-1].start : band[-1].stop]
        exact = np.arange(len(part), dtype=np.int64)[np.newaxis] * part.step + part.start
        return exact.astype(np.float32) if is_float(spec.dtype) else exact

    return windows.assemble(spec, values)
