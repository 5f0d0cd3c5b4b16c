"""`Tensor`, which ties stored bytes to their spec and their places on a mesh."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tt_tensor import api
from tt_tensor.api.host_buffer import DistributedHostBuffer
from tt_tensor.api.methods.arrays import ArrayMethods
from tt_tensor.api.methods.device import DeviceMethods
from tt_tensor.api.methods.ops import OpMethods
from tt_tensor.api.storage import HostStorage
from tt_tensor.arguments import named
from tt_tensor.errors import DeviceError, SpecError
from tt_tensor.spec import DataType, Layout, MemoryConfig, Shape, TensorSpec, TensorTopology, Tile
from tt_tensor.spec.topology import SINGLE_DEVICE

if TYPE_CHECKING:
    from tt_tensor.api.device.storage import DeviceStorage

# For each axis of a distribution, the dimension that it truly splits, or None where it holds replicas.
# ttnn's topology can be stale or wrong about this. None as a whole means that we cannot tell either.
Axes = tuple[int | None, ...] | None


class Tensor(ArrayMethods, OpMethods, DeviceMethods):
    """Values stored as a Tenstorrent chip wants them, on the host or on an emulated device.

    On a mesh, `shape` and `spec` describe one device's shard.
    """

    _spec: TensorSpec
    _storage: HostStorage | DeviceStorage
    _topology: TensorTopology
    _axes: Axes

    @named
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Take ttnn's forms: `Tensor(array, data_type, ...)` or `Tensor(values, shape, data_type, layout, ...)`."""
        self._become(api.creation.construct(*args, **kwargs))

    @staticmethod
    def _of(
        spec: TensorSpec,
        storage: HostStorage | DeviceStorage,
        topology: TensorTopology = SINGLE_DEVICE,
        axes: Axes = (None,),
    ) -> Tensor:
        tensor = Tensor.__new__(Tensor)
        tensor._spec, tensor._storage, tensor._topology, tensor._axes = spec, storage, topology, axes
        return tensor

    def _become(self, other: Tensor) -> None:
        self.__dict__.update(other.__dict__)

    def _host(self) -> HostStorage:
        if not isinstance(self._storage, HostStorage):
            raise DeviceError(f"the tensor of shape {list(self.shape)} is on a device; call from_device first")
        return self._storage

    def _is_whole(self) -> bool:
        """Whether every device is known to hold all of the tensor."""
        return self._axes is not None and all(dim is None for dim in self._axes)

    @property
    def spec(self) -> TensorSpec:
        return self._spec

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def padded_shape(self) -> Shape:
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
        return self._topology

    def volume(self) -> int:
        """Return the number of stored values, padding included."""
        return math.prod(self.padded_shape)

    def logical_volume(self) -> int:
        return math.prod(self.shape)

    def host_buffer(self) -> DistributedHostBuffer:
        """Return the stored bytes of each shard."""
        return DistributedHostBuffer(self._host())


def as_tt_tensor(value: object) -> Tensor:
    """Return `value` if it is a `Tensor`, and otherwise refuse it in the name of `call`."""
    if not isinstance(value, Tensor):
        kind = f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")
        raise SpecError(f"expected a tt_tensor.Tensor, got {kind}; make one with from_numpy or from_torch")
    return value
