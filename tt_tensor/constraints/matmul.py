"""The rules of matmul, a[..., M, K] by b[..., K, N], and the search for a program config that suits its operands."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tt_tensor.arguments import show
from tt_tensor.constraints.choices import INTERLEAVED, Call, Choices
from tt_tensor.constraints.coverage import (
    FLOATS,
    LAST_ROW_IN_DOUBT,
    doubt_odd_formats,
    doubt_odd_memory,
    require_dtype,
    require_tiles,
    unchecked,
)
from tt_tensor.constraints.multicast import (
    Program1D,
    Program2D,
    Tiles,
    batch,
    check_program,
    shard_tiles,
    subblock_limit,
)
from tt_tensor.constraints.registry import Case, Op, register_op
from tt_tensor.spec import (
    DRAM_MEMORY_CONFIG,
    BufferType,
    CoreRangeSet,
    Layout,
    MemoryConfig,
    ShardOrientation,
    TensorMemoryLayout,
    TensorSpec,
    num_cores_to_corerangeset,
)
from tt_tensor.spec.program_config import MatmulProgramConfig
from tt_tensor.spec.shard_forms import BLOCK, HEIGHT, WIDTH
from tt_tensor.spec.value import ceil_div

# Small blocks leave L1 room for the kernels' own buffers, which validation does not count.
_BLOCK_HEIGHT, _BLOCK_WIDTH, _BLOCK_DEPTH = 8, 8, 4


class Matmul(Op):
    name = "matmul"
    operands = ("a", "b")
    _weights = ("b",)

    def check_formats(self, case: Case) -> None:
        doubt_odd_formats(self, case, ranks=range(2, 5))
        for name, spec in zip(self.operands, case.inputs, strict=True):
            require_tiles(case, name, spec)
            require_dtype(case, name, spec, FLOATS)
        a, b = (spec.shape for spec in case.inputs)
        if min(len(a), len(b)) >= 2:
            case.require(a[-1] == b[-2], f"the inner sizes must be equal, but a has {a[-1]} columns and b {b[-2]} rows")
        if len(b) > len(a) or (a[:-2] != b[:-2] and any(size != 1 for size in b[:-2])):
            unchecked(case, f"broadcasting the batches of {list(a)} and {list(b)}")

    def check_memory(self, case: Case) -> TensorSpec | None:
        doubt_odd_memory(self, case)
        a, b = case.inputs
        program = case.program_config
        memory = case.output_memory_config or DRAM_MEMORY_CONFIG
        sharded = [config for config in (a.memory_config, b.memory_config, memory) if config.is_sharded()]
        if any(config.buffer_type is BufferType.DRAM for config in sharded):
            unchecked(case, "a matmul with shards in DRAM")
        if program is None and sharded:
            unchecked(case, "a sharded matmul with no program config; legal_specs finds one")
        if not isinstance(program, MatmulProgramConfig | None):
            unchecked(case, f"the program config {show(program)}")
        if case._doubts:
            return None
        placed = check_program(case, program, memory) if isinstance(program, MatmulProgramConfig) else memory
        if placed is None:
            return None
        output = case.output((*a.shape[:-1], b.shape[-1]), a.dtype, Layout.TILE, placed)
        if case.board in LAST_ROW_IN_DOUBT and not case._broken and _may_use_last_row(case):
            unchecked(case, f"a matmul that may use {case.board}'s last row of cores; legal_specs keeps off it")
        return output

    def _calls(self, placed: list[list[TensorSpec]], choices: Choices) -> Iterator[Iterable[Call]]:
        return _candidates(placed[0], placed[1], choices)


def _may_use_last_row(case: Case) -> bool:
    program = case.program_config
    rows = case.compute_grid[1]
    if not isinstance(program, MatmulProgramConfig) or program.compute_with_storage_grid_size.y >= rows:
        return True
    shards = (spec.memory_config.shard_spec for spec in case.inputs)
    return any(each.grid.bounding_box().end.y >= rows - 1 for each in shards if each)


@dataclass(frozen=True)
class _Split:
    """How the output is cut over the cores. `layout` is the flavour: BLOCK for 2D, HEIGHT or WIDTH for 1D."""

    layout: TensorMemoryLayout
    per_core_m: int
    per_core_n: int
    grid: tuple[int, int]
    transposed: bool = False


def _candidates(all_a: list[TensorSpec], all_b: list[TensorSpec], choices: Choices) -> Iterator[Iterable[Call]]:
    """Yield a group for each a, b and output; within it, the splits over most cores come first."""
    if not all_a or not all_b:
        return
    if all(map(_has_dram_shards, all_a)) or all(map(_has_dram_shards, all_b)):
        # No call is covered. This one lets legal_specs warn with the reason.
        yield [((all_a[0], all_b[0]), choices.output, None)]
        return
    all_a = [a for a in all_a if not _has_dram_shards(a)]
    all_b = [b for b in all_b if not _has_dram_shards(b) and b.memory_config.memory_layout in (INTERLEAVED, WIDTH)]
    if not all_b:
        return
    fuse_batch = batch(all_b[0]) == 1
    for a in all_a:
        tiles = Tiles.of(a, all_b[0], fuse_batch)
        splits = sorted(
            _splits(a, tiles, choices.board.compute_grid),
            key=lambda split: -math.prod(tiles.blocks(split.per_core_m, split.per_core_n)),
        )
        for b in all_b:
            suited = [split for split in splits if _suits_b(split, b)]
            for memory, group in _outputs(suited, choices):
                yield _group(a, b, memory, group, tiles, fuse_batch)


def _group(
    a: TensorSpec, b: TensorSpec, memory: MemoryConfig, splits: list[_Split], tiles: Tiles, fuse_batch: bool
) -> Iterator[Call]:
    for split in splits:
        yield (a, b), memory, _program(split, a, tiles, fuse_batch, memory.is_sharded())


def _has_dram_shards(spec: TensorSpec) -> bool:
    return spec.memory_config.is_sharded() and spec.memory_config.buffer_type is BufferType.DRAM


def _outputs(splits: list[_Split], choices: Choices) -> Iterator[tuple[MemoryConfig, list[_Split]]]:
    """Pair each output with the splits that could make it. Each split shards its output in its own way."""
    if choices.output:
        memories = [choices.output]
    else:
        kinds = itertools.product(choices.outputs.memory_layout, choices.outputs.buffer_type)
        memories = [
            MemoryConfig(kind, buffer) for kind, buffer in kinds if kind is INTERLEAVED or buffer is BufferType.L1
        ]
    for memory in memories:
        if memory.interleaved:
            yield memory, splits
            continue
        wanted = shard_tiles(memory.shard_spec) if memory.shard_spec else None
        for split in splits:
            if split.layout is memory.memory_layout and wanted in (None, (split.per_core_m, split.per_core_n)):
                yield memory, [split]


def _shares(size: int, cores: int) -> list[int]:
    """List the different sizes of one core's share, from cutting `size` over one core and up to `cores`."""
    return sorted({ceil_div(size, count) for count in range(1, cores + 1)})


