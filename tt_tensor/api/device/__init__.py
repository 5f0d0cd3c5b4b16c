"""Tensors on the emulated device."""

from tt_tensor.api.device.allocation import allocate_tensor_on_device, allocate_tensor_on_host, deallocate
from tt_tensor.api.device.pictures import visualize_memory, visualize_mesh_device, visualize_tensor
from tt_tensor.api.device.queries import get_memory_config, has_storage_type_of, is_sharded, is_tensor_storage_on_device
from tt_tensor.api.device.reuse import to_host, to_spec
from tt_tensor.core.storage import DEVICE_STORAGE_TYPE, StorageType
from tt_tensor.core.transfers import copy_device_to_host_tensor, copy_host_to_device_tensor, from_device, to_device
from tt_tensor.device.allocator import MemoryView
from tt_tensor.device.boards import Arch
from tt_tensor.device.buffer import BufferPage, MeshBuffer
from tt_tensor.device.memory import allocate_buffer, get_memory_view
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.opening import (
    close_device,
    close_mesh_device,
    create_mesh_device,
    manage_device,
    open_device,
    open_mesh_device,
    synchronize_device,
)
from tt_tensor.device.queues import QueueId, TransferStats

Device = MeshDevice

__all__ = [
    "DEVICE_STORAGE_TYPE",
    "Arch",
    "BufferPage",
    "Device",
    "MemoryView",
    "MeshBuffer",
    "MeshDevice",
    "QueueId",
    "StorageType",
    "TransferStats",
    "allocate_buffer",
    "allocate_tensor_on_device",
    "allocate_tensor_on_host",
    "close_device",
    "close_mesh_device",
    "copy_device_to_host_tensor",
    "copy_host_to_device_tensor",
    "create_mesh_device",
    "deallocate",
    "from_device",
    "get_memory_config",
    "get_memory_view",
    "has_storage_type_of",
    "is_sharded",
    "is_tensor_storage_on_device",
    "manage_device",
    "open_device",
    "open_mesh_device",
    "synchronize_device",
    "to_device",
    "to_host",
    "to_spec",
    "visualize_memory",
    "visualize_mesh_device",
    "visualize_tensor",
]
