"""Which bank and slot each page of a buffer goes to."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tt_tensor.arguments import show
from tt_tensor.cached import cached_property
from tt_tensor.device.boards import Arch, Board
from tt_tensor.errors import DeviceError
from tt_tensor.native._native import Dealer
from tt_tensor.spec import (
    BufferType,
    DataType,
    Layout,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
    TensorSpec,
)
from tt_tensor.spec.value import ceil_div, round_up

# An L1 bank is named by its core (x, y), and DRAM bank b by (b, 0), as in a shard grid.
Bank = tuple[int, int]

# The page size that Metal reports for an empty row-major tensor.
_EMPTY_ROW_BYTES = 4


class Paging:
    """An array of pages, cut into shards that are dealt to `banks`. dealing.hpp draws it."""

    def __init__(
        self,
        board: Board,
        region: BufferType,
        page_size: int,
        shape: Sequence[int],
        shard: Sequence[int],
        banks: Sequence[Bank],
        *,
        in_turn: bool = True,
    ) -> None:
        self.region = region
        self.page_size = page_size
        self.shape = tuple(shape)
        self.shard = tuple(shard)
        self.in_dram = region is BufferType.DRAM
        self.in_turn = in_turn
        self.stride = round_up(page_size, (board.dram if self.in_dram else board.l1).alignment)
        self.num_pages = math.prod(shape)
        self.shards_along = list(map(ceil_div, shape, shard))
        self.num_shards = math.prod(self.shards_along)
        self.banks = tuple(banks[: self.num_shards])
        self.shards_per_bank = ceil_div(self.num_shards, len(self.banks)) if self.banks else 0
        self.bytes_per_bank = self.shards_per_bank * math.prod(shard) * self.stride
        self.reservation = round_up(self.bytes_per_bank, board.dram.alignment)

    def lies_like(self, other: "Paging") -> bool:
        """Tell whether both have the same pages at the same places."""
        mine, theirs = ((p.region, p.page_size, p.shape, p.shard, p.banks, p.in_turn) for p in (self, other))
        return mine == theirs

    @cached_property
    def dealer(self) -> Dealer:
        shape, shard = list(self.shape), list(self.shard)
        # Rows that are never cut follow each other in a bank, and make one long run for the C++.
        while len(shape) > 1 and shape[-1] == shard[-1]:
            width = shape.pop()
            shard.pop()
            shape[-1] *= width
            shard[-1] *= width
        return Dealer(shape, shard, len(self.banks), self.in_turn, self.page_size, self.stride)

    def locate(self, first: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each page, its bank's index in `banks`, and its distance from the buffer's address."""
        return np.divmod(self.dealer.locate(first, count), self.bytes_per_bank)

    def shards_in(self, bank_index: int) -> range:
        """The numbers of the shards that a bank holds, lowest address first."""
        if self.in_turn:
            return range(bank_index, self.num_shards, len(self.banks))
        return range(bank_index * self.shards_per_bank, (bank_index + 1) * self.shards_per_bank)


def interleaved(board: Board, region: BufferType, page_size: int, num_pages: int) -> Paging:
    if region is BufferType.L1_SMALL:
        raise DeviceError("an L1_SMALL buffer cannot be interleaved; shard it, or use L1")
    return Paging(board, region, page_size, [num_pages], [1], _cores(0, 0, *_bank_grid(board, region), x_fastest=True))