def _splits(a: TensorSpec, tiles: Tiles, chip: tuple[int, int]) -> Iterator[_Split]:
    layout = a.memory_config.memory_layout
    shards = a.memory_config.shard_spec
    # The config's grid starts at core (0, 0), and must reach all of a's cores.
    reach = (1, 1)
    if shards:
        corner = shards.grid.bounding_box().end
        reach = (corner.x + 1, corner.y + 1)

    def heights(cores: int) -> list[int]:
        return [shard_tiles(shards)[0]] if shards else _shares(tiles.m, cores)

    def line(count: int) -> tuple[int, int]:
        width = reach[0] if reach[1] > 1 else max(reach[0], min(count, chip[0]))
        return width, max(reach[1], ceil_div(count, width))

    if layout in (INTERLEAVED, BLOCK):
        transpositions = [shards.orientation is ShardOrientation.COL_MAJOR] if shards else [False, True]
        for transposed in transpositions:
            columns, rows = chip[::-1] if transposed else chip
            for m, n in itertools.product(heights(rows), _shares(tiles.n, columns)):
                y, x = tiles.blocks(m, n)[::-1] if transposed else tiles.blocks(m, n)
                yield _Split(BLOCK, m, n, (max(x, reach[0]), max(y, reach[1])), transposed)
    if layout in (INTERLEAVED, WIDTH):
        for n in _shares(tiles.n, math.prod(chip)):
            yield _Split(WIDTH, tiles.m, n, line(ceil_div(tiles.n, n)))
    if layout in (INTERLEAVED, HEIGHT):
        for m in heights(math.prod(chip)):
            yield _Split(HEIGHT, m, tiles.n, line(ceil_div(tiles.m, m)))


def _suits_b(split: _Split, b: TensorSpec) -> bool:
    """A sharded b must lie where the split's first row of blocks does: validation would let it lie elsewhere."""
    shards = b.memory_config.shard_spec
    if shards is None:
        return True
    if split.layout is HEIGHT or split.transposed or shard_tiles(shards)[1] != split.per_core_n:
        return False
    count = shards.num_cores()
    x, y = split.grid
    room = x if split.layout is BLOCK else x * y
    return (
        count <= room and shards.orientation is ShardOrientation.ROW_MAJOR and shards.grid == _first_cores(count, x, y)
    )


@functools.lru_cache(maxsize=1024)
def _first_cores(count: int, x: int, y: int) -> CoreRangeSet:
    return num_cores_to_corerangeset(count, (x, y), row_wise=True)


def _largest_divisor(size: int, limit: int) -> int:
    return next(divisor for divisor in range(min(size, limit), 0, -1) if size % divisor == 0)


def _program(split: _Split, a: TensorSpec, tiles: Tiles, fuse_batch: bool, sharded_output: bool) -> MatmulProgramConfig:
    def height(whole: int, width: int, limit: int) -> int:
        return 1 if sharded_output and width != split.per_core_n else _largest_divisor(whole, limit)

    shards = a.memory_config.shard_spec
    block_w = _largest_divisor(split.per_core_n, _BLOCK_WIDTH)
    block_h = height(split.per_core_m, block_w, _BLOCK_HEIGHT)
    subblock_w = _largest_divisor(block_w, subblock_limit(a))
    sizes: dict[str, Any] = {
        "compute_with_storage_grid_size": split.grid,
        "in0_block_w": _largest_divisor(math.gcd(tiles.k, shard_tiles(shards)[1] if shards else 0), _BLOCK_DEPTH),
        "per_core_M": split.per_core_m,
        "per_core_N": split.per_core_n,
        "out_block_h": block_h,
        "out_block_w": block_w,
        "out_subblock_h": height(block_h, subblock_w, subblock_limit(a) // subblock_w),
        "out_subblock_w": subblock_w,
        "fuse_batch": fuse_batch,
    }
    if split.layout is BLOCK:
        return Program2D(**sizes, transpose_mcast=split.transposed)
    return Program1D(**sizes, mcast_in0=split.layout is WIDTH)


register_op(Matmul())
