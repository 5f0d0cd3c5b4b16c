"""What the ops that pick single values along a dimension share. Their kernels take [before, along, after]."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import windows
from tt_tensor.core.assembling import assemble
from tt_tensor.errors import SpecError
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import is_float


def folded(values: NDArray[Any], axis: int) -> NDArray[Any]:
    """Return `values` in one piece and with three dimensions, which is a view if they were in one piece."""
    return np.ascontiguousarray(values).reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)


def check_index(index: TensorSpec, indexed: TensorSpec, dim: int | None, name: str) -> None:
    """Refuse an index that is larger than `indexed`, other than along `dim`."""
    if is_float(index.dtype):
        raise SpecError(f"index is {index.dtype.name}; typecast it to uint32")
    sizes = enumerate(zip(index.shape, indexed.shape, strict=False))
    if len(index.shape) != len(indexed.shape) or any(size > most and at != dim for at, (size, most) in sizes):
        raise SpecError(
            f"index has the shape {list(index.shape)} and {name} has {list(indexed.shape)}; give index as many "
            f"dimensions, and make none{'' if dim is None else f' but dim {dim}'} larger"
        )


def read_index(stored: Stored, spec: TensorSpec, box: Box, axis: int, size: int) -> NDArray[np.uint32]:
    """Return the indices in `box`, folded. They must lie below `size`."""
    index = windows.read(stored, spec, box)
    for end in (int(index.min()), int(index.max())):
        if not 0 <= end < size:
            raise SpecError(f"the index {end} is outside a dimension of size {size}; use 0 to {size - 1}")
    return folded(index.astype(np.uint32, copy=False), axis)


def assemble_lines(
    new: TensorSpec, values: Callable[[Box], NDArray[Any]], axis: int, other_length: int, source: TensorSpec
) -> Stored:
    """Assemble `new` from bands of whole lines along `axis`, each made from a line of `other_length`."""
    padded = boxes.sizes(windows.padded_box(new))
    grain = list(windows.cell_shape(new, len(padded)))
    grain[axis] = padded[axis]
    volume = windows.BAND_VOLUME * padded[axis] // max(padded[axis], other_length)
    return assemble(new, values, grain=grain, volume=max(volume, 1), regrouping=source)
