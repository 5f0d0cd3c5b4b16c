"""Moving tensors between the host and a device."""

import functools
from collections.abc import Sequence

from tt_tensor.arguments import expect, named
from tt_tensor.core.respec import check_same_kind, in_memory, with_spec
from tt_tensor.core.storage import DeviceStorage, HostStorage
from tt_tensor.core.tensor import BaseTensor, T, as_tt_tensor
from tt_tensor.device.memory import buffer_for
from tt_tensor.device.mesh_device import MeshDevice, as_device
from tt_tensor.device.queues import Queue, queued
from tt_tensor.errors import DeviceError
from tt_tensor.spec import (
    DRAM_MEMORY_CONFIG,
    MemoryConfig,
    MeshCoordinate,
    MeshCoordinateRange,
    MeshShape,
    PlacementReplicate,
    TensorTopology,
)


@named
def to_device(
    tensor: T,
    device: MeshDevice,
    memory_config: MemoryConfig | None = None,
    *,
    queue_id: Queue = None,
    cq_id: Queue = None,
) -> T:
    """Return `tensor` on `device`, by default in interleaved DRAM. A plain tensor is replicated on every chip.

    As in ttnn, a tensor that is on the device already keeps its buffer, whatever `memory_config` says.

    `tensor.to(device)` differs in that it keeps the tensor's own memory config.

    A tensor from a file stays in that file. It is copied only if you overwrite a part of it, read a bank's raw bytes,
    or ask for a memory config that pads it differently. Replacing or deleting the file is safe meanwhile, but writing
    into it is not.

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
def from_device(tensor: T, blocking: bool = True, *, queue_id: Queue = None, cq_id: Queue = None) -> T:
    """Return a copy of `tensor` on the host, or `tensor` if it is there. It is complete even without `blocking`."""
    storage = as_tt_tensor(tensor)._storage
    if isinstance(storage, HostStorage):
        return tensor
    for queue in (queue_id, cq_id):
        storage.device._check_queue(queue)
    return download(tensor)


@named
@queued
def copy_host_to_device_tensor(host_tensor: BaseTensor, device_tensor: BaseTensor, cq_id: Queue = None) -> None:
    """Overwrite `device_tensor` in place, at the same address. It takes on the topology of `host_tensor`."""
    _check_pair(host_tensor, device_tensor, cq_id)
    check_same_kind(host_tensor, device_tensor, "device_tensor")
    overwrite(device_tensor, host_tensor)


@named
@queued
def copy_device_to_host_tensor(
    device_tensor: BaseTensor, host_tensor: BaseTensor, blocking: bool = True, cq_id: Queue = None
) -> None:
    """Give `host_tensor` the values and topology of `device_tensor`. Tensors that shared its old bytes keep them."""
    _check_pair(host_tensor, device_tensor, cq_id)
    check_same_kind(device_tensor, host_tensor, "host_tensor")
    host_tensor._become(with_spec(download(device_tensor), host_tensor.spec))


def alias(tensor: T) -> T:
    """Return another tensor on the same device buffer."""
    return tensor._with(tensor._on_device().share())


def upload(host: T, device: MeshDevice, *, counted: bool = True) -> T:
    """Write `host` to a new buffer. Work that stays on the device is not `counted` as a transfer."""
    host = _spread(host, device, list(device._chips))
    storage = DeviceStorage(buffer_for(device, host.spec), ())
    try:
        storage.write(host._host(), counted=counted)
    except BaseException:
        storage.buffer.deallocate()  # or else the traceback would keep it
        raise
    return host._with(storage)


def download(tensor: T, *, counted: bool = True) -> T:
    return tensor._with(tensor._on_device().read(counted=counted))


def overwrite(target: BaseTensor, host: BaseTensor, *, counted: bool = True) -> None:
    storage = target._on_device()
    # A tensor that stands for one chip of a mesh must not reach its neighbours' shards.
    coords = storage.coords if len(storage.coords) == 1 else list(storage.device._chips)
    host = _spread(with_spec(host, target.spec), storage.device, coords)
    storage.write(host._host(), counted=counted)
    target._topology, target._axes = host._topology, host._axes


@functools.lru_cache(maxsize=64)
def replicated(distribution: MeshShape, mesh_shape: MeshShape) -> TensorTopology:
    """The topology of one replica on each chip of a mesh."""
    placements = [PlacementReplicate()] * len(distribution)
    return TensorTopology(distribution, placements, list(MeshCoordinateRange(mesh_shape)))


def _spread(host: T, device: MeshDevice, coords: Sequence[MeshCoordinate]) -> T:
    """Replicate a plain tensor on `coords`; check that any other has a chip for each shard."""
    storage, mesh = host._host(), device.shape
    if storage.mesh_shape.mesh_size() == 1 and storage.mesh_shape != mesh:
        replicas = HostStorage(mesh, dict.fromkeys(coords, storage.distinct()[0]))
        return host._of(host.spec, replicas, replicated(MeshShape([mesh.mesh_size()]), mesh))
    for at in storage.shards:
        if at not in device._chips:
            raise DeviceError(
                f"the tensor was split for the mesh {list(storage.mesh_shape)}, and {device!r} has no chip "
                f"for its shard at {list(at)}; open that mesh, or split it again with redistribute"
            )
    return host


def _check_pair(host_tensor: BaseTensor, device_tensor: BaseTensor, queue: Queue) -> None:
    if not isinstance(as_tt_tensor(host_tensor)._storage, HostStorage):
        raise DeviceError("host_tensor is on a device; check the order of the arguments, or call from_device")
    as_tt_tensor(device_tensor)._on_device().device._check_queue(queue)
