"""One value everywhere."""

import numpy as np

from tt_tensor import codec
from tt_tensor.codec import Stored
from tt_tensor.core import specs, windows
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import is_block_float, numpy_dtype


def full(spec: TensorSpec, value: float) -> Stored:
    """As in ttnn, a plain dtype has `value` in its padding too, and a block float has zeros there."""
    out = codec.allocate(spec.nbytes)
    if is_block_float(spec.dtype) and spec.nbytes:
        _fill_tiles(out, spec, value)
    else:
        windows.fill(out.view(numpy_dtype(spec.dtype)), value)
    return codec.freeze(out)


def _fill_tiles(out: Stored, spec: TensorSpec, value: float) -> None:
    """Encode a whole row of tiles and the last one, and repeat their bytes."""
    *outer, rows, columns = windows.logical_box(spec)
    row, height = np.empty(len(columns), np.float32), spec.page_shape[0]
    windows.fill(row, value)
    whole = len(rows) - len(rows) % height
    for part in filter(None, (rows[:whole], rows[whole:])):
        shape = (min(len(part), height), len(columns))
        strip = codec.encode(np.broadcast_to(row, shape), specs.resized(spec, shape))
        window = windows.cells(out, spec, (*outer, part, columns))
        codec.copy(np.broadcast_to(strip, window.shape), window)
