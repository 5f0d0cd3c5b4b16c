"""Another shape on the same buffer."""

from collections.abc import Sequence
from typing import Any

from tt_tensor.core.op import apply, axes_after, op, stays_in_place
from tt_tensor.core.tensor import T, as_tt_tensor
from tt_tensor.device.pages import paging_of
from tt_tensor.host_ops.reshape import plan_reshape

__all__ = ["view"]


@op
def view(input_tensor: T, shape: Sequence[int], **options: Any) -> T:
    """As `reshape`, and on a device it shares the buffer too, wherever the pages stay as they are.

    >>> tt.view(tt.zeros([2, 3, 4]), [6, 4]).shape
    Shape([6, 4])
    """
    step, device = plan_reshape(as_tt_tensor(input_tensor).spec, shape), input_tensor.device()
    if device is None or not step.relabels or not stays_in_place(input_tensor, options):
        return apply(lambda _: step, input_tensor, **options)
    storage = input_tensor._on_device()
    if not paging_of(device._board, step.spec).lies_like(storage.buffer._paging):
        return apply(lambda _: step, input_tensor, **options)
    return input_tensor._of(step.spec, storage.share(), input_tensor._topology, axes_after(input_tensor, step.dims))
