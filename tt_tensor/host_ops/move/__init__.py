"""Giving a device tensor a new address."""

from typing_extensions import Unpack

from tt_tensor.core.op import Options, OutputOptions, apply, op, relabel, stays_in_place
from tt_tensor.core.tensor import T, as_tt_tensor, become
from tt_tensor.core.transfers import alias, download, upload
from tt_tensor.errors import DeviceError
from tt_tensor.spec import MemoryConfig

__all__ = ["move", "reallocate"]


@op
def move(input_tensor: T, **options: Unpack[Options]) -> T:
    """Free a device tensor and allocate it again, which closes a gap. A buffer that other tensors share stays.

    >>> device = tt.open_device(0)
    >>> first, second = tt.zeros([8], device=device), tt.ones([8], device=device)
    >>> address = first.buffer_address()
    >>> first.deallocate()
    >>> tt.move(second).buffer_address() == address, second.is_allocated()
    (True, False)
    """
    device = as_tt_tensor(input_tensor).device()
    if device is None or options.get("output_tensor") is not None:
        return apply(relabel, input_tensor, **options)
    stays_in_place(input_tensor, options)  # refuses a queue that the device lacks
    host = download(input_tensor, counted=False)
    moved = apply(relabel, host, **options)
    input_tensor.deallocate()
    if input_tensor.is_allocated() and moved.spec == host.spec:
        return alias(input_tensor)
    try:
        return upload(moved, device, counted=False)
    except DeviceError:
        if not input_tensor.is_allocated():  # its room is free again, so nothing is lost
            become(input_tensor, upload(host, device, counted=False))
        raise


@op
def reallocate(tensor: T, memory_config: MemoryConfig | None = None, **options: Unpack[OutputOptions]) -> T:
    """The same as `move`."""
    return move(tensor, memory_config=memory_config, **options)
