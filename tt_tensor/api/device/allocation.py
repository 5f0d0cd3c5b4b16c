"""Making and freeing tensors on a device."""

from collections.abc import Sequence
from typing import Any, overload

from tt_tensor import codec
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import call_form, named
from tt_tensor.core.storage import DeviceStorage, HostStorage
from tt_tensor.core.tensor import as_tt_tensor
from tt_tensor.core.transfers import replicated
from tt_tensor.device.memory import buffer_for
from tt_tensor.device.mesh_device import MeshDevice, as_device
from tt_tensor.device.queues import queued
from tt_tensor.spec import DataType, Layout, MemoryConfig, MeshCoordinateRange, MeshShape, TensorSpec
from tt_tensor.spec.mesh import as_mesh_shape
from tt_tensor.spec.shape import as_shape
from tt_tensor.spec.tensor_spec import make_spec


@overload
def allocate_tensor_on_device(tensor_spec: TensorSpec, mesh_device: MeshDevice) -> Tensor: ...
@overload
def allocate_tensor_on_device(
    shape: Sequence[int],
    dtype: DataType,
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
    return Tensor._of(spec, storage, replicated(device.shape, device.shape), (None,) * len(device.shape))


@overload
def allocate_tensor_on_host(tensor_spec: TensorSpec, mesh_device: MeshDevice | MeshShape) -> Tensor: ...
@overload
def allocate_tensor_on_host(
    shape: Sequence[int],
    dtype: DataType,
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
    return Tensor._of(spec, HostStorage(shape, shards))


@named
@queued
def deallocate(tensor: Tensor, force: bool = True) -> None:
    """Free a device tensor's buffer for all tensors that share it; without `force`, only if no other does.

    A host tensor is left as it is.
    """
    as_tt_tensor(tensor).deallocate(force)


def _spec_and_mesh(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[TensorSpec, object]:
    def by_spec(tensor_spec: TensorSpec, mesh_device: object) -> tuple[TensorSpec, object]:
        return tensor_spec, mesh_device

    def by_shape(
        shape: object, dtype: DataType, layout: Layout, mesh_device: object, memory_config: MemoryConfig | None = None
    ) -> tuple[TensorSpec, object]:
        return make_spec(as_shape(shape), dtype, layout, memory_config), mesh_device

    has_spec = isinstance(args[0] if args else kwargs.get("tensor_spec"), TensorSpec)
    usage = "(tensor_spec, mesh_device) or (shape, dtype, layout, mesh_device, memory_config=None)"
    return call_form(by_spec if has_spec else by_shape, args, kwargs, usage)
