"""A buffer, which is the same range of addresses on every chip of a mesh: using one, and allocating one."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, overload

import numpy as np

from tt_tensor.arguments import as_device_number, named
from tt_tensor.device.allocator import MemoryView
from tt_tensor.device.images import Bytes, Elsewhere, Images
from tt_tensor.device.mesh_device import MeshDevice, allocator_of, as_device, board_of, check_open, chips_of
from tt_tensor.device.pages import Bank, Paging, interleaved, paging_of
from tt_tensor.device.queues import Queue, check_queue, queued, queues_of
from tt_tensor.errors import DeviceError, OutOfMemoryError
from tt_tensor.lock import LOCK
from tt_tensor.spec import BufferType, CoreCoord, MeshCoordinate, TensorSpec


class BufferPage(NamedTuple):
    """Where a page is: in a DRAM `bank` or on a `core`. The other of the two is None."""

    index: int  # type: ignore[assignment]  # hides tuple.index
    bank: int | None
    core: CoreCoord | None
    address: int


class MeshBuffer:
    """Pages of bytes on a device, with no dtype or shape. Made by `allocate_buffer`, and freed with its last user.

    A write goes to all chips unless `coord` names one. On a mesh of several chips, a read needs `coord`.
    """

    def __init__(self, device: MeshDevice, paging: Paging) -> None:
        self._device = device
        self._paging = paging
        self._images: Images | None = Images(paging)
        self._address = 0
        self._release: weakref.finalize[..., MeshBuffer] | None = None
        with LOCK:
            allocator = allocator_of(device, paging.region)
            if paging.reservation:
                self._address = allocator.allocate(paging.reservation)
                self._release = weakref.finalize(self, allocator.release, self._address, paging.reservation)
                self._release.atexit = False
            device._buffers.add(self)
            device._note_dram()

    def device(self) -> MeshDevice:
        return self._device

    def buffer_type(self) -> BufferType:
        return self._paging.region

    @named
    def address(self) -> int:
        """Return where the buffer starts in each of its banks."""
        self._live()
        return self._address

    def page_size(self) -> int:
        return self._paging.page_size

    def aligned_page_size(self) -> int:
        """Return the distance from one page to the next in a bank."""
        return self._paging.stride

    def num_pages(self) -> int:
        return self._paging.num_pages

    def size(self) -> int:
        return self.num_pages() * self.page_size()

    def is_allocated(self) -> bool:
        return self._images is not None

    @named
    def pages(self) -> list[BufferPage]:
        """Return where each page is, in page order. The answer is the same on every chip."""
        self._live()
        paging = self._paging
        if not paging.num_pages:
            return []
        places = [(x, None) if paging.in_dram else (None, CoreCoord(x, y)) for x, y in paging.banks]
        banks, offsets = paging.locate(0, paging.num_pages)
        found = enumerate(zip(banks.tolist(), (offsets + self._address).tolist(), strict=True))
        return [BufferPage._make((index, *places[bank], address)) for index, (bank, address) in found]

    @named
    @queued
    def write(
        self, data: Any, first_page: int = 0, *, coord: MeshCoordinate | None = None, queue_id: Queue = None
    ) -> None:
        """Write whole pages, from `first_page` on, to the chip at `coord` or else to all.

        `data` is bytes, or a NumPy array of any dtype whose bytes are taken in row-major order.
        """
        pages = _as_bytes(data)
        first = as_device_number(first_page, "first_page", 0, self.num_pages())
        if pages.size % self.page_size() or pages.size // self.page_size() > self.num_pages() - first:
            raise DeviceError(
                f"got {pages.size} bytes for page {first} onwards; pass up to {self.num_pages() - first} "
                f"whole pages of {self.page_size()} bytes"
            )
        chips = chips_of(self._device).values() if coord is None else [self._device._chip_at(coord)]
        check_queue(queue_id, self._queues)
        self._write(dict.fromkeys(chips, pages), first)

    @named
    @queued
    def read(
        self,
        first_page: int = 0,
        num_pages: int | None = None,
        *,
        coord: MeshCoordinate | None = None,
        queue_id: Queue = None,
    ) -> Bytes:
        """Return a copy of some pages, by default all, as flat uint8. A mesh of several chips needs `coord`."""
        first = as_device_number(first_page, "first_page", 0, self.num_pages())
        rest = self.num_pages() - first
        count = rest if num_pages is None else as_device_number(num_pages, "num_pages", 0, rest)
        chip = self._device._chip_at(coord)
        check_queue(queue_id, self._queues)
        return self._read([chip], first, count)[chip]

    def deallocate(self) -> None:
        """Give the addresses back to the device, and the memory to the host. A second call does nothing."""
        with LOCK:
            self._images = None
            self._device._buffers.discard(self)
            if self._release is not None:
                self._release()

    def __repr__(self) -> str:
        where = f"at {self._address}" if self.is_allocated() else "(freed)"
        return f"MeshBuffer({self.num_pages()} pages of {self.page_size()} bytes, {self._paging.region.name} {where})"

    def __reduce__(self) -> NoReturn:
        raise DeviceError("device memory cannot be pickled or copied; read it to the host first")

    @property
    def _queues(self) -> int:
        return queues_of(self._device)

    def _live(self) -> Images:
        check_open(self._device)
        images = self._images
        if images is None:
            raise DeviceError("the buffer was deallocated; use it before that, or put the data there again")
        return images

    def _write(
        self, by_chip: Mapping[int, Bytes | Elsewhere], first: int = 0, *, counted: bool = True, keep: bool = False
    ) -> None:
        """Write equally many pages to each chip. Work that stays on the device is not `counted` as a transfer.

        With `keep`, they are all of the buffer's pages and never change, and no copy is made.
        """
        groups: dict[int, tuple[Bytes | Elsewhere, list[int]]] = {}
        for chip, pages in by_chip.items():
            groups.setdefault(id(pages), (pages, []))[1].append(chip)
        with LOCK:
            images = self._live()
            for pages, chips in groups.values():
                self._refuse_collision(chips, first, pages.size // self.page_size())
            try:
                for pages, chips in groups.values():
                    if (keep and pages.size) or not isinstance(pages, np.ndarray):
                        images.keep(chips, pages)
                    else:
                        images.write(chips, pages, first)
            except MemoryError:
                raise OutOfMemoryError(f"the host has no memory to emulate {self!r}; free some") from None
            if counted:
                self._device._bytes_written += sum(pages.size for pages in by_chip.values())

    def _read(
        self, chips: Collection[int], first: int = 0, count: int | None = None, *, counted: bool = True
    ) -> dict[int, Bytes]:
        """Return copies of `count` pages. Without a count, return all pages, for reading only."""
        share = count is None
        count = self.num_pages() if count is None else count
        with LOCK:
            try:
                by_chip = self._live().read(chips, first, count, share=share)
            except MemoryError:
                raise OutOfMemoryError(f"the host has no memory for a copy of {self!r}; read less") from None
            if counted:
                self._device._bytes_read += count * self.page_size() * len(chips)
            return by_chip

    def _overlay(self, chip: int, in_dram: bool, bank: Bank, address: int, found: Bytes) -> None:
        """Add what this buffer holds of them to `found`, the bytes of one bank from `address` on."""
        images, paging = self._images, self._paging
        start = address - self._address
        reached = paging.in_dram == in_dram and bank in paging.banks and -found.size < start < paging.bytes_per_bank
        if images is None or not reached:
            return
        held = images.bank(chip, paging.banks.index(bank))
        if held is not None:
            part = held[max(start, 0) : start + found.size]
            # Where the buffers of two meshes overlap, one at most was written, and the other is zero.
            found[max(-start, 0) :][: part.size] |= part

    def _refuse_collision(self, chips: Sequence[int], first: int, count: int) -> None:
        """Meshes that share a chip do not share an allocator, so their buffers can overlap."""
        for mesh in self._device._family():
            if mesh is self._device or not any(chip in chips for chip in chips_of(mesh).values()):
                continue
            for other in list(mesh._buffers):
                if self._lands_on(other, first, count):
                    raise DeviceError(
                        f"writing {self!r} of {self._device!r} would overwrite {other!r} of {mesh!r}. Meshes "
                        "that share chips hand out the same addresses; deallocate that one first, or keep to one mesh"
                    )

    def _lands_on(self, other: MeshBuffer, first: int, count: int) -> bool:
        mine, theirs = self._paging, other._paging
        start = other._address - self._address
        end = start + theirs.bytes_per_bank
        if not count or mine.in_dram != theirs.in_dram or end <= 0 or start >= mine.bytes_per_bank:
            return False
        shared = np.array([bank in theirs.banks for bank in mine.banks])
        banks, offsets = mine.locate(first, count)
        return bool((shared[banks] & (offsets < end) & (offsets + mine.page_size > start)).any())


def check_allocated(buffer: MeshBuffer) -> None:
    """Refuse a buffer that was freed, or whose device is closed."""
    buffer._live()


def paging_in(buffer: MeshBuffer) -> Paging:
    """Return how the buffer's pages lie in its banks."""
    return buffer._paging


