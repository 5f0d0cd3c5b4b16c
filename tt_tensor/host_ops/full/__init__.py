"""One value everywhere."""

import numpy as np

from tt_tensor.host_ops import codec, windows
from tt_tensor.host_ops.step import Stored
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import is_block_float, numpy_dtype


def full(spec: TensorSpec, value: float) -> Stored:
    """As in ttnn, a plain dtype has `value` in its padding too, and a block float has zeros there."""
    if is_block_float(spec.dtype) and spec.nbytes:
        one = np.empty(1, np.float32)
        windows.fill(one, value)
        return codec.encode(np.broadcast_to(one[0], spec.shape), spec)
    out = codec.allocate(spec.nbytes)
    windows.fill(out.view(numpy_dtype(spec.dtype)), value)
    return codec.freeze(out)
