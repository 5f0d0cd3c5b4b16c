"""Cutting a box out of what is stored, padding included."""

from collections.abc import Sequence

from tt_tensor.arguments import as_indices
from tt_tensor.codec import boxes
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import specs
from tt_tensor.host_ops.placing import place
from tt_tensor.host_ops.step import Step
from tt_tensor.spec import TensorSpec


def unpad(spec: TensorSpec, start: Sequence[int], end: Sequence[int]) -> Step:
    """Keep the indices from `start` up to, and without, `end`."""
    start = as_indices(start, "start")
    if len(start) != len(spec.shape):
        as_indices(start, "start", len(spec.padded_shape))
    end = as_indices(end, "end", len(start))
    room = spec.padded_shape[len(spec.padded_shape) - len(start) :]
    if not all(0 <= first <= last <= size for first, last, size in zip(start, end, room, strict=True)):
        raise SpecError(
            f"{list(start)} to {list(end)} is not inside the padded shape {list(spec.padded_shape)}; "
            "keep 0 <= start <= end <= size in each dimension"
        )
    box = tuple(map(range, start, end))
    added = len(box) - len(spec.shape)
    return place(spec, box, specs.resized(spec, boxes.sizes(box)))._replace(dims=range(added, len(box)))


def unpad_from_tile(spec: TensorSpec, shape: Sequence[int]) -> Step:
    """Keep the corner of this shape."""
    shape = as_indices(shape, "shape")
    return unpad(spec, (0,) * len(shape), shape)
