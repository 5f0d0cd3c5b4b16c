"""The bytes that a mock board forgets: what each buffer holds on each chip, and how far that can be trusted."""

import enum
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tt_tensor import codec
from tt_tensor.codec import Stored
from tt_tensor.spec import MeshCoordinate

Chip = MeshCoordinate

# Listing ttnn's live buffers takes as long as a few ops, so it waits until there is something to gain.
_SWEEP_AFTER_BYTES = 32 << 20
_SWEEP_AFTER_BUFFERS = 4096
_SWEEP_WHEN_FREED_BYTES = 4 << 20


class Grade(enum.IntEnum):
    """How a shard compares with what a chip would hold. A result is no better than the worst of its inputs."""

    EXACT = 0
    EXACT_BUT_PADDING = 1  # a chip's kernel may leave anything there
    APPROXIMATE = 2
    UNKNOWN = 3


class Shard(NamedTuple):
    """What one chip holds. The bytes never change, so replicas share them. `cause` is why they are not exact."""

    stored: Stored | None
    grade: Grade = Grade.EXACT
    cause: str = ""


def unknown(cause: str) -> Shard:
    return Shard(None, Grade.UNKNOWN, cause)


class Site(NamedTuple):
    """Where an allocation starts. ttnn gives the address 0 to what it does not really allocate."""

    device: int
    memory: str
    address: int


class Part(NamedTuple):
    """Which of an allocation's bytes a tensor has. Views of other shards differ only in their `cores`."""

    address: int
    volume: int
    cores: str = ""


@dataclass(eq=False)
class Allocation:
    """One of ttnn's buffers. It has several `parts` only if a tensor views some of it, as after `narrow`."""

    site: Site
    volume: int = 0
    number: int = 0  # how many came before it
    in_dram: range = range(0)  # its addresses in the first bank, which no other bank exceeds
    parts: dict[Part, "Buffer"] = field(default_factory=dict)
    freed: bool = False


@dataclass(eq=False)
class Buffer:
    """The bytes that some tensors share. Each tensor reads them with its own spec."""

    allocation: Allocation
    volume: int
    shards: dict[Chip, Shard] = field(default_factory=dict)
    stands_for: Any = None  # what a rule wants to remember of bytes that it cannot make, until the next write

    def shard(self, chip: Chip) -> Shard:
        if shard := self.shards.get(chip):
            return shard
        return unknown("a buffer that was freed" if self.allocation.freed else "a buffer that nothing has written")

    def write(self, shards: Mapping[Chip, Shard]) -> None:
        self.shards.update(shards)
        self.stands_for = None

    def forget(self, chips: Iterable[Chip]) -> None:
        for chip in chips:
            self.shards.pop(chip, None)

    def spoil_other_parts(self, chips: Iterable[Chip], cause: str) -> None:
        for part in self.allocation.parts.values():
            if part is not self:
                part.write(dict.fromkeys(chips, unknown(cause)))


def _places_of(tensor: Any) -> list[tuple[object, ...]]:
    """Return where a tensor that is allocated core by core starts on each chip. Only its views can start there too."""
    device, core = tensor.device().id(), tensor.memory_config().shard_spec.grid.ranges()[0].start
    return [
        (device, *chip, core.x, core.y, tensor.experimental_per_core_buffer_address(chip, core))
        for chip in tensor.device_coords()
    ]


def _address_of(tensor: Any) -> int:
    """A tensor that is allocated core by core has no one address, and shares those that it has with others."""
    return 0 if tensor.is_per_core_allocated() else int(tensor.buffer_address())


