"""ttnn's tensors and the memory that shadows them: finding a tensor's bytes, and copying them in and out."""

import ctypes
import functools
import math
import os
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from tt_tensor.bridge.handover import shard_of
from tt_tensor.bridge.peer import our_spec
from tt_tensor.codec import Stored
from tt_tensor.core import windows
from tt_tensor.core.storage import HostStorage
from tt_tensor.errors import Error
from tt_tensor.mock.backing import found_in_file
from tt_tensor.mock.calls import NoValues, Operand
from tt_tensor.mock.findings import Doubt, Peaks, note_once
from tt_tensor.mock.memory import Allocation, Buffer, Chip, Grade, Memory, Shard, Site, unknown
from tt_tensor.mock.movers import respecified
from tt_tensor.spec import MeshCoordinateRange, MeshShape, TensorSpec

_NAN_BYTE = 0xFF  # a run of these is NaN in every float format, block floats included
_MOST_KINDS_OF_SPECS = 4096

# The file that this thread is loading or caching, if there is one.
file_in_use: ContextVar[str | None] = ContextVar("file in use", default=None)


@functools.cache
def _mesh(sizes: tuple[int, ...]) -> tuple[MeshShape, tuple[Chip, ...]]:
    return MeshShape(sizes), tuple(MeshCoordinateRange(MeshShape(sizes)))


def _spec_of(tensor: Any) -> TensorSpec | None:
    try:
        return our_spec(tensor.spec, tensor.padded_shape)
    except Error:
        return None