@functools.lru_cache(maxsize=1024)
def paging_of(board: Board, spec: TensorSpec) -> Paging:
    """Lay a tensor out on a board, or say why Metal would not."""
    if spec.dtype is DataType.FP8_E4M3 and board.arch is not Arch.BLACKHOLE:
        raise DeviceError(f"{board.name} cannot hold FP8_E4M3; use a Blackhole board such as p150, or another dtype")
    config = spec.memory_config
    page_size = spec.page_size
    region = config.buffer_type
    shards = config.nd_shard_spec
    if not spec.nbytes and spec.layout is Layout.ROW_MAJOR:
        page_size = _EMPTY_ROW_BYTES
    if not config.is_sharded() or shards is None:
        return interleaved(board, region, page_size, spec.nbytes // page_size)

    shape, shard = _in_pages(spec.padded_shape, spec.page_shape), _in_pages(shards.shard_shape, spec.page_shape)
    banks = _shard_banks(shards, shape, shard, *_bank_grid(board, region))
    in_turn = shards.shard_distribution_strategy is not ShardDistributionStrategy.CONTIGUOUS_1D
    return Paging(board, region, page_size, _fold(shape, len(shard)), shard, banks, in_turn=in_turn)


def _bank_grid(board: Board, region: BufferType) -> tuple[int, int]:
    if not isinstance(region, BufferType) or region not in (BufferType.DRAM, BufferType.L1, BufferType.L1_SMALL):
        raise DeviceError(f"buffers cannot be put in {show(region)}; use BufferType.DRAM, L1 or L1_SMALL")
    return (board.dram_banks, 1) if region is BufferType.DRAM else board.compute_grid


def _in_pages(shape: Sequence[int], page_shape: Sequence[int]) -> list[int]:
    *outer, height, width = [1] * (2 - len(shape)) + list(shape)
    page_height, page_width = page_shape
    pages = [*outer, ceil_div(height, page_height), ceil_div(width, page_width)]
    return pages[-max(len(shape), 1) :]


def _fold(shape: Sequence[int], rank: int) -> list[int]:
    """Bring `shape` to `rank`: extra leading dimensions multiply into the first, and missing ones are 1."""
    extra = len(shape) - rank
    return [math.prod(shape[: extra + 1]), *shape[extra + 1 :]] if extra >= 0 else [1] * -extra + list(shape)


def _cores(x: int, y: int, width: int, height: int, *, x_fastest: bool) -> list[Bank]:
    xs, ys = range(x, x + width), range(y, y + height)
    return [(x, y) for y in ys for x in xs] if x_fastest else [(x, y) for x in xs for y in ys]


def _shard_banks(
    spec: NdShardSpec, shape: Sequence[int], shard: Sequence[int], chip_width: int, chip_height: int
) -> list[Bank]:
    """The banks that shards are dealt to, in order."""
    grid = spec.grid
    strategy = spec.shard_distribution_strategy
    x_fastest = spec.orientation is ShardOrientation.ROW_MAJOR
    shards = math.prod(map(ceil_div, _fold(shape, len(shard)), shard))
    boxes = [(r.start.x, r.start.y, r.end.x - r.start.x + 1, r.end.y - r.start.y + 1) for r in grid.ranges()]
    if strategy == ShardDistributionStrategy.GRID_2D:
        if len(boxes) != 1 or len(shard) > 2:
            raise DeviceError(
                f"a 2D grid takes 2D shards on one rectangle of cores, not {len(shard)}D shards on {grid}; "
                "use ROUND_ROBIN_1D"
            )
        [(x, y, width, height)] = boxes
        down, across = map(ceil_div, _fold(shape, 2), _fold(shard, 2))
        used = (across, down) if x_fastest else (down, across)
        if used[0] > width or used[1] > height:
            raise DeviceError(f"the shards need {used[0]}x{used[1]} cores, which {grid} lacks; use larger shards")
        boxes = [(x, y, *used)] if shards else []

    if any(x + width > chip_width or y + height > chip_height for x, y, width, height in boxes):
        raise DeviceError(
            f"the shard grid {grid} is off the chip, whose banks of that kind run from (0, 0) to "
            f"({chip_width - 1}, {chip_height - 1}); keep the grid within those"
        )
    banks = [bank for box in boxes for bank in _cores(*box, x_fastest=x_fastest)]
    if shards and not banks:
        raise DeviceError("the shard grid has no cores; give it at least one")
    if strategy == ShardDistributionStrategy.CONTIGUOUS_1D and banks and shards % len(banks):
        raise DeviceError(f"CONTIGUOUS_1D cannot deal {shards} shards evenly to {len(banks)} cores; use ROUND_ROBIN_1D")
    return banks