def read_shards(
    buffer: MeshBuffer, coords: Collection[MeshCoordinate], *, counted: bool = True
) -> dict[MeshCoordinate, Bytes]:
    """Return all the pages of each chip at `coords`, for reading only. An op's are not `counted` as a transfer."""
    check_allocated(buffer)
    chips = chips_of(buffer.device())
    by_chip = buffer._read([chips[at] for at in coords], counted=counted)
    return {at: by_chip[chips[at]] for at in coords}


def write_shards(
    buffer: MeshBuffer, shards: Mapping[MeshCoordinate, Bytes | Elsewhere], *, counted: bool = True, keep: bool = False
) -> None:
    """Write all the pages of the chip at each coordinate. With `keep`, they never change, and no copy is made."""
    check_allocated(buffer)
    chips = chips_of(buffer.device())
    buffer._write({chips[at]: pages for at, pages in shards.items()}, counted=counted, keep=keep)


def let_go(buffer: MeshBuffer, pages: Bytes, elsewhere: Elsewhere) -> None:
    """Stop keeping `pages` in memory, since the same bytes are `elsewhere`."""
    with LOCK:
        buffer._live().let_go(pages, elsewhere)


def read_slots(buffer: MeshBuffer, coord: MeshCoordinate, bank_index: int, count: int) -> Bytes:
    """Return the pages in the first `count` slots of one bank."""
    pages = np.zeros((count, buffer.page_size()), np.uint8)
    with LOCK:
        held = buffer._live().bank(chips_of(buffer.device())[coord], bank_index)
        if held is not None:
            pages[:] = held.reshape(-1, buffer.aligned_page_size())[:count, : buffer.page_size()]
        buffer.device()._bytes_read += pages.size
    return pages.reshape(-1)


