"""The rules of matmul's two multicast program configs. All sizes count tiles."""

import math
from dataclasses import dataclass

from tt_tensor.constraints.coverage import unchecked
from tt_tensor.constraints.registry import Case
from tt_tensor.spec import (
    TILE_SIZE,
    DataType,
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    MatmulMultiCoreReuseMultiCastProgramConfig,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    TensorSpec,
    num_cores_to_corerangeset,
)
from tt_tensor.spec.cores import rectangle
from tt_tensor.spec.program_config import SIZES, MatmulProgramConfig
from tt_tensor.spec.shard_forms import BLOCK, HEIGHT, WIDTH
from tt_tensor.spec.value import ceil_div

Program1D = MatmulMultiCoreReuseMultiCast1DProgramConfig
Program2D = MatmulMultiCoreReuseMultiCastProgramConfig


@dataclass(frozen=True)
class Tiles:
    """The sizes of a product. With a fused batch, `m` includes the batch."""

    m: int
    k: int
    n: int

    @staticmethod
    def of(a: TensorSpec, b: TensorSpec, fuse_batch: bool) -> "Tiles":
        m, k, n = (ceil_div(size, TILE_SIZE) for size in (*a.shape[-2:], b.shape[-1]))
        return Tiles(m * batch(a) if fuse_batch else m, k, n)

    def blocks(self, per_core_m: int, per_core_n: int) -> tuple[int, int]:
        """Return how many cores the output takes, down and across."""
        return ceil_div(self.m, per_core_m), ceil_div(self.n, per_core_n)


def batch(spec: TensorSpec) -> int:
    return math.prod(spec.shape[:-2])


def shard_tiles(shards: ShardSpec) -> tuple[int, int]:
    return shards.shape[0] // TILE_SIZE, shards.shape[1] // TILE_SIZE


def subblock_limit(a: TensorSpec) -> int:
    """A subblock must fit the destination registers, which hold half as many float32 tiles."""
    return 4 if a.dtype is DataType.FLOAT32 else 8


def check_program(case: Case, program: MatmulProgramConfig, output: MemoryConfig) -> MemoryConfig | None:
    """Apply the rules of `program`, and return the memory config that ttnn gives the output, if it comes so far."""
    size = program.compute_with_storage_grid_size
    if 0 in (size.x, size.y, *(getattr(program, name) for name in SIZES)):
        unchecked(case, "a zero in the program config")
    if isinstance(program, Program1D) and program.gather_in0:
        unchecked(case, "gather_in0")
    if isinstance(program, Program1D) and output.memory_layout is BLOCK and _is_on_one_line(output.shard_spec):
        unchecked(case, "a 1D program config with a block-sharded output on one line of cores")
    if case._doubts:
        return None
    tiles = Tiles.of(case.inputs[0], case.inputs[1], program.fuse_batch)
    _check_blocks(case, program, tiles)
    _check_sharded_a(case, program)
    if output.is_sharded():
        _check_sharded_output(case, program, output)
    if isinstance(program, Program2D):
        return _check_2d(case, program, tiles, output)
    assert isinstance(program, Program1D)
    return _check_1d(case, program, tiles, output)


def _is_on_one_line(shards: ShardSpec | None) -> bool:
    if shards is None or shards.grid.size() != 1:
        return False
    size = shards.grid.bounding_box().grid_size()
    return 1 in (size.x, size.y)


