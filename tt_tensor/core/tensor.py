"""`BaseTensor`, which ties stored bytes to their spec and their places on a mesh.

Its methods are ttnn's. The functions below it are how the rest of the library looks inside a tensor, or makes one.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from tt_tensor.arguments import as_flag, as_items, named_as, show
from tt_tensor.core.storage import DeviceStorage, HostStorage, StorageType
from tt_tensor.device.buffer import BufferPage, check_allocated
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queues_of
from tt_tensor.errors import DeviceError, SpecError
from tt_tensor.spec import (
    DataType,
    Layout,
    MemoryConfig,
    MeshCoordinate,
    Shape,
    TensorSpec,
    TensorTopology,
    Tile,
    element_size,
)
from tt_tensor.spec.topology import SINGLE_DEVICE

T = TypeVar("T", bound="BaseTensor")

# For each axis of a distribution, the dimension that it truly splits, or None where it holds replicas.
# ttnn's topology can be stale or wrong about this. None as a whole means that we cannot tell either.
Axes = tuple[int | None, ...] | None


class BaseTensor:
    """What a tensor is and where. The ops build their results in the class of their input, which is `Tensor`."""

    _spec: TensorSpec
    _storage: HostStorage | DeviceStorage
    _topology: TensorTopology
    _axes: Axes

    @classmethod
    def _of(
        cls: type[T],
        spec: TensorSpec,
        storage: HostStorage | DeviceStorage,
        topology: TensorTopology = SINGLE_DEVICE,
        axes: Axes = (None,),
    ) -> T:
        """Released pickles name this method. Everything else calls `assemble`."""
        tensor = cls.__new__(cls)
        tensor._spec = spec
        tensor._storage = storage
        tensor._topology = topology
        tensor._axes = axes
        return tensor

    @property
    def _queues(self) -> int:
        return queues_of(self.device())

    @property
    def spec(self) -> TensorSpec:
        """Everything about one shard but its values."""
        return self._spec

    @property
    def shape(self) -> Shape:
        """The shape of one shard, without the padding."""
        return self._spec.shape

    @property
    def padded_shape(self) -> Shape:
        """The shape of one shard as it is stored."""
        return self._spec.padded_shape

    @property
    def dtype(self) -> DataType:
        return self._spec.dtype

    @property
    def layout(self) -> Layout:
        return self._spec.layout

    @property
    def tile(self) -> Tile:
        return self._spec.tile

    def get_dtype(self) -> DataType:
        return self.dtype

    def get_layout(self) -> Layout:
        return self.layout

    def get_tile(self) -> Tile:
        return self.tile

    def memory_config(self) -> MemoryConfig:
        return self._spec.memory_config

    def tensor_topology(self) -> TensorTopology:
        """Return how the tensor lies on its mesh. As in ttnn, ops do not renumber its dims."""
        return self._topology

    def volume(self) -> int:
        """Return the number of stored values, padding included."""
        return math.prod(self.padded_shape)

    def logical_volume(self) -> int:
        """Return the number of values in one shard, without the padding."""
        return math.prod(self.shape)

    def element_size(self) -> int:
        """Return the bytes of one value. Block floats have no such size."""
        return element_size(self.dtype)

    def device(self) -> MeshDevice | None:
        """Return the mesh or submesh that holds the tensor, or None on the host."""
        return None if isinstance(self._storage, HostStorage) else self._storage.device

    def devices(self) -> list[MeshDevice | None]:
        """Return `device()` in a list."""
        return [self.device()]

    @named_as("Tensor.device_coords")
    def device_coords(self) -> list[MeshCoordinate]:
        """Return the coordinates of the chips that hold the tensor's data, row by row."""
        return list(device_storage(self).coords)

    def storage_type(self) -> StorageType:
        """Return whether the tensor is on the host or on a device."""
        return StorageType.HOST if self.device() is None else StorageType.DEVICE

    def is_sharded(self) -> bool:
        """Tell whether the tensor is on a device, and sharded over its cores or banks."""
        return self.device() is not None and self.memory_config().is_sharded()

    def is_allocated(self) -> bool:
        """Return False once a device tensor has been freed."""
        return isinstance(self._storage, HostStorage) or self._storage.buffer.is_allocated()

    @named_as("Tensor.deallocate")
    def deallocate(self, force: bool = False) -> None:
        """Free the device buffer, unless another tensor shares it. With `force`, free it for all of them."""
        if isinstance(self._storage, DeviceStorage):
            self._storage.deallocate(as_flag(force, "force"))

    @named_as("Tensor.buffer_address")
    def buffer_address(self) -> int:
        """Return where a device tensor starts, which is the same in every bank."""
        return device_storage(self).buffer.address()

    @named_as("Tensor.buffer_page_size")
    def buffer_page_size(self) -> int:
        """Return the bytes in one page of a device tensor."""
        return device_storage(self).buffer.page_size()

    @named_as("Tensor.buffer_aligned_page_size")
    def buffer_aligned_page_size(self) -> int:
        """Return the bytes that a page takes in its bank, with the padding that aligns it."""
        return device_storage(self).buffer.aligned_page_size()

    @named_as("Tensor.buffer_num_pages")
    def buffer_num_pages(self) -> int:
        """Return how many pages a device tensor has on each chip."""
        return device_storage(self).buffer.num_pages()

    @named_as("Tensor.buffer_pages")
    def buffer_pages(self) -> list[BufferPage]:
        """Return each page's bank or core and its address, in page order.

        >>> tt.to_device(tt.from_numpy(np.ones((2, 8))), tt.open_device(0)).buffer_pages()[1]
        BufferPage(index=1, bank=1, core=None, address=1048640)
        """
        return device_storage(self).buffer.pages()


