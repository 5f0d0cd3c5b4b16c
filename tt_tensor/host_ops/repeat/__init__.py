"""A tensor several times over."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from tt_tensor.arguments import as_indices, as_ints, show
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import specs, windows
from tt_tensor.core.op import Options, Step, apply, chain, op, with_output
from tt_tensor.core.rearrange import Piece, rearrange
from tt_tensor.core.tensor import T
from tt_tensor.core.windows import encode_bands
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.reshape import plan_reshape
from tt_tensor.spec import TensorSpec

__all__ = ["expand", "repeat"]

# With more copies than this, the input is small beside the result, and is decoded whole.
_MOST_BOXES = 256


@op
def repeat(
    input_tensor: T, repeat_dims: Sequence[int], *, optional_output_tensor: T | None = None, **options: Unpack[Options]
) -> T:
    """Lay copies of the tensor side by side, `repeat_dims[i]` along each dimension, as `np.tile` does.

    >>> tt.repeat(tt.arange(2, dtype=tt.int32), [2, 2]).to_list()
    [[0, 1, 0, 1], [0, 1, 0, 1]]
    """
    counts = as_ints(repeat_dims, "repeat_dims")
    return apply(lambda spec: _plan(spec, counts), input_tensor, **with_output(options, optional_output_tensor))


@op
def expand(input_tensor: T, output_shape: Sequence[int], **options: Unpack[Options]) -> T:
    """Repeat the dimensions of size 1, and any new ones in front, to fill `output_shape`. A size of -1 stays.

    >>> tt.expand(tt.arange(2, dtype=tt.int32), [2, -1]).to_list()
    [[0, 1], [0, 1]]
    """

    def plan(spec: TensorSpec) -> Step:
        wanted = as_indices(output_shape, "output_shape")
        sizes = list(zip((1,) * (len(wanted) - len(spec.shape)) + tuple(spec.shape), wanted, strict=False))
        if len(wanted) < len(spec.shape) or any(new < -1 or (old != 1 and new not in (old, -1)) for old, new in sizes):
            raise SpecError(
                f"the shape {list(spec.shape)} cannot expand to {show(list(wanted))}; only sizes of 1 can change"
            )
        return _plan(spec, [new if old == 1 and new != -1 else 1 for old, new in sizes])

    return apply(plan, input_tensor, **options)


def _plan(spec: TensorSpec, counts: Sequence[int]) -> Step:
    rank = max(len(counts), len(spec.shape))
    lift = plan_reshape(spec, spec.shape.to_rank(rank))._replace(dims=range(rank - len(spec.shape), rank))
    counts = [*[1] * (rank - len(counts)), *counts]
    return lift if set(counts) <= {1} else chain(lift, _plan_copies(lift.spec, counts))


def _plan_copies(spec: TensorSpec, counts: Sequence[int]) -> Step:
    new = specs.resized(spec, [size * count for size, count in zip(spec.shape, counts, strict=True)])
    source = windows.logical_box(spec)
    counts = [*[1] * (len(source) - len(counts)), *counts]
    sizes = boxes.sizes(source)

    def from_values(stored: Stored) -> Stored:
        whole = windows.read(stored, spec, source)

        def values(band: Box) -> NDArray[Any]:
            found = whole
            # The dimensions that shrink go first, so that nothing in between is larger than both ends.
            for dim in sorted(range(len(band)), key=lambda dim: len(band[dim]) / sizes[dim]):
                found = found.take(np.arange(band[dim].start, band[dim].stop) % sizes[dim], dim)
            return found

        return encode_bands(new, values, regrouping=spec)

    atom = windows.atom_shape(spec, len(source))
    if all(count == 1 or size % unit == 0 for size, count, unit in zip(sizes, counts, atom, strict=True)):
        return Step(new, lambda stored: windows.repeated(stored, spec, counts, new))
    if math.prod(counts) > _MOST_BOXES or not new.nbytes:
        return Step(new, from_values)
    spans = (
        [range(at * size, (at + 1) * size) for at in range(count)] for size, count in zip(sizes, counts, strict=True)
    )
    return rearrange([spec], [Piece(0, source, target) for target in itertools.product(*spans)], new)
