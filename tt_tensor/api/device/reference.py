"""The one way in which a host op stands in for a kernel: read, compute, write."""

from collections.abc import Callable, Sequence

from tt_tensor.api.device.respec import check_same_kind, in_memory, with_spec
from tt_tensor.api.device.transfers import download, overwrite, upload
from tt_tensor.api.tensor import Tensor, as_tt_tensor
from tt_tensor.arguments import show
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import MAX_QUEUES, Queue, check_queue
from tt_tensor.errors import DeviceError, SpecError
from tt_tensor.spec import MemoryConfig


def run_op(
    compute: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    *,
    memory_config: MemoryConfig | None = None,
    queue_id: Queue = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Return `compute(*inputs)`, which sees host tensors only, where the inputs are.

    The result goes into `output_tensor` if there is one, and otherwise takes `memory_config`. A real kernel moves
    nothing to or from the host, so none of this counts in `transfer_stats`.
    """
    device = _common_device(inputs if output_tensor is None else [*inputs, output_tensor])
    check_queue(queue_id, MAX_QUEUES if device is None else device._queues)
    if device is not None:
        inputs = [download(tensor, counted=False) for tensor in inputs]
    result = compute(*inputs)

    if output_tensor is None:
        if memory_config is not None:
            result = with_spec(result, in_memory(result.spec, memory_config))
        return result if device is None else upload(result, device, counted=False)

    check_same_kind(result, output_tensor, "output_tensor")
    if memory_config is not None and in_memory(output_tensor.spec, memory_config) != output_tensor.spec:
        raise SpecError(
            f"memory_config is {show(memory_config)}, but output_tensor has "
            f"{output_tensor.memory_config()!r}; leave one of them out"
        )
    if device is None:
        output_tensor._become(with_spec(result, output_tensor.spec))
    else:
        overwrite(output_tensor, result, counted=False)
    return output_tensor


def _common_device(tensors: Sequence[Tensor]) -> MeshDevice | None:
    places = dict.fromkeys(as_tt_tensor(tensor).device() for tensor in tensors)
    if len(places) > 1:
        where = " and ".join("the host" if place is None else f"{place!r} with id {place.id()}" for place in places)
        raise DeviceError(f"the tensors are on {where}; bring them together with to_device or from_device")
    return next(iter(places), None)
