"""The methods of `Tensor` that concern a device."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from tt_tensor import api
from tt_tensor.api.storage import HostStorage
from tt_tensor.arguments import named_as
from tt_tensor.spec import CoreCoord, Layout, MemoryConfig, MeshCoordinate

if TYPE_CHECKING:
    from tt_tensor.api.device import BufferPage, MeshBuffer, MeshDevice, StorageType
    from tt_tensor.api.device.storage import DeviceStorage
    from tt_tensor.api.tensor import Tensor
    from tt_tensor.device.queues import Queue


class DeviceMethods:
    _storage: HostStorage | DeviceStorage

    def to(
        self,
        device: MeshDevice | Layout | None = None,
        mem_config: MemoryConfig | None = None,
        cq_id: Queue = None,
        *,
        target_layout: Layout | None = None,
    ) -> Tensor:
        """Return the tensor on a device, or in another layout. Unlike `to_device`, it keeps its memory config."""
        tensor = cast("Tensor", self)
        layout = device if isinstance(device, Layout) else target_layout
        if layout is not None:
            return api.to_layout(tensor, layout)
        memory_config = tensor.memory_config() if mem_config is None else mem_config
        return api.to_device(tensor, cast("MeshDevice", device), memory_config, queue_id=cq_id)

    def cpu(self, blocking: bool = True, cq_id: Queue = None) -> Tensor:
        return api.from_device(cast("Tensor", self), blocking, queue_id=cq_id)

    def device(self) -> MeshDevice | None:
        """Return the mesh or submesh that holds the tensor, or None on the host."""
        return None if isinstance(self._storage, HostStorage) else self._storage.device

    def devices(self) -> list[MeshDevice | None]:
        return [self.device()]

    @named_as("Tensor.device_coords")
    def device_coords(self) -> list[MeshCoordinate]:
        """Return the coordinates of the chips that hold the tensor's data, row by row."""
        return list(api.device.transfers.on_device(cast("Tensor", self)).coords)

    def storage_type(self) -> StorageType:
        return api.StorageType.HOST if self.device() is None else api.StorageType.DEVICE

    def is_sharded(self) -> bool:
        """Tell whether the tensor is on a device, and sharded over its cores or banks."""
        return self.device() is not None and cast("Tensor", self).memory_config().is_sharded()

    def is_allocated(self) -> bool:
        return isinstance(self._storage, HostStorage) or self._storage.buffer.is_allocated()

    def deallocate(self, force: bool = False) -> None:
        """Free the device buffer, unless another tensor shares it. With `force`, free it for all of them."""
        api.deallocate(cast("Tensor", self), force)

    @named_as("Tensor.buffer_address")
    def buffer_address(self) -> int:
        return self._buffer().address()

    @named_as("Tensor.buffer_page_size")
    def buffer_page_size(self) -> int:
        return self._buffer().page_size()

    @named_as("Tensor.buffer_aligned_page_size")
    def buffer_aligned_page_size(self) -> int:
        return self._buffer().aligned_page_size()

    @named_as("Tensor.buffer_num_pages")
    def buffer_num_pages(self) -> int:
        return self._buffer().num_pages()

    @named_as("Tensor.buffer_pages")
    def buffer_pages(self) -> list[BufferPage]:
        """Return each page's bank or core and its address, in page order.

        >>> tt.to_device(tt.from_numpy(np.ones((2, 8))), tt.open_device(0)).buffer_pages()[1]
        BufferPage(index=1, bank=1, core=None, address=1048640)
        """
        return self._buffer().pages()

    def extract_shard(self, core: CoreCoord | int | None = None, *, core_id: int | None = None) -> Tensor:
        """Return what one core holds of a sharded tensor, as a host tensor. An int counts the cores in shard order.

        The shape is [1, 1, height, width] for a `ShardSpec`. For an `NdShardSpec` it is the shard shape, behind one
        more dimension if any core holds several shards. Values beyond the tensor's edge are undefined.
        """
        return api.device.extract_shard(cast("Tensor", self), core_id if core is None else core)

    def _buffer(self) -> MeshBuffer:
        return api.device.transfers.on_device(cast("Tensor", self)).buffer
