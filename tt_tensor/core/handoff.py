"""How a tensor's bytes get from a DataLoader's worker to the main process.

A pickle is copied four times on its way through the loader's pipe. So a worker writes large shards to a file in memory
and sends its descriptor, which the main process maps. That is one copy, as for a torch tensor. As in torch, the worker
must be alive when its batch arrives. Other processes need not be, so they send plain pickles.
"""

import contextlib
import os
from collections.abc import Callable, Mapping
from multiprocessing import reduction
from typing import Any

from tt_tensor.codec.buffers import CACHE_LINE
from tt_tensor.core.storage import HostStorage
from tt_tensor.native import _native
from tt_tensor.spec import MeshCoordinate, MeshShape
from tt_tensor.spec.value import round_up
from tt_tensor.threads import is_loader_worker

# Below this, the pipe is faster than passing a descriptor.
_SHARED_FROM = 1 << 17


def share_with_loaders() -> None:
    """Send large tensors from a DataLoader's workers through shared memory, on systems that have files in memory."""
    if hasattr(os, "memfd_create"):
        reduction.ForkingPickler.register(HostStorage, _send)


def _send(storage: HostStorage) -> tuple[Callable[..., HostStorage], tuple[object, ...]]:
    if is_loader_worker() and sum(stored.size for stored in storage.distinct()) >= _SHARED_FROM:
        # The system may have no memory or descriptor to give. A queue drops what it cannot pickle, and the loader
        # would then wait for that batch for ever.
        with contextlib.suppress(OSError):
            return _receive, _shared(storage)
    return storage.__reduce__()


def _shared(storage: HostStorage) -> tuple[object, ...]:
    """Write the shards to a file in memory, and return the arguments of `_receive`."""
    distinct = storage.distinct()
    size = distinct[0].size
    step = round_up(size, CACHE_LINE)
    starts = {id(stored): number * step for number, stored in enumerate(distinct)}
    # Writing is faster than filling a mapping, which takes a fault for each page.
    with open(os.memfd_create("tt_tensor"), "wb") as file:
        for stored in distinct:
            file.seek(starts[id(stored)])
            file.write(stored.data)
        file.flush()
        handle = reduction.DupFd(file.fileno())
    return handle, storage.mesh_shape, {at: starts[id(each)] for at, each in storage.shards.items()}, size


def _receive(handle: Any, mesh_shape: MeshShape, starts: Mapping[MeshCoordinate, int], size: int) -> HostStorage:
    # Our mappings hold no descriptor, so a program can keep more batches than it may open files.
    with open(handle.detach(), "rb") as file:
        watch = _native.Watch("tt_tensor: fatal: the memory of a batch from a DataLoader was lost\n")
        block = _native.map_file(file.fileno(), max(starts.values()) + size, watch)
    views = {start: block[start : start + size] for start in starts.values()}
    return HostStorage(mesh_shape, {at: views[start] for at, start in starts.items()})
