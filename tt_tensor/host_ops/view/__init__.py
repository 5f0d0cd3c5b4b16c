"""Another shape on the same buffer."""

from collections.abc import Sequence

from typing_extensions import Unpack

from tt_tensor.core.op import Options, apply, axes_after, op, stays_in_place
from tt_tensor.core.tensor import T, as_tt_tensor, assemble, device_storage
from tt_tensor.device.buffer import paging_in
from tt_tensor.device.mesh_device import board_of
from tt_tensor.device.pages import paging_of
from tt_tensor.host_ops.reshape import plan_reshape

__all__ = ["view"]


@op
def view(input_tensor: T, shape: Sequence[int], **options: Unpack[Options]) -> T:
    """As `reshape`, and on a device it shares the buffer too, wherever the pages stay as they are.

    >>> tt.view(tt.zeros([2, 3, 4]), [6, 4]).shape
    Shape([6, 4])
    """
    step = plan_reshape(as_tt_tensor(input_tensor).spec, shape)
    device = input_tensor.device()
    if device is None or not step.relabels or not stays_in_place(input_tensor, options):
        return apply(lambda _: step, input_tensor, **options)
    storage = device_storage(input_tensor)
    if not paging_of(board_of(device), step.spec).lies_like(paging_in(storage.buffer)):
        return apply(lambda _: step, input_tensor, **options)
    axes = axes_after(input_tensor, step.dims)
    return assemble(type(input_tensor), step.spec, storage.share(), input_tensor.tensor_topology(), axes)
