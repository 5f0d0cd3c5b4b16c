"""Questions about where a tensor is."""

import math

import numpy as np

from tt_tensor.api.device.storage import StorageType
from tt_tensor.api.device.transfers import on_device
from tt_tensor.api.storage import HostStorage
from tt_tensor.api.tensor import Tensor, as_tt_tensor
from tt_tensor.errors import DeviceError
from tt_tensor.host_ops import codec
from tt_tensor.spec import CoreCoord, MemoryConfig
from tt_tensor.spec.cores import as_core
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import show


def is_tensor_storage_on_device(tensor: Tensor) -> bool:
    return as_tt_tensor(tensor, "is_tensor_storage_on_device").device() is not None


def has_storage_type_of(tensor: Tensor, storage_type: StorageType) -> bool:
    return as_tt_tensor(tensor, "has_storage_type_of").storage_type() is storage_type


def is_sharded(tensor: Tensor) -> bool:
    return as_tt_tensor(tensor, "is_sharded").is_sharded()


def get_memory_config(tensor: Tensor) -> MemoryConfig | None:
    """Return the memory config of an allocated device tensor, and None for any other."""
    held = as_tt_tensor(tensor, "get_memory_config").device() is not None and tensor.is_allocated()
    return tensor.memory_config() if held else None


def extract_shard(tensor: Tensor, core: CoreCoord | int | None) -> Tensor:
    call = "extract_shard"
    storage, config = on_device(tensor, call), tensor.memory_config()
    if config.nd_shard_spec is None:
        raise DeviceError(f"{call}: the tensor is interleaved, so it has no shards; use buffer_pages to find its pages")
    paging = storage.buffer._paging
    if isinstance(core, int | np.integer):
        index = int(core)
    else:
        at = as_core(core, call, "core")
        index = paging.banks.index((at.x, at.y)) if (at.x, at.y) in paging.banks else -1
    if not 0 <= index < len(paging.banks):
        raise DeviceError(
            f"{call}: core {show(core)} holds no shard; name one of {list(paging.banks)}, or its index there"
        )

    count, shard = len(paging.shards_in(index)), config.nd_shard_spec.shard_shape
    if not config._given_as_nd:
        shape = list(shard.to_rank(4))
    else:
        shape = [count, *shard] if paging.shards_per_bank > 1 else list(shard)
    pages = count * math.prod(paging.shard)
    slots = {at: storage.buffer._read_slots(storage.device._chips[at], index, pages, call) for at in storage.coords}
    shards = HostStorage(storage.mesh_shape, {at: codec.freeze(stored) for at, stored in slots.items()})
    axes = tensor._axes if tensor._axes is not None and all(dim is None for dim in tensor._axes) else None
    return Tensor._of(make_spec(shape, tensor.dtype, tensor.layout, None, tensor.tile), shards, tensor._topology, axes)
