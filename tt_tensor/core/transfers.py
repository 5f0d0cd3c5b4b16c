"""Moving tensors between the host and a device, and storing them as the memory at the other end needs."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tt_tensor import codec
from tt_tensor.arguments import expect, in_call, named, show
from tt_tensor.codec import Stored
from tt_tensor.core.chip import rounding_of
from tt_tensor.core.storage import DeviceStorage, HostStorage
from tt_tensor.core.tensor import (
    BaseTensor,
    T,
    as_tt_tensor,
    assemble,
    axes_of,
    become,
    device_storage,
    host_storage,
    is_whole,
    storage_of,
    with_storage,
)
from tt_tensor.device.buffer import buffer_for, paging_in, read_slots
from tt_tensor.device.mesh_device import MeshDevice, as_device, chips_of
from tt_tensor.device.queues import Queue, check_queue, queued, queues_of
from tt_tensor.errors import DeviceError, SpecError, warn
from tt_tensor.spec import (
    DRAM_MEMORY_CONFIG,
    CoreCoord,
    Layout,
    MemoryConfig,
    MeshCoordinate,
    MeshCoordinateRange,
    MeshShape,
    PlacementReplicate,
    TensorSpec,
    TensorTopology,
)
from tt_tensor.spec.cores import as_core
from tt_tensor.spec.memory_config import fields_of
from tt_tensor.spec.tensor_spec import least_padded_shape, make_spec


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

    Rows that the shards' width does not divide are padded here, with a warning, because ttnn scrambles them on a chip.

    The device shares the tensor's bytes, and leaves a tensor from a file in that file, where each read is checked. They
    are copied only if you overwrite a part, read a bank's raw bytes, or ask for a memory config that pads otherwise.

    >>> tt.to_device(tt.from_numpy(np.ones((2, 8))), tt.open_device(0), tt.L1_MEMORY_CONFIG).buffer_address()
    1499104
    """
    storage = storage_of(as_tt_tensor(tensor))
    for queue in (queue_id, cq_id):
        check_queue(queue, queues_of(as_device(device)))
    if isinstance(storage, DeviceStorage):
        if storage.device is not device:
            raise DeviceError(f"the tensor is on another device, {storage.device!r}; move it with to_spec")
        return alias(tensor)
    memory = DRAM_MEMORY_CONFIG if memory_config is None else expect(memory_config, MemoryConfig, "memory_config")
    spec = in_memory(tensor.spec, memory, trim=memory.is_sharded())
    result = upload(with_spec(tensor, spec), device)
    if spec.layout is Layout.ROW_MAJOR and spec.nbytes and spec.padded_shape[-1] != tensor.padded_shape[-1]:
        _warn_of_scrambling(tensor.spec, spec)
    return result


def _warn_of_scrambling(old: TensorSpec, new: TensorSpec) -> None:
    message = (
        f"these shards need rows of {new.padded_shape[-1]} values, and the tensor's have {old.padded_shape[-1]}. The "
        "result is right here, but on a chip ttnn scrambles such a tensor or refuses it; "
        "use from_torch(..., device=device, memory_config=config)"
    )
    warn(in_call(message), UserWarning)


@named
def from_device(tensor: T, blocking: bool = True, *, queue_id: Queue = None, cq_id: Queue = None) -> T:
    """Return a copy of `tensor` on the host, or `tensor` if it is there. It is complete even without `blocking`."""
    storage = storage_of(as_tt_tensor(tensor))
    if isinstance(storage, HostStorage):
        return tensor
    for queue in (queue_id, cq_id):
        check_queue(queue, queues_of(storage.device))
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
    become(host_tensor, with_spec(download(device_tensor), host_tensor.spec))


@named
def extract_shard(tensor: T, core: CoreCoord | int | None) -> T:
    """Return, on the host, the shards that one core holds. `core` may also be its index among those that hold any."""
    storage = device_storage(tensor)
    config = tensor.memory_config()
    if config.nd_shard_spec is None:
        raise DeviceError("the tensor is interleaved, so it has no shards; use buffer_pages to find its pages")
    paging = paging_in(storage.buffer)
    if isinstance(core, int | np.integer):
        index = int(core)
    else:
        at = as_core(core, "core")
        index = paging.banks.index((at.x, at.y)) if (at.x, at.y) in paging.banks else -1
    if not 0 <= index < len(paging.banks):
        raise DeviceError(f"core {show(core)} holds no shard; name one of {list(paging.banks)}, or its index there")

    count = len(paging.shards_in(index))
    shard = config.nd_shard_spec.shard_shape
    if not fields_of(config).given_as_nd:
        shape = list(shard.to_rank(4))
    else:
        shape = [count, *shard] if paging.shards_per_bank > 1 else list(shard)
    pages = count * math.prod(paging.shard)
    slots = {at: read_slots(storage.buffer, at, index, pages) for at in storage.coords}
    shards = HostStorage(storage.mesh_shape, {at: codec.freeze(stored) for at, stored in slots.items()})
    axes = axes_of(tensor) if is_whole(tensor) else None
    return assemble(
        type(tensor),
        make_spec(shape, tensor.dtype, tensor.layout, None, tensor.tile),
        shards,
        tensor.tensor_topology(),
        axes,
    )


