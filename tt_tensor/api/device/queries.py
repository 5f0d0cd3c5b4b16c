"""Questions about where a tensor is."""

from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.core.storage import StorageType
from tt_tensor.core.tensor import as_tt_tensor
from tt_tensor.spec import MemoryConfig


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
