"""Reading one core's shards out of a device tensor."""

import math

import numpy as np

from tt_tensor import codec
from tt_tensor.arguments import named, show
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import T
from tt_tensor.errors import DeviceError
from tt_tensor.spec import CoreCoord
from tt_tensor.spec.cores import as_core
from tt_tensor.spec.tensor_spec import make_spec


@named
def extract_shard(tensor: T, core: CoreCoord | int | None) -> T:
    storage, config = tensor._on_device(), tensor.memory_config()
    if config.nd_shard_spec is None:
        raise DeviceError("the tensor is interleaved, so it has no shards; use buffer_pages to find its pages")
    paging = storage.buffer._paging
    if isinstance(core, int | np.integer):
        index = int(core)
    else:
        at = as_core(core, "core")
        index = paging.banks.index((at.x, at.y)) if (at.x, at.y) in paging.banks else -1
    if not 0 <= index < len(paging.banks):
        raise DeviceError(f"core {show(core)} holds no shard; name one of {list(paging.banks)}, or its index there")

    count, shard = len(paging.shards_in(index)), config.nd_shard_spec.shard_shape
    if not config._given_as_nd:
        shape = list(shard.to_rank(4))
    else:
        shape = [count, *shard] if paging.shards_per_bank > 1 else list(shard)
    pages = count * math.prod(paging.shard)
    slots = {at: storage.buffer._read_slots(storage.device._chips[at], index, pages) for at in storage.coords}
    shards = HostStorage(storage.mesh_shape, {at: codec.freeze(stored) for at, stored in slots.items()})
    axes = tensor._axes if tensor._is_whole() else None
    return tensor._of(make_spec(shape, tensor.dtype, tensor.layout, None, tensor.tile), shards, tensor._topology, axes)
