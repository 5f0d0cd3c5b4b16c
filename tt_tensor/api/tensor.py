"""`Tensor`: `BaseTensor`, with its constructor and the method forms of the functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from numpy.typing import DTypeLike, NDArray

from tt_tensor.api.constructor import construct
from tt_tensor.api.conversion import exporting
from tt_tensor.api.host_buffer import DistributedHostBuffer
from tt_tensor.api.op_methods import OpMethods
from tt_tensor.api.printing import describe
from tt_tensor.arguments import named
from tt_tensor.core.extracting import extract_shard
from tt_tensor.core.transfers import from_device, to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import Queue, queued
from tt_tensor.distributed import MeshToTensor
from tt_tensor.errors import ConversionError, SpecError
from tt_tensor.host_ops.clone import clone
from tt_tensor.host_ops.to_layout import to_layout
from tt_tensor.spec import CoreCoord, Layout, MemoryConfig

if TYPE_CHECKING:
    import torch

__all__ = ["Tensor"]


class Tensor(OpMethods):
    """Values stored as a Tenstorrent chip wants them, on the host or on an emulated device.

    On a mesh, `shape` and `spec` describe one device's shard.

    `Tensor(array, data_type)` converts as `from_numpy` does, and names the memory config `mem_config`.
    `Tensor(data, shape, data_type, layout)` takes numbers in row-major order. `Tensor(t)` and `copy.copy(t)` share a
    buffer, and `copy.deepcopy(t)` is `clone(t)`.

    Indexing takes integers, slices with any step, `...` and None, and iterating gives `t[0]`, `t[1]` and so on. `repr`
    follows `np.set_printoptions`, and shows the first four distinct shards. A host tensor can be pickled, but only
    `dump_tensor` writes a lasting format.
    """

    @named
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Take ttnn's forms: `Tensor(array, data_type, ...)` or `Tensor(values, shape, data_type, layout, ...)`."""
        self._become(construct(*args, **kwargs))

    @named
    @queued
    def to(
        self,
        device: MeshDevice | Layout | None = None,
        mem_config: MemoryConfig | None = None,
        cq_id: Queue = None,
        *,
        target_layout: Layout | None = None,
    ) -> Tensor:
        """Return the tensor on a device, or in another layout. Unlike `to_device`, it keeps its memory config."""
        if isinstance(device, Layout):
            return to_layout(self, device)
        tensor = self if target_layout is None else to_layout(self, target_layout)
        if device is None and target_layout is not None:
            return tensor
        memory_config = tensor.memory_config() if mem_config is None else mem_config
        return to_device(tensor, cast("MeshDevice", device), memory_config, queue_id=cq_id)

    @named
    @queued
    def cpu(self, blocking: bool = True, cq_id: Queue = None) -> Tensor:
        """The same as `from_device`."""
        return from_device(self, blocking, queue_id=cq_id)

    def extract_shard(self, core: CoreCoord | int | None = None, *, core_id: int | None = None) -> Tensor:
        """Return what one core holds of a sharded tensor, as a host tensor. An int counts the cores in shard order.

        The shape is [1, 1, height, width] for a `ShardSpec`. For an `NdShardSpec` it is the shard shape, behind one
        more dimension if any core holds several shards. Values beyond the tensor's edge are undefined.
        """
        return extract_shard(self, core_id if core is None else core)

    @named
    def host_buffer(self) -> DistributedHostBuffer:
        """Return the stored bytes of each shard."""
        return DistributedHostBuffer(self._host())

    def to_numpy(self, mesh_composer: MeshToTensor | None = None) -> NDArray[Any]:
        """The same as the function `to_numpy`."""
        return exporting.to_numpy(self, mesh_composer=mesh_composer)

    def to_torch(self, mesh_composer: MeshToTensor | None = None) -> torch.Tensor:
        """The same as the function `to_torch`."""
        return exporting.to_torch(self, mesh_composer=mesh_composer)

    def to_torch_with_padded_shape(self) -> torch.Tensor:
        """Return the values and their padding."""
        return exporting.to_torch_with_padded_shape(self)

    @named
    def to_list(self) -> Any:
        """Return the values as nested lists of Python numbers. A mesh tensor is put together, as by `to_numpy`.

        >>> tt.ones([1, 2], tt.bfloat8_b).to_list()
        [[1.0, 1.0]]
        """
        return self.to_numpy().tolist()

    @named
    def item(self) -> Any:
        """Return the only value, as a Python number.

        >>> tt.full([1, 1], 7, tt.int32).item()
        7
        """
        shape: Sequence[int] = self.shape
        if math.prod(shape) == 1:
            values = self.to_numpy()
            if values.size == 1:
                return values.item()
            shape = values.shape
        raise SpecError(f"the shape {list(shape)} has {math.prod(shape)} values; index one, or call to_list")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ConversionError("a tensor's values are decoded into a new array; leave out copy=False")
        return exporting.to_numpy(self, dtype, mesh_composer=None)

    def __repr__(self) -> str:
        return describe(self)

    def __copy__(self) -> Tensor:
        return type(self)(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return clone(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._spec, self._host(), self._topology, self._axes)