def _as_bytes(data: Any) -> Bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        data = np.frombuffer(data if memoryview(data).c_contiguous else bytes(data), np.uint8)
    if not isinstance(data, np.ndarray) or data.dtype.hasobject:
        raise DeviceError(f"cannot write a {type(data).__name__}; pass bytes or a NumPy array of numbers")
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8)


@overload
def allocate_buffer(device: MeshDevice, spec: TensorSpec) -> MeshBuffer: ...
@overload
def allocate_buffer(
    device: MeshDevice, *, num_pages: int, page_size: int, buffer_type: BufferType = ...
) -> MeshBuffer: ...
@named
def allocate_buffer(
    device: MeshDevice,
    spec: TensorSpec | None = None,
    *,
    num_pages: int | None = None,
    page_size: int | None = None,
    buffer_type: BufferType | None = None,
) -> MeshBuffer:
    """Return a buffer laid out as `spec` says, or one of interleaved pages, by default in DRAM.

    >>> buffer = tt.allocate_buffer(tt.open_device(0), num_pages=3, page_size=2)
    >>> buffer.write(b"aabbcc")
    >>> buffer.read(first_page=1).tobytes()
    b'bbcc'
    """
    board = board_of(as_device(device))
    if spec is not None:
        if not isinstance(spec, TensorSpec) or any(given is not None for given in (num_pages, page_size, buffer_type)):
            raise DeviceError("pass a TensorSpec alone, or else num_pages and page_size by keyword")
        return buffer_for(device, spec)
    size = as_device_number(page_size, "page_size", 1)
    count = as_device_number(num_pages, "num_pages")
    paging = interleaved(board, BufferType.DRAM if buffer_type is None else buffer_type, size, count)
    return MeshBuffer(device, paging)


def buffer_for(device: MeshDevice, spec: TensorSpec) -> MeshBuffer:
    return MeshBuffer(device, paging_of(board_of(device), spec))


@named
def get_memory_view(device: MeshDevice, buffer_type: BufferType) -> MemoryView:
    """Return the use of one region. All the chips of a mesh, and all the banks of a region, have the same.

    >>> tt.get_memory_view(tt.open_device(0), tt.BufferType.L1).total_bytes_free_per_bank
    1393312
    """
    return allocator_of(device, buffer_type).view()