class Shadow:
    """What a process holds beside its mock board."""

    def __init__(self, ttnn: Any, folder: Path) -> None:
        self.ttnn = ttnn
        self.memory = Memory(ttnn)
        self.doubt = Doubt(folder)
        self.divided: set[int] = set()  # the devices on which the program has loaded sub-devices
        self.graph_captures: list[bool] = []  # of each one that is open, whether it keeps all work from the chips
        self._peaks = Peaks(ttnn)
        self._on_device = ttnn.StorageType.DEVICE
        self._specs: dict[tuple[int, ...], list[tuple[Any, TensorSpec | None]]] = {}  # ttnn's, with ours
        self._files: dict[int, str] = {}  # that may hold the bytes of a host tensor, by its id

    @property
    def is_dry(self) -> bool:
        """Whether ttnn only checks the calls, so that a chip would write nothing."""
        return any(self.graph_captures)

    def is_on_device(self, tensor: Any) -> bool:
        return bool(tensor.storage_type() == self._on_device)

    def operand(self, tensor: Any) -> Operand:
        """Describe a tensor on a device."""
        if not self.memory.knows(tensor):
            self._peaks.after_allocating(tensor)
        sizes = tensor.device().shape  # iterating over it would end in a C++ exception, which is slow
        mesh_shape, chips = _mesh(tuple(map(sizes.__getitem__, range(sizes.dims()))))
        if len(coords := tensor.device_coords()) < len(chips):
            chips = tuple(Chip(list(at)) for at in coords)
        return Operand(self.memory.buffer_of(tensor), chips, mesh_shape, self._known_spec(tensor))

    def _known_spec(self, tensor: Any) -> TensorSpec | None:
        """Translating a spec takes as long as a small op, and a model has few. ttnn's compare, but do not hash."""
        theirs = tensor.spec
        if len(self._specs) > _MOST_KINDS_OF_SPECS:
            self._specs.clear()
        # Their comparison overlooks whether a tile is transposed.
        kind = tensor.volume(), tensor.logical_volume(), hash(theirs.memory_config), theirs.tile.transpose_of_faces
        alike = self._specs.setdefault(kind, [])
        for other, ours in alike:
            if other == theirs:
                return ours
        alike.append((theirs, _spec_of(tensor)))
        return alike[-1][1]

    def host_operand(self, tensor: Any) -> Operand:
        """Describe a tensor on the host, with a copy of its bytes: ttnn or torch may change them afterwards."""
        views = self._host_storage(tensor)
        if in_file := found_in_file(views, self._files.get(tensor.tensor_id) or file_in_use.get()):
            return self.on_host(HostStorage(views.mesh_shape, in_file), _spec_of(tensor), doubt="")
        return self.on_host(views.map(windows.copied), _spec_of(tensor), self.doubt.cause())

    def on_host(self, storage: HostStorage, spec: TensorSpec | None, doubt: str) -> Operand:
        """Describe bytes that never change. With a `doubt`, they count as approximate."""
        grade = Grade.APPROXIMATE if doubt else Grade.EXACT
        shards = {at: Shard(stored, grade, doubt) for at, stored in storage.shards.items()}
        volume = math.prod(spec.padded_shape) if spec else 0
        buffer = Buffer(Allocation(Site(-1, "host", 0)), volume, shards)
        return Operand(buffer, tuple(shards), storage.mesh_shape, spec, on_host=True)

    def upload(self, source: Operand, target: Operand, call: str) -> None:
        """Give a tensor on a device the bytes of one on the host. One with no mesh of its own goes to every chip."""
        if self.is_dry:
            return
        shards = source.shards()
        if len(shards) == 1:
            shards = dict.fromkeys(target.chips, *shards.values())
        elif source.mesh_shape != target.mesh_shape and len(shards) == len(target.chips):
            shards = dict(zip(target.chips, shards.values(), strict=True))
        try:
            fitted = _fitted(shards, source.spec, target.spec)
        except (NoValues, Error, ValueError):
            fitted = dict.fromkeys(shards, unknown(f"{call}, with a tensor of a kind that tt_tensor does not know"))
        target.buffer.write(fitted)
        target.buffer.spoil_other_parts(fitted, f"{call}, which wrote to another view of the buffer")

    def download(self, source: Operand, host: Any, call: str, *, is_text: bool = False) -> None:
        """Fill the host buffers that ttnn has made. Text is taken to go no further than to a reader."""
        views, shards = self._host_storage(host).shards, source.shards()
        if len(views) == len(shards):
            shards = dict(zip(views, shards.values(), strict=True))
        for at, shard in shards.items():
            view = views[at]
            if shard.stored is not None and shard.stored.nbytes != view.nbytes:
                shard = unknown("a tensor that has another size on the host")
            if shard.stored is None:
                self._blank(view, host)
                note_once("unknown read", call=call, cause=shard.cause)
            else:
                ctypes.memmove(view.ctypes.data, shard.stored.ctypes.data, view.nbytes)
            if shard.grade >= Grade.APPROXIMATE and not is_text:
                self.doubt.arise(f"{call} had read an inexact value, from {shard.cause}")

    def give_unknown(self, hosts: list[Any], call: str, cause: str) -> None:
        """ttnn has read the mock by itself, to make these tensors on the host or some other result."""
        for host in hosts:
            for view in self._host_storage(host).distinct():
                self._blank(view, host)
        note_once("unknown read", call=call, cause=cause)
        self.doubt.arise(f"{call} had read an inexact value, from {cause}")

    def lean_on(self, tensor: Any, path: str) -> None:
        """Keep the tensor's bytes in a file that has just been read or written, if they are the same."""
        if not self.is_on_device(tensor):
            self._files[tensor.tensor_id] = os.path.abspath(path)
            return
        operand = self.operand(tensor)
        held = {at: shard.stored for at, shard in operand.shards().items() if shard.stored is not None}
        if held and (in_file := found_in_file(HostStorage(operand.mesh_shape, held), os.path.abspath(path))):
            before = operand.buffer.shards
            before.update({at: before[at]._replace(stored=stored) for at, stored in in_file.items()})

    def _host_storage(self, tensor: Any) -> HostStorage:
        """Return views of ttnn's own buffers."""
        buffer = tensor.host_buffer()
        mesh_shape, chips = _mesh(tuple(buffer.shape()))
        views = {at: view for at in chips if (view := shard_of(self.ttnn, buffer, at)) is not None}
        distinct = {view.ctypes.data: view for view in views.values()}
        return HostStorage(mesh_shape, {at: distinct[view.ctypes.data] for at, view in views.items()})

    def _blank(self, view: Stored, host: Any) -> None:
        is_integer = "INT" in host.dtype.name
        ctypes.memset(view.ctypes.data, 0 if is_integer else _NAN_BYTE, view.nbytes)


def _fitted(shards: Mapping[Chip, Shard], old: TensorSpec, new: TensorSpec) -> dict[Chip, Shard]:
    """A memory config may pad a tensor otherwise than the host did."""
    fitted: dict[int, Shard] = {}
    for shard in shards.values():
        if id(shard.stored) not in fitted:
            stored = None if shard.stored is None else respecified(shard.stored, old, new)
            fitted[id(shard.stored)] = shard._replace(stored=stored)
    return {at: fitted[id(shard.stored)] for at, shard in shards.items()}