def _check_blocks(case: Case, program: MatmulProgramConfig, tiles: Tiles) -> None:
    a, b = case.inputs
    size = program.compute_with_storage_grid_size
    x, y = case.compute_grid
    case.require(size.x <= x and size.y <= y, f"the config's {size.x}x{size.y} grid must fit the chip's {x}x{y}")
    case.require(
        tiles.k % program.in0_block_w == 0, f"in0_block_w ({program.in0_block_w}) must divide K ({tiles.k} tiles)"
    )
    for part, whole in (
        ("out_subblock_h", "out_block_h"),
        ("out_subblock_w", "out_block_w"),
        ("out_block_h", "per_core_M"),
        ("out_block_w", "per_core_N"),
    ):
        small, large = getattr(program, part), getattr(program, whole)
        case.require(large % small == 0, f"{part} ({small}) must divide {whole} ({large})")
    count = program.out_subblock_h * program.out_subblock_w
    limit = subblock_limit(a)
    case.require(count <= limit, f"a subblock holds at most {limit} tiles when a is {a.dtype.name}, not {count}")
    case.require(not program.fuse_batch or batch(b) == 1, f"fuse_batch needs b to have a batch of 1, not {batch(b)}")


def _check_sharded_a(case: Case, program: MatmulProgramConfig) -> None:
    if shards := case.inputs[0].memory_config.shard_spec:
        height, width = shard_tiles(shards)
        case.require(program.fuse_batch, "a sharded a needs fuse_batch")
        case.require(
            height == program.per_core_M,
            f"a's shards must be per_core_M ({program.per_core_M}) tiles high, not {height}",
        )
        case.require(
            width % program.in0_block_w == 0,
            f"in0_block_w ({program.in0_block_w}) must divide the width of a's shards ({width} tiles)",
        )


def _check_sharded_output(case: Case, program: MatmulProgramConfig, output: MemoryConfig) -> None:
    for part in ("out_subblock", "out_block"):
        height, width = getattr(program, f"{part}_h"), getattr(program, f"{part}_w")
        case.require(
            height == 1 or width == program.per_core_N,
            f"a sharded output needs {part}_h ({height}) to be 1, or {part}_w ({width}) to be per_core_N "
            f"({program.per_core_N})",
        )
    size = program.compute_with_storage_grid_size
    case.require(
        not output.shard_spec or rectangle(size.x, size.y).contains(output.shard_spec.grid),
        f"the output's cores must lie within the config's {size.x}x{size.y} grid",
    )


def _allow(case: Case, name: str, memory: MemoryConfig, *layouts: TensorMemoryLayout) -> bool:
    """Require `memory` to be interleaved or in one of `layouts`. Return whether it is sharded and allowed."""
    allowed = " or ".join(["INTERLEAVED", *(layout.name for layout in layouts)])
    reason = f"with this program config {name} must be {allowed}, not {memory.memory_layout.name}"
    return memory.is_sharded() and case.require(memory.memory_layout in layouts, reason)


def _require_orientation(case: Case, shards: ShardSpec, orientation: ShardOrientation) -> None:
    case.require(
        shards.orientation is orientation,
        f"with this program config a's shards must be {orientation.name}, not {shards.orientation.name}",
    )


def _require_b_width(case: Case, shards: ShardSpec, program: MatmulProgramConfig) -> None:
    width = shard_tiles(shards)[1]
    case.require(
        width == program.per_core_N, f"b's shards must be per_core_N ({program.per_core_N}) tiles wide, not {width}"
    )


def _require_rows(case: Case, program: MatmulProgramConfig, tiles: Tiles) -> None:
    case.require(
        program.per_core_M <= tiles.m, f"per_core_M ({program.per_core_M}) must not exceed M ({tiles.m} tiles)"
    )


def _shard_shape(program: MatmulProgramConfig) -> tuple[int, int]:
    return program.per_core_M * TILE_SIZE, program.per_core_N * TILE_SIZE


