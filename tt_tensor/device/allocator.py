"""Metal's allocator, in which one free list stands for all the banks of a region, and the regions of a board."""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from tt_tensor.device.boards import Board
from tt_tensor.errors import DeviceError, OutOfMemoryError
from tt_tensor.lock import LOCK
from tt_tensor.spec import BufferType
from tt_tensor.spec.value import round_up

Block = tuple[int, int]  # start, end
_Result = TypeVar("_Result")

_TRACE_ALIGNMENT = 8192


class FreeBlocks:
    """Blocks that never touch. They are filed by size, so that a search does not pass over every hole."""

    def __init__(self) -> None:
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}
        self._of_size: dict[int, list[int]] = {}
        self.total = 0

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return iter(list(self._ends.items()))

    def largest(self) -> int:
        return max(self._of_size, default=0)

    def first_fit(self, size: int, upwards: bool) -> int | None:
        """Return where the lowest block that has room for `size` starts, or else the highest."""
        fitting = [starts[0 if upwards else -1] for room, starts in self._of_size.items() if room >= size]
        return (min if upwards else max)(fitting, default=None)

    def take(self, start: int, size: int, upwards: bool) -> int:
        """Take `size` bytes from the bottom of the block at `start`, or else from its top. Return their address."""
        end = self._remove(start)
        if upwards:
            self._add(start + size, end)
            return start
        self._add(start, end - size)
        return end - size

    def give(self, start: int, size: int) -> None:
        end = self._remove(start + size) if start + size in self._ends else start + size
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        self._add(start, end)

    def _add(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start], self._starts[end] = end, start
            bisect.insort(self._of_size.setdefault(end - start, []), start)
            self.total += end - start

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        alike = self._of_size[end - start]
        del self._starts[end], alike[bisect.bisect_left(alike, start)]
        if not alike:
            del self._of_size[end - start]
        self.total -= end - start
        return end


@dataclass(frozen=True)
class MemoryView:
    """The use of one region of one chip, at one moment."""

    num_banks: int
    total_bytes_per_bank: int
    total_bytes_allocated_per_bank: int
    total_bytes_free_per_bank: int
    largest_contiguous_bytes_free_per_bank: int


class Allocator:
    """Hands out the addresses from `base` to `base + size`, first fit: upwards in DRAM, downwards in L1."""

    def __init__(self, region: BufferType, banks: int, base: int, size: int) -> None:
        self.region = region
        self.banks = banks
        self.base = base
        self.size = size
        self._free = FreeBlocks()
        self._free.give(base, size)
        # The lock does not keep out a garbage-collected free in this very thread, so frees wait here.
        self._released: list[Block] = []

    @property
    def free_blocks(self) -> list[Block]:
        with LOCK:
            return self._settled(sorted)

    def allocate(self, size: int) -> int:
        """Reserve `size` bytes in every bank, and return their address."""
        upwards = self.region == BufferType.DRAM
        with LOCK:
            if (start := self._settled(lambda free: free.first_fit(size, upwards))) is not None:
                return self._free.take(start, size, upwards)
        raise OutOfMemoryError(self._shortage(size))

    def release(self, address: int, size: int) -> None:
        self._released.append((address, size))

    def view(self) -> MemoryView:
        with LOCK:
            free, largest = self._settled(lambda free: (free.total, free.largest()))
        return MemoryView(self.banks, self.size, self.size - free, free, largest)

    def _settled(self, look: Callable[[FreeBlocks], _Result]) -> _Result:
        """Return `look` of the free blocks, with every release counted."""
        while True:
            while self._released:
                self._free.give(*self._released.pop())
            result = look(self._free)
            if not self._released:
                return result

    def _shortage(self, size: int) -> str:
        name = self.region.name
        view = self.view()
        if not self.size:
            return f"{size} bytes of each {name} bank are needed, but there is none; open the device with l1_small_size"
        return (
            f"out of {name} memory: {size} bytes are needed in each of its {self.banks} banks, but the largest free "
            f"block is {view.largest_contiguous_bytes_free_per_bank} bytes ({view.total_bytes_free_per_bank} of "
            f"{self.size} are free); deallocate tensors, or use a smaller dtype, more cores or more devices"
        )


@dataclass(frozen=True)
class Regions:
    """How a board's banks are divided. A `worker_l1_size` of 0 means all the L1 that there is."""

    board: Board
    l1_small_size: int = 0
    trace_region_size: int = 0
    worker_l1_size: int = 0

    def allocators(self) -> dict[BufferType, Allocator]:
        """Return an empty allocator for each region."""
        board = self.board
        dram = self.board.dram
        l1 = self.board.l1
        worker = self.worker_l1_size // dram.alignment * dram.alignment if self.worker_l1_size else l1.size
        small = round_up(self.l1_small_size, dram.alignment)
        trace = round_up(self.trace_region_size, board.dram_banks * _TRACE_ALIGNMENT) // board.dram_banks
        for name, asked, fits, room in (
            ("worker_l1_size", self.worker_l1_size, 0 < worker <= l1.size, l1.size),
            ("l1_small_size", self.l1_small_size, small < worker, worker),
            ("trace_region_size", self.trace_region_size, trace < dram.size, dram.size * board.dram_banks),
        ):
            if not fits:
                raise DeviceError(f"{name} is {asked}, but {board.name} has {room} bytes for it; ask for less")
        return {
            region: Allocator(region, banks, base, size)
            for region, banks, base, size in (
                (BufferType.DRAM, board.dram_banks, dram.base, dram.size - trace),
                (BufferType.L1, board.l1_banks, l1.top - worker, worker - small),
                (BufferType.L1_SMALL, board.l1_banks if small else 0, l1.top - small, small),
                (BufferType.TRACE, board.dram_banks, dram.top - trace, trace),
            )
        }