def assemble(
    kind: type[T],
    spec: TensorSpec,
    storage: HostStorage | DeviceStorage,
    topology: TensorTopology = SINGLE_DEVICE,
    axes: Axes = (None,),
) -> T:
    """Return a tensor of the class `kind` that is made of these parts. Nothing is checked or copied."""
    return kind._of(spec, storage, topology, axes)


def with_storage(tensor: T, storage: HostStorage | DeviceStorage, spec: TensorSpec | None = None) -> T:
    """Return a tensor with other bytes, and perhaps another spec, that lies on its mesh as `tensor` does."""
    return tensor._of(spec or tensor._spec, storage, tensor._topology, tensor._axes)


def become(tensor: BaseTensor, other: BaseTensor) -> None:
    """Give `tensor` all the parts of `other`, in place."""
    tensor.__dict__.update(other.__dict__)


def storage_of(tensor: BaseTensor) -> HostStorage | DeviceStorage:
    """Return where the tensor's bytes are. A device's buffer may have been freed."""
    return tensor._storage


def host_storage(tensor: BaseTensor) -> HostStorage:
    """Return the storage of a host tensor, and refuse any other."""
    if not isinstance(tensor._storage, HostStorage):
        raise DeviceError(f"the tensor of shape {list(tensor.shape)} is on a device; call from_device first")
    return tensor._storage


def device_storage(tensor: BaseTensor) -> DeviceStorage:
    """Return the storage of a device tensor whose buffer is still there, and refuse any other."""
    if not isinstance(tensor._storage, DeviceStorage):
        raise DeviceError(f"the tensor of shape {list(tensor.shape)} is on the host; call to_device first")
    check_allocated(tensor._storage.buffer)
    return tensor._storage


def axes_of(tensor: BaseTensor) -> Axes:
    """Return the dimension that each axis of the tensor's distribution truly splits, if that is known."""
    return tensor._axes


def is_whole(tensor: BaseTensor) -> bool:
    """Tell whether every device is known to hold all of the tensor."""
    return tensor._axes is not None and all(dim is None for dim in tensor._axes)


def as_tt_tensor(value: T) -> T:
    """Return `value`, unless it is no tensor of ours."""
    if not isinstance(value, BaseTensor):
        kind = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
        if kind.startswith("ttnn."):
            raise SpecError(f"expected a tt_tensor.Tensor, got {show(value)}")
        raise SpecError(f"expected a tt_tensor.Tensor, got {kind}; make one with from_numpy or from_torch")
    return value


def as_tt_tensors(values: Sequence[T]) -> list[T]:
    # A tensor iterates too, over its rows.
    if isinstance(values, BaseTensor) or not (items := as_items(values, "tensors")):
        raise SpecError(f"got {'one tensor' if isinstance(values, BaseTensor) else 'none'}; pass a list of tensors")
    return list(map(as_tt_tensor, items))
