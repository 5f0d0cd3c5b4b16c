"""Cutting a box out of what is stored, padding included."""

from collections.abc import Sequence

from typing_extensions import Unpack

from tt_tensor.arguments import as_indices, show
from tt_tensor.codec import boxes
from tt_tensor.core import specs
from tt_tensor.core.op import Options, Step, method, resize
from tt_tensor.core.rearrange import place
from tt_tensor.core.tensor import BaseTensor, T
from tt_tensor.errors import SpecError
from tt_tensor.spec import TensorSpec


class Methods(BaseTensor):
    @method
    def unpad(
        self: T, output_tensor_start: Sequence[int], output_tensor_end: Sequence[int], **options: Unpack[Options]
    ) -> T:
        """Cut a box, which excludes its end, out of the padded shape.

        >>> tt.zeros([2], tt.int32).pad([4], [0], 7).unpad([1], [4]).to_list()
        [0, 7, 7]
        """
        return resize(self, lambda spec: plan_unpad(spec, output_tensor_start, output_tensor_end), **options)

    @method
    def unpad_from_tile(self: T, output_tensor_shape: Sequence[int], **options: Unpack[Options]) -> T:
        """Cut this shape out of the padded one, from the corner.

        >>> tt.zeros([3, 40]).pad_to_tile(0.0).unpad_from_tile([3, 40]).padded_shape
        Shape([3, 40])
        """
        shape = as_indices(output_tensor_shape, "shape")
        return resize(self, lambda spec: plan_unpad(spec, (0,) * len(shape), shape), **options)


def plan_unpad(spec: TensorSpec, start: Sequence[int], end: Sequence[int]) -> Step:
    """Keep the indices from `start` up to, and without, `end`."""
    start = as_indices(start, "start")
    if len(start) != len(spec.shape):
        as_indices(start, "start", len(spec.padded_shape))
    end = as_indices(end, "end", len(start))
    room = spec.padded_shape[len(spec.padded_shape) - len(start) :]
    if not all(0 <= first <= last <= size for first, last, size in zip(start, end, room, strict=True)):
        raise SpecError(
            f"{show(list(start))} to {show(list(end))} is not inside the padded shape {list(spec.padded_shape)}; "
            "keep 0 <= start <= end <= size in each dimension"
        )
    box = tuple(map(range, start, end))
    added = len(box) - len(spec.shape)
    return place(spec, box, specs.resized(spec, boxes.sizes(box)))._replace(dims=range(added, len(box)))
