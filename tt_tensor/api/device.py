"""Tensors on the emulated device: allocating and freeing them, asking where they are, and reusing them."""

from collections.abc import Sequence
from typing import Any, overload

from tt_tensor import codec
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_flag, call_form, expect, named
from tt_tensor.core.op import run
from tt_tensor.core.storage import DeviceStorage, HostStorage, StorageType
from tt_tensor.core.tensor import (
    as_tt_tensor,
    assemble,
    device_storage,
    host_storage,
    is_whole,
)
from tt_tensor.core.transfers import download, from_device, replicated, upload, with_spec
from tt_tensor.device.buffer import buffer_for
from tt_tensor.device.mesh_device import MeshDevice, as_device
from tt_tensor.device.queues import queued
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.to_layout import to_layout
from tt_tensor.spec import Layout, MemoryConfig, MeshCoordinateRange, MeshShape, TensorSpec
from tt_tensor.spec.dtype import DataTypeLike
from tt_tensor.spec.mesh import as_mesh_shape
from tt_tensor.spec.shape import as_shape
from tt_tensor.spec.tensor_spec import make_spec


@overload
def allocate_tensor_on_device(tensor_spec: TensorSpec, mesh_device: MeshDevice) -> Tensor: ...
@overload
def allocate_tensor_on_device(
    shape: Sequence[int],
    dtype: DataTypeLike,
    layout: Layout,
    mesh_device: MeshDevice,
    memory_config: MemoryConfig | None = None,
) -> Tensor: ...
@named
@queued
def allocate_tensor_on_device(*args: Any, **kwargs: Any) -> Tensor:
    """Reserve a tensor on every chip of a mesh. Its values are undefined, and it takes no host memory until written.

    >>> tt.allocate_tensor_on_device([64, 96], tt.bfloat16, tt.TILE_LAYOUT, tt.open_device(0)).buffer_num_pages()
    6
    """
    spec, mesh = _spec_and_mesh(args, kwargs)
    return allocate(spec, as_device(mesh))


def allocate(spec: TensorSpec, device: MeshDevice) -> Tensor:
    storage = DeviceStorage(buffer_for(device, spec), MeshCoordinateRange(device.shape))
    return assemble(Tensor, spec, storage, replicated(device.shape, device.shape), (None,) * len(device.shape))


@overload
def allocate_tensor_on_host(tensor_spec: TensorSpec, mesh_device: MeshDevice | MeshShape) -> Tensor: ...
@overload
def allocate_tensor_on_host(
    shape: Sequence[int],
    dtype: DataTypeLike,
    layout: Layout,
    mesh_device: MeshDevice | MeshShape,
    memory_config: MemoryConfig | None = None,
) -> Tensor: ...
@named
def allocate_tensor_on_host(*args: Any, **kwargs: Any) -> Tensor:
    """Return a host tensor with a shard for each chip of a mesh, for `copy_device_to_host_tensor` to fill."""
    spec, mesh = _spec_and_mesh(args, kwargs)
    shape = as_mesh_shape(mesh)
    zeros = codec.allocate(spec.nbytes)
    zeros.fill(0)
    shards = dict.fromkeys(MeshCoordinateRange(shape), codec.freeze(zeros))
    return assemble(Tensor, spec, HostStorage(shape, shards))


def _spec_and_mesh(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[TensorSpec, object]:
    def by_spec(tensor_spec: TensorSpec, mesh_device: object) -> tuple[TensorSpec, object]:
        return tensor_spec, mesh_device

    def by_shape(
        shape: object,
        dtype: DataTypeLike,
        layout: Layout,
        mesh_device: object,
        memory_config: MemoryConfig | None = None,
    ) -> tuple[TensorSpec, object]:
        return make_spec(as_shape(shape), dtype, layout, memory_config), mesh_device

    has_spec = isinstance(args[0] if args else kwargs.get("tensor_spec"), TensorSpec)
    usage = "(tensor_spec, mesh_device) or (shape, dtype, layout, mesh_device, memory_config=None)"
    return call_form(by_spec if has_spec else by_shape, args, kwargs, usage)


@named
@queued
def deallocate(tensor: Tensor, force: bool = True) -> None:
    """Free a device tensor's buffer for all tensors that share it; without `force`, only if no other does.

    A host tensor is left as it is.
    """
    as_tt_tensor(tensor).deallocate(force)


@named
def is_tensor_storage_on_device(tensor: Tensor) -> bool:
    """Return whether `tensor` is on a device."""
    return as_tt_tensor(tensor).device() is not None


@named
def has_storage_type_of(tensor: Tensor, storage_type: StorageType) -> bool:
    """Return whether `tensor` is on the host or on a device, as `storage_type` asks."""
    return as_tt_tensor(tensor).storage_type() is storage_type


@named
def is_sharded(tensor: Tensor) -> bool:
    """Return whether `tensor` is on a device, and sharded over its cores."""
    return as_tt_tensor(tensor).is_sharded()


@named
def get_memory_config(tensor: Tensor) -> MemoryConfig | None:
    """Return the memory config of an allocated device tensor, and None for any other."""
    held = as_tt_tensor(tensor).device() is not None and tensor.is_allocated()
    return tensor.memory_config() if held else None


@named
@queued
def to_spec(tensor: Tensor, spec: TensorSpec, device: MeshDevice | None = None) -> Tensor:
    """Return `tensor` with the dtype, layout and memory config of `spec`: on `device`, or else where it is.

    If it is all that already, it is returned itself, and no byte moves.

    >>> device, spec = tt.open_device(0), tt.default_spec([32, 32], tt.bfloat16)
    >>> weight = tt.to_spec(tt.from_numpy(np.ones((32, 32))), spec, device)
    >>> tt.to_spec(weight, spec, device) is weight
    True
    """
    home = as_tt_tensor(tensor).device()
    if expect(spec, TensorSpec, "spec").shape != tensor.shape:
        raise SpecError(
            f"the spec has shape {list(spec.shape)} and the tensor {list(tensor.shape)}; reshape it first. "
            "On a mesh, both describe one shard"
        )
    if home is not None:
        device_storage(tensor)  # refuses a tensor that was freed
    if device is None or as_device(device) is home:
        return tensor if tensor.spec == spec else run(lambda host: [with_spec(host, spec)], [tensor])[0]
    host = tensor if home is None else _without_replicas(download(tensor))
    return upload(with_spec(host, spec), device)


@named
@queued
def to_host(tensor: Tensor, untilize: bool = False) -> Tensor:
    """Return `tensor` on the host, and with `untilize` in row-major layout. If it is that already, it is returned."""
    host = from_device(tensor)
    return to_layout(host, Layout.ROW_MAJOR) if as_flag(untilize, "untilize") and host.layout is Layout.TILE else host


def _without_replicas(host: Tensor) -> Tensor:
    """Make a plain tensor of one that is the same everywhere, so that a mesh of any shape can take it."""
    distinct = host_storage(host).distinct()
    same = len(distinct) == 1 and is_whole(host)
    return assemble(Tensor, host.spec, HostStorage.single(distinct[0])) if same else host
