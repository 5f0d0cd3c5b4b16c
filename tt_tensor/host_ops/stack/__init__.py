"""Joining tensors along a new dimension."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import windows
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.tensor import T, as_tt_tensors
from tt_tensor.core.windows import encode_bands
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.concat import plan_concat
from tt_tensor.host_ops.squeeze import plan_unsqueeze
from tt_tensor.spec import DRAM_MEMORY_CONFIG, TensorSpec

__all__ = ["stack"]


@op
def stack(input_tensors: Sequence[T], dim: int = 0, **options: Unpack[Options]) -> T:
    """Join tensors of one shape and dtype along a new dimension, which becomes the result's `dim`.

    >>> tt.stack([tt.zeros([2], tt.int32), tt.ones([2], tt.int32)], 1).to_list()
    [[0, 1], [0, 1]]
    """

    def plan(*parts: TensorSpec) -> Step:
        first = parts[0]
        for at, part in enumerate(parts):
            if (part.shape, part.dtype) != (first.shape, first.dtype):
                raise SpecError(
                    f"tensor {at} is {list(part.shape)} {part.dtype.name} and tensor 0 is {list(first.shape)} "
                    f"{first.dtype.name}; give them one shape and dtype"
                )
        axis = as_dimension(dim, len(first.shape) + 1)
        lifts = [plan_unsqueeze(part, axis) for part in parts]
        join = plan_concat([lift.spec for lift in lifts], axis)
        join = join._replace(dims=lifts[0].dims, device_memory=DRAM_MEMORY_CONFIG)
        if all(lift.relabels for lift in lifts):
            return join
        # Lifted by itself, each part would be padded to whole tiles in the new dimension.
        return join._replace(run=lambda *stored: _interleave(stored, parts, join.spec, axis))

    return apply(plan, *as_tt_tensors(input_tensors), **options)


def _interleave(stored: Sequence[Stored], parts: Sequence[TensorSpec], new: TensorSpec, dim: int) -> Stored:
    axis = windows.axis_of(new, dim)

    def values(band: Box) -> NDArray[Any]:
        source = boxes.widened(band[:axis] + band[axis + 1 :], 2)
        layers = windows.scratch([len(band[axis]), *boxes.sizes(source)], new.dtype)
        for layer, at in zip(layers, band[axis], strict=True):
            windows.read(stored[at], parts[at], source, layer)
        return np.moveaxis(layers.reshape(-1, *boxes.sizes(band[:axis] + band[axis + 1 :])), 0, axis)

    return encode_bands(new, values, regrouping=parts[0])
