"""Where a tensor's bytes are."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NoReturn

from tt_tensor import codec
from tt_tensor.codec import Stored
from tt_tensor.core.pedigree import left_in_files, require_same_chips
from tt_tensor.device.buffer import MeshBuffer, let_go, read_shards, write_shards
from tt_tensor.device.mesh_device import MeshDevice, board_of
from tt_tensor.errors import DeviceError
from tt_tensor.serialization.mapping import is_mapped
from tt_tensor.spec import MeshCoordinate, MeshShape
from tt_tensor.spec.value import Choice

ORIGIN = MeshCoordinate([0, 0])
ONE_DEVICE = MeshShape(1, 1)


@dataclass(eq=False, slots=True)
class HostStorage:
    """Read-only stored bytes for each coordinate that holds a shard. Replicas are one array object."""

    mesh_shape: MeshShape
    shards: Mapping[MeshCoordinate, Stored]

    @staticmethod
    def single(stored: Stored) -> HostStorage:
        return HostStorage(ONE_DEVICE, {ORIGIN: stored})

    def distinct(self) -> list[Stored]:
        """Each buffer once, however many replicas share it."""
        return list({id(stored): stored for stored in self.shards.values()}.values())

    def map(self, change: Callable[[Stored], Stored]) -> HostStorage:
        """Apply `change` once to each buffer, so that replicas stay replicas."""
        changed = {id(stored): change(stored) for stored in self.distinct()}
        return HostStorage(self.mesh_shape, {at: changed[id(stored)] for at, stored in self.shards.items()})

    def __reduce__(self) -> tuple[Callable[..., HostStorage], tuple[object, ...]]:
        return _unpickle, (self.mesh_shape, dict(self.shards))


def _unpickle(mesh_shape: MeshShape, shards: Mapping[MeshCoordinate, Stored]) -> HostStorage:
    for stored in shards.values():
        stored.flags.writeable = False
    return HostStorage(mesh_shape, shards)


class StorageType(Choice):
    """Where a tensor is."""

    HOST = 0
    DEVICE = 1


DEVICE_STORAGE_TYPE = StorageType.DEVICE


class DeviceStorage:
    """One tensor's hold on a buffer. `coords` are the chips that hold its data, in row-major order.

    Two tensors never share one of these: the second gets its own from `share`, so that users can be counted.
    """

    def __init__(
        self, buffer: MeshBuffer, coords: Iterable[MeshCoordinate], users: weakref.WeakSet[DeviceStorage] | None = None
    ) -> None:
        self.buffer = buffer
        self.coords = tuple(sorted(coords))
        self._users = weakref.WeakSet() if users is None else users
        self._users.add(self)

    @property
    def device(self) -> MeshDevice:
        return self.buffer.device()

    @property
    def mesh_shape(self) -> MeshShape:
        return self.device.shape

    def share(self, coords: Iterable[MeshCoordinate] | None = None) -> DeviceStorage:
        """Return a storage for another tensor on the same buffer: on `coords`, or on the same chips."""
        return DeviceStorage(self.buffer, self.coords if coords is None else coords, self._users)

    def deallocate(self, force: bool) -> None:
        if force or len(self._users) == 1:
            self.buffer.deallocate()
            codec.drop_spare()  # the host's copy on the way in may have left it

    def read(self, *, counted: bool = True) -> HostStorage:
        shards = read_shards(self.buffer, self.coords, counted=counted)
        return HostStorage(self.mesh_shape, {at: codec.freeze(stored) for at, stored in shards.items()})

    def write(self, host: HostStorage, *, counted: bool = True) -> None:
        """Write each shard to the chip at its coordinate. Those chips are then the ones that hold data."""
        board = board_of(self.device)
        require_same_chips(host.distinct(), lambda made: (made.arch, made.dram_banks) == (board.arch, board.dram_banks))
        in_files = left_in_files(host.distinct())
        shards = {at: in_files.get(id(stored), stored) for at, stored in host.shards.items()}
        write_shards(self.buffer, shards, counted=counted, keep=_is_worth_keeping(host))
        self.coords = tuple(sorted(host.shards))

    def leave_in_files(self, host: HostStorage) -> None:
        """Free the memory of the shards that `read` gave as `host`, where a file holds them by now."""
        in_files = left_in_files(host.distinct())
        for stored in host.distinct():
            if id(stored) in in_files:
                let_go(self.buffer, stored, in_files[id(stored)])

    def __reduce__(self) -> NoReturn:
        raise DeviceError("a tensor on a device cannot be pickled; call from_device first")


def _is_worth_keeping(host: HostStorage) -> bool:
    """A device shares host bytes, unless a mapped file can change them or they keep a much larger buffer alive."""
    distinct = host.distinct()
    owners = {id(stored.base): getattr(stored.base, "nbytes", 0) for stored in distinct}
    return not any(map(is_mapped, distinct)) and sum(owners.values()) <= 2 * sum(stored.nbytes for stored in distinct)