class Memory:
    """All buffers of a process. A ttnn tensor does not tell us when it dies, so we ask ttnn's allocator."""

    def __init__(self, ttnn: Any) -> None:
        self._live_buffers = ttnn._ttnn.reports.get_buffers
        self._allocations: dict[int, Allocation] = {}  # by ttnn's id, which is never used again
        self._ids: dict[Site, int] = {}
        self._closed: set[int] = set()  # ttnn still calls these allocated
        self._keys_by_tensor: dict[int, int] = {}  # these two are for buffers that have no id
        self._keys_by_place: dict[tuple[object, ...], int] = {}
        self._new_bytes = 0
        self._new_buffers = 0
        self.count = 0  # of all allocations so far

    def is_live(self, tensor: Any) -> bool:
        return tensor.is_allocated() and self._key_of(tensor) not in self._closed

    def knows(self, tensor: Any) -> bool:
        return self._key_of(tensor) in self._allocations

    def buffer_of(self, tensor: Any) -> Buffer:
        allocation = self._allocations.get(self._key_of(tensor)) or self._add(tensor)
        part = Part(_address_of(tensor), tensor.volume())
        if part.volume < allocation.volume and (shards := tensor.memory_config().shard_spec):
            part = part._replace(cores=str(shards.grid))
        if part not in allocation.parts:
            allocation.parts[part] = Buffer(allocation, part.volume)
        return allocation.parts[part]

    def successor(self, buffer: Buffer) -> Buffer:
        """Return what now lies where a freed buffer did, if it has the same size. A trace reads by address."""
        site = buffer.allocation.site
        if not buffer.allocation.freed or site not in self._ids:
            return buffer
        return self._allocations[self._ids[site]].parts.get(Part(site.address, buffer.volume), buffer)

    def overwrite_dram(self, device_id: int, addresses: set[range], since: int, cause: str) -> None:
        """Spoil what lies at these addresses, if it was allocated once `count` had reached `since`."""
        for allocation in self._allocations.values():
            if allocation.number < since or allocation.site.device != device_id:
                continue
            own = allocation.in_dram
            if any(max(own.start, each.start) < min(own.stop, each.stop) for each in addresses):
                for buffer in allocation.parts.values():
                    buffer.write(dict.fromkeys(buffer.shards, unknown(cause)))

    def after_freeing(self, buffer: Buffer, device: Any, *, forced: bool) -> None:
        """Only the allocator knows whether another tensor still holds the buffer."""
        if not buffer.allocation.site.address:
            if forced:
                self._drop([key for key, each in self._allocations.items() if each is buffer.allocation])
        elif buffer.volume * len(buffer.shards) >= _SWEEP_WHEN_FREED_BYTES:
            self.sweep(device)
            codec.drop_spare()

    def sweep(self, device: Any) -> None:
        """Forget what ttnn has freed on `device`."""
        device_id = device.id()
        live = {Site(device_id, each.buffer_type.name, each.address) for each in self._live_buffers(device)}
        self._drop([key for site, key in self._ids.items() if site.device == device_id and site not in live])
        self._new_bytes = self._new_buffers = 0

    def close(self, device_id: int) -> None:
        keys = [key for key, each in self._allocations.items() if each.site.device == device_id]
        self._closed.update(keys)
        self._drop(keys)
        codec.drop_spare()

    def _key_of(self, tensor: Any) -> int:
        """A buffer that is allocated core by core has no id. It takes the key of the last one that lay in its place."""
        key: int | None = tensor.buffer_unique_id()
        if key is not None:
            return key
        if tensor.tensor_id not in self._keys_by_tensor:
            places, new_key = _places_of(tensor), -1 - tensor.tensor_id
            found = {self._keys_by_place.get(place, new_key) for place in places}
            key = self._keys_by_tensor[tensor.tensor_id] = found.pop() if len(found) == 1 else new_key
            self._keys_by_place.update(dict.fromkeys(places, key))
        return self._keys_by_tensor[tensor.tensor_id]

    def _add(self, tensor: Any) -> Allocation:
        device = tensor.device()
        if self._new_bytes >= _SWEEP_AFTER_BYTES or self._new_buffers >= _SWEEP_AFTER_BUFFERS:
            self.sweep(device)
        self._new_bytes += tensor.buffer_num_pages() * tensor.buffer_page_size() * device.get_num_devices()
        self._new_buffers += 1
        site = Site(device.id(), tensor.memory_config().buffer_type.name, _address_of(tensor))
        if site in self._ids:
            self._drop([self._ids[site]])
        if site.address:
            self._ids[site] = self._key_of(tensor)
        allocation = self._allocations[self._key_of(tensor)] = Allocation(site, tensor.volume(), self.count)
        if site.address and site.memory == "DRAM":
            pages = math.ceil(tensor.buffer_num_pages() / device.dram_grid_size().x)
            allocation.in_dram = range(site.address, site.address + pages * tensor.buffer_aligned_page_size())
        self.count += 1
        return allocation

    def _drop(self, keys: list[int]) -> None:
        for key in keys:
            allocation = self._allocations.pop(key)
            self._ids.pop(allocation.site, None)
            allocation.freed = True
            for buffer in allocation.parts.values():
                buffer.shards.clear()
            allocation.parts.clear()  # they refer to it, and the garbage collector may be long in coming