def _check_2d(case: Case, program: Program2D, tiles: Tiles, output: MemoryConfig) -> MemoryConfig | None:
    a, b = (spec.memory_config for spec in case.inputs)
    size = program.compute_with_storage_grid_size
    transposed = program.transpose_mcast
    orientation = ShardOrientation.COL_MAJOR if transposed else ShardOrientation.ROW_MAJOR
    down, across = tiles.blocks(program.per_core_M, program.per_core_N)
    x, y = (down, across) if transposed else (across, down)
    _require_rows(case, program, tiles)
    case.require(x <= size.x and y <= size.y, f"the output takes {x}x{y} cores, but the config has {size.x}x{size.y}")
    if _allow(case, "a", a, BLOCK, HEIGHT) and a.shard_spec:
        if a.memory_layout is BLOCK:
            _require_orientation(case, a.shard_spec, orientation)
        else:
            case.require(
                a.shard_spec.grid.bounding_box().grid_size().x == 1, "a height-sharded a needs one column of cores"
            )
            case.require(
                program.in0_block_w == tiles.k, f"a height-sharded a needs in0_block_w to be K ({tiles.k} tiles)"
            )
            case.require(not transposed, "a height-sharded a rules out transpose_mcast")
    if _allow(case, "b", b, WIDTH) and b.shard_spec:
        case.require(b.shard_spec.grid.bounding_box().grid_size().y == 1, "a sharded b needs one row of cores")
        _require_b_width(case, b.shard_spec, program)
        # The kernel's buffer for b is b's own shard, and holds two blocks unless there is only one step.
        steps = (1 if program.fuse_batch else batch(case.inputs[0])) * tiles.k // program.in0_block_w
        buffered = min(steps, 2) * program.in0_block_w * program.out_block_w
        held = math.prod(shard_tiles(b.shard_spec))
        case.require(buffered <= held, f"b's shards hold {held} tiles, and must hold two blocks ({buffered} tiles)")
        case.require(not transposed, "a sharded b rules out transpose_mcast")
        case.require(a.memory_layout is not BLOCK, "a sharded b rules out a block-sharded a")
    if not _allow(case, "the output", output, BLOCK):
        return output if output.interleaved else None
    return MemoryConfig(BLOCK, output.buffer_type, ShardSpec(rectangle(x, y), _shard_shape(program), orientation))


def _check_1d(case: Case, program: Program1D, tiles: Tiles, output: MemoryConfig) -> MemoryConfig | None:
    a, b = (spec.memory_config for spec in case.inputs)
    size = program.compute_with_storage_grid_size
    wide = program.mcast_in0
    layout = WIDTH if wide else HEIGHT
    cores = size.x * size.y
    down, across = tiles.blocks(program.per_core_M, program.per_core_N)
    fits = case.require(down * across <= cores, f"the output takes {down * across} cores, but the config has {cores}")
    if wide:
        case.require(down == 1, f"mcast_in0 needs per_core_M ({program.per_core_M}) to cover M ({tiles.m} tiles)")
    else:
        case.require(
            across == 1, f"without mcast_in0, per_core_N ({program.per_core_N}) must cover N ({tiles.n} tiles)"
        )
        case.require(
            program.per_core_N - tiles.n < program.out_block_w,
            f"without mcast_in0, N ({tiles.n} tiles) must reach the last block of per_core_N ({program.per_core_N})",
        )
    if not wide or a.is_sharded() or output.is_sharded():
        _require_rows(case, program, tiles)
    if _allow(case, "a", a, layout) and a.shard_spec:
        _require_orientation(case, a.shard_spec, ShardOrientation.ROW_MAJOR)
        count = a.shard_spec.num_cores()
        case.require(not wide or count <= cores, f"a is on {count} cores, but the config has {cores}")
    b_layouts = [WIDTH] if wide else []
    if _allow(case, "b", b, *b_layouts) and b.shard_spec:
        _require_b_width(case, b.shard_spec, program)
    if not _allow(case, "the output", output, layout):
        return output if output.interleaved else None
    case.require(
        wide or program.per_core_N <= tiles.n,
        f"a height-sharded output needs per_core_N ({program.per_core_N}) not to exceed N ({tiles.n} tiles)",
    )
    if not fits:
        return None
    grid = num_cores_to_corerangeset(down * across, size, row_wise=True)
    return MemoryConfig(layout, output.buffer_type, ShardSpec(grid, _shard_shape(program)))
