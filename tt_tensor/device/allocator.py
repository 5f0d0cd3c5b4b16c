"""Metal's allocator: one free list that stands for all the banks of a region."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tt_tensor.arguments import named
from tt_tensor.device.boards import Board
from tt_tensor.device.lock import LOCK
from tt_tensor.errors import DeviceError, OutOfMemoryError
from tt_tensor.spec import BufferType
from tt_tensor.spec.value import round_up

Block = tuple[int, int]  # start, end
_Result = TypeVar("_Result")

_TRACE_ALIGNMENT = 8192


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
        self.region, self.banks, self.base, self.size = region, banks, base, size
        self.free_blocks: tuple[Block, ...] = ((base, base + size),) if size else ()

    def allocate(self, size: int) -> int:
        """Reserve `size` bytes in every bank, and return their address."""

        def take(blocks: list[Block]) -> int:
            fitting = [index for index, (start, end) in enumerate(blocks) if end - start >= size]
            if not fitting:
                raise OutOfMemoryError(f"{self._shortage(size)}")
            upwards = self.region == BufferType.DRAM
            index = fitting[0 if upwards else -1]
            start, end = blocks[index]
            rest = (start + size, end) if upwards else (start, end - size)
            blocks[index : index + 1] = [rest] if end - start > size else []
            return start if upwards else end - size

        return self._edit(take)

    def release(self, address: int, size: int) -> None:
        def give_back(blocks: list[Block]) -> None:
            start, end = address, address + size
            index = bisect.bisect(blocks, (start, end))
            if index < len(blocks) and blocks[index][0] == end:
                end = blocks.pop(index)[1]
            if index > 0 and blocks[index - 1][1] == start:
                index -= 1
                start = blocks.pop(index)[0]
            blocks.insert(index, (start, end))

        self._edit(give_back)

    @named
    def view(self) -> MemoryView:
        sizes = [end - start for start, end in self.free_blocks]
        return MemoryView(self.banks, self.size, self.size - sum(sizes), sum(sizes), max(sizes, default=0))

    def _edit(self, change: Callable[[list[Block]], _Result]) -> _Result:
        # The lock does not keep out a garbage-collected free in this very thread. So edit a copy, and start again
        # if one came in between.
        with LOCK:
            while True:
                before = self.free_blocks
                blocks = list(before)
                result = change(blocks)
                after = tuple(blocks)
                if self.free_blocks is before:
                    self.free_blocks = after
                    return result

    def _shortage(self, size: int) -> str:
        name, view = self.region.name, self.view()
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
        board, dram, l1 = self.board, self.board.dram, self.board.l1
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