def alias(tensor: T) -> T:
    """Return another tensor on the same device buffer."""
    return with_storage(tensor, device_storage(tensor).share())


def upload(host: T, device: MeshDevice, *, counted: bool = True) -> T:
    """Write `host` to a new buffer. Work that stays on the device is not `counted` as a transfer."""
    host = _spread(host, device, list(chips_of(device)))
    storage = DeviceStorage(buffer_for(device, host.spec), ())
    try:
        storage.write(host_storage(host), counted=counted)
    except BaseException:
        storage.buffer.deallocate()  # or else the traceback would keep it
        raise
    return with_storage(host, storage)


def download(tensor: T, *, counted: bool = True) -> T:
    """Read a device tensor into a host tensor."""
    return with_storage(tensor, device_storage(tensor).read(counted=counted))


def overwrite(target: BaseTensor, host: BaseTensor, *, counted: bool = True) -> None:
    """Write `host` into the buffer of `target`, which then lies on its mesh as `host` does."""
    storage = device_storage(target)
    # A tensor that stands for one chip of a mesh must not reach its neighbours' shards.
    coords = storage.coords if len(storage.coords) == 1 else list(chips_of(storage.device))
    host = _spread(with_spec(host, target.spec), storage.device, coords)
    storage.write(host_storage(host), counted=counted)
    become(target, with_storage(host, storage, target.spec))


@functools.lru_cache(maxsize=64)
def replicated(distribution: MeshShape, mesh_shape: MeshShape) -> TensorTopology:
    """The topology of one replica on each chip of a mesh."""
    placements = [PlacementReplicate()] * len(distribution)
    return TensorTopology(distribution, placements, list(MeshCoordinateRange(mesh_shape)))


def _spread(host: T, device: MeshDevice, coords: Sequence[MeshCoordinate]) -> T:
    """Replicate a plain tensor on `coords`; check that any other has a chip for each shard."""
    storage = host_storage(host)
    mesh = device.shape
    if storage.mesh_shape.mesh_size() == 1 and storage.mesh_shape != mesh:
        replicas = HostStorage(mesh, dict.fromkeys(coords, storage.distinct()[0]))
        return assemble(type(host), host.spec, replicas, replicated(MeshShape([mesh.mesh_size()]), mesh))
    for at in storage.shards:
        if at not in chips_of(device):
            raise DeviceError(
                f"the tensor was split for the mesh {list(storage.mesh_shape)}, and {device!r} has no chip "
                f"for its shard at {list(at)}; open that mesh, or split it again with redistribute"
            )
    return host


def _check_pair(host_tensor: BaseTensor, device_tensor: BaseTensor, queue: Queue) -> None:
    if not isinstance(storage_of(as_tt_tensor(host_tensor)), HostStorage):
        raise DeviceError("host_tensor is on a device; check the order of the arguments, or call from_device")
    check_queue(queue, queues_of(device_storage(as_tt_tensor(device_tensor)).device))


def with_spec(host: T, spec: TensorSpec, op: str = "typecast") -> T:
    """Return `host` stored as `spec`, which has its shape, and rounded as by `op`. Unchanged bytes are shared."""
    old = host.spec
    storage = host_storage(host)
    if old == spec:
        return host

    def convert(stored: Stored) -> Stored:
        if _arrangement(old) != _arrangement(spec):
            return codec.encode(codec.values(stored, old), spec, rounding=rounding_of(op))
        return stored if old.dtype is spec.dtype else codec.recode(stored, old, spec, rounding_of(op))

    return with_storage(host, storage.map(convert), spec)


def in_memory(spec: TensorSpec, memory_config: MemoryConfig, *, trim: bool = True) -> TensorSpec:
    """Return `spec` with another memory config. With `trim`, padding that only the old shards needed is dropped."""
    if expect(memory_config, MemoryConfig, "memory_config") == spec.memory_config:
        return spec
    least = least_padded_shape(spec)
    padded = None if trim and least == spec.padded_shape else spec.padded_shape
    return make_spec(spec.shape, spec.dtype, spec.layout, memory_config, spec.tile, padded)


def check_same_kind(source: BaseTensor, target: BaseTensor, name: str) -> None:
    """Refuse to fill `target` from a tensor of another shape, dtype, layout or tile."""
    given, wanted = _kind(target.spec), _kind(source.spec)
    if given != wanted:
        raise SpecError(f"{name} is {given}, but the data is {wanted}; allocate it to match")


def _arrangement(spec: TensorSpec) -> tuple[object, ...]:
    return spec.layout, spec.padded_shape, spec.tile if spec.layout is Layout.TILE else None


def _kind(spec: TensorSpec) -> str:
    return f"{list(spec.shape)} {spec.dtype.name} in {spec.tile if spec.layout is Layout.TILE else 'rows'}"
