"""`Tensor`, and the functions that make, convert and store tensors."""

from tt_tensor.api.cache import as_tensor
from tt_tensor.api.convert import distribute, to_numpy, to_torch
from tt_tensor.api.create import (
    arange,
    empty,
    empty_like,
    from_buffer,
    from_bytes,
    from_numpy,
    from_torch,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from tt_tensor.api.device import (
    allocate_tensor_on_device,
    allocate_tensor_on_host,
    deallocate,
    get_memory_config,
    has_storage_type_of,
    is_sharded,
    is_tensor_storage_on_device,
    to_host,
    to_spec,
)
from tt_tensor.api.files import DumpTensorMode, dump_tensor, load_tensor
from tt_tensor.api.host_buffer import DistributedHostBuffer, HostBuffer
from tt_tensor.api.mesh import (
    aggregate_tensor,
    combine_device_tensors,
    distribute_tensor,
    from_host_shards,
    get_device_tensors,
    redistribute,
)
from tt_tensor.api.tensor import Tensor
from tt_tensor.api.visualize import visualize_memory, visualize_mesh_device, visualize_tensor
from tt_tensor.core.storage import DEVICE_STORAGE_TYPE, StorageType
from tt_tensor.core.transfers import copy_device_to_host_tensor, copy_host_to_device_tensor, from_device, to_device
from tt_tensor.device.allocator import MemoryView
from tt_tensor.device.boards import Arch
from tt_tensor.device.buffer import BufferPage, MeshBuffer, allocate_buffer, get_memory_view
from tt_tensor.device.mesh_device import (
    MeshDevice,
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
    "DistributedHostBuffer",
    "DumpTensorMode",
    "HostBuffer",
    "MemoryView",
    "MeshBuffer",
    "MeshDevice",
    "QueueId",
    "StorageType",
    "Tensor",
    "TransferStats",
    "aggregate_tensor",
    "allocate_buffer",
    "allocate_tensor_on_device",
    "allocate_tensor_on_host",
    "arange",
    "as_tensor",
    "close_device",
    "close_mesh_device",
    "combine_device_tensors",
    "copy_device_to_host_tensor",
    "copy_host_to_device_tensor",
    "create_mesh_device",
    "deallocate",
    "distribute",
    "distribute_tensor",
    "dump_tensor",
    "empty",
    "empty_like",
    "from_buffer",
    "from_bytes",
    "from_device",
    "from_host_shards",
    "from_numpy",
    "from_torch",
    "full",
    "full_like",
    "get_device_tensors",
    "get_memory_config",
    "get_memory_view",
    "has_storage_type_of",
    "is_sharded",
    "is_tensor_storage_on_device",
    "load_tensor",
    "manage_device",
    "ones",
    "ones_like",
    "open_device",
    "open_mesh_device",
    "redistribute",
    "synchronize_device",
    "to_device",
    "to_host",
    "to_numpy",
    "to_spec",
    "to_torch",
    "visualize_memory",
    "visualize_mesh_device",
    "visualize_tensor",
    "zeros",
    "zeros_like",
]
