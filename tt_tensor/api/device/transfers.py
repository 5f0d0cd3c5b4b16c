"""Moving tensors between the host and a device."""

from collections.abc import Sequence

from tt_tensor.api.device.allocation import replicated
from tt_tensor.api.device.respec import check_same_kind, in_memory, with_spec
from tt_tensor.api.device.storage import DeviceStorage
from tt_tensor.api.storage import HostStorage
from tt_tensor.api.tensor import Tensor, as_tt_tensor
from tt_tensor.arguments import expect, named
from tt_tensor.device.memory import buffer_for
from tt_tensor.device.mesh_device import MeshDevice, as_device
from tt_tensor.device.queues import Queue
from tt_tensor.errors import DeviceError
from tt_tensor.spec import DRAM_MEMORY_CONFIG, MemoryConfig, MeshCoordinate, MeshShape


@named
def to_device(
    tensor: Tensor,
    device: MeshDevice,
    memory_config: MemoryConfig | None = None,
    *,
    queue_id: Queue = None,
    cq_id: Queue = None,
) -> Tensor:
    """Return `tensor` on `device`, by default in interleaved DRAM. A plain tensor is replicated on every chip.

    As in ttnn, a tensor that is on the device already keeps its buffer, whatever `memory_config` says.

    >>> tt.to_device(tt.from_numpy(np.ones((2, 8))), tt.open_device(0), tt.L1_MEMORY_CONFIG).buffer_address()
    1499104
    """
    storage = as_tt_tensor(tensor)._storage
    for queue in (queue_id, cq_id):
        as_device(device)._check_queue(queue)
    if isinstance(storage, DeviceStorage):
        if storage.device is not device:
            raise DeviceError(f"the tensor is on another device, {storage.device!r}; move it with to_spec")
        return alias(tensor)
    memory = DRAM_MEMORY_CONFIG if memory_config is None else expect(memory_config, MemoryConfig, "memory_config")
    spec = in_memory(tensor.spec, memory, trim=memory.is_sharded())
    return upload(with_spec(tensor, spec), device)


@named
def from_device(tensor: Tensor, blocking: bool = True, *, queue_id: Queue = None, cq_id: Queue = None) -> Tensor:
    """Return a copy of `tensor` on the host, or `tensor` if it is there. It is complete even without `blocking`."""
    storage = as_tt_tensor(tensor)._storage
    if isinstance(storage, HostStorage):
        return tensor
    for queue in (queue_id, cq_id):
        storage.device._check_queue(queue)
    return download(tensor)


@named
def copy_host_to_device_tensor(host_tensor: Tensor, device_tensor: Tensor, cq_id: Queue = None) -> None:
    """Overwrite `device_tensor` in place, at the same address. It takes on the topology of `host_tensor`."""
    _check_pair(host_tensor, device_tensor, cq_id)
    check_same_kind(host_tensor, device_tensor, "device_tensor")
    overwrite(device_tensor, host_tensor)


@named
def copy_device_to_host_tensor(
    device_tensor: Tensor, host_tensor: Tensor, blocking: bool = True, cq_id: Queue = None
) -> None:
    """Give `host_tensor` the values and topology of `device_tensor`. Tensors that shared its old bytes keep them."""
    _check_pair(host_tensor, device_tensor, cq_id)
    check_same_kind(device_tensor, host_tensor, "host_tensor")
    host_tensor._become(with_spec(download(device_tensor), host_tensor.spec))


def on_device(tensor: Tensor) -> DeviceStorage:
    """Return the storage of a device tensor whose buffer is still there."""
    storage = as_tt_tensor(tensor)._storage
    if not isinstance(storage, DeviceStorage):
        raise DeviceError(f"the tensor of shape {list(tensor.shape)} is on the host; call to_device first")
    storage.buffer._live()
    return storage


def alias(tensor: Tensor) -> Tensor:
    """Return another tensor on the same device buffer."""
    return Tensor._of(tensor.spec, on_device(tensor).share(), tensor._topology, tensor._axes)


def upload(host: Tensor, device: MeshDevice, *, counted: bool = True) -> Tensor:
    """Write `host` to a new buffer. Work that stays on the device is not `counted` as a transfer."""
    host = _spread(host, device, list(device._chips))
    storage = DeviceStorage(buffer_for(device, host.spec), ())
    try:
        storage.write(host._host(), counted=counted)
    except BaseException:
        storage.buffer.deallocate()  # or else the traceback would keep it
        raise
    return Tensor._of(host.spec, storage, host._topology, host._axes)


def download(tensor: Tensor, *, counted: bool = True) -> Tensor:
    return Tensor._of(tensor.spec, on_device(tensor).read(counted=counted), tensor._topology, tensor._axes)


def overwrite(target: Tensor, host: Tensor, *, counted: bool = True) -> None:
    storage = on_device(target)
    # A tensor that stands for one chip of a mesh must not reach its neighbours' shards.
    coords = storage.coords if len(storage.coords) == 1 else list(storage.device._chips)
    host = _spread(with_spec(host, target.spec), storage.device, coords)
    storage.write(host._host(), counted=counted)
    target._topology, target._axes = host._topology, host._axes


def _spread(host: Tensor, device: MeshDevice, coords: Sequence[MeshCoordinate]) -> Tensor:
    """Replicate a plain tensor on `coords`; check that any other has a chip for each shard."""
    storage, mesh = host._host(), device.shape
    if storage.mesh_shape.mesh_size() == 1 and storage.mesh_shape != mesh:
        replicas = HostStorage(mesh, dict.fromkeys(coords, storage.distinct()[0]))
        return Tensor._of(host.spec, replicas, replicated(MeshShape([mesh.mesh_size()]), mesh))
    for at in storage.shards:
        if at not in device._chips:
            raise DeviceError(
                f"the tensor was split for the mesh {list(storage.mesh_shape)}, and {device!r} has no chip "
                f"for its shard at {list(at)}; open that mesh, or split it again with redistribute"
            )
    return host


def _check_pair(host_tensor: Tensor, device_tensor: Tensor, queue: Queue) -> None:
    if not isinstance(as_tt_tensor(host_tensor)._storage, HostStorage):
        raise DeviceError("host_tensor is on a device; check the order of the arguments, or call from_device")
    on_device(device_tensor).device._check_queue(queue)
