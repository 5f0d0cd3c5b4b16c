"""matmul of a[..., M, K] and b[..., K, N], with no program config or one of the two multicast ones."""

from collections.abc import Iterable, Iterator

from tt_tensor.api import StorageType
from tt_tensor.arguments import show
from tt_tensor.constraints.case import Case
from tt_tensor.constraints.choices import Choices
from tt_tensor.constraints.op import Call, Op
from tt_tensor.constraints.ops.common import (
    FLOATS,
    LAST_ROW_IN_DOUBT,
    doubt_odd_formats,
    doubt_odd_memory,
    require_dtype,
    require_tiles,
    unchecked,
)
from tt_tensor.constraints.ops.matmul import planning
from tt_tensor.constraints.ops.matmul.multicast import check_program
from tt_tensor.spec import DRAM_MEMORY_CONFIG, BufferType, Layout, TensorSpec
from tt_tensor.spec.program_config import MatmulProgramConfig


class Matmul(Op):
    name = "matmul"
    operands = ("a", "b")
    storage = (StorageType.DEVICE,)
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
        (a, b), program = case.inputs, case.program_config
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
        output = case.output((*a.shape[:-1], b.shape[-1]), a.dtype, Layout.TILE, placed) if placed else None
        if case.board in LAST_ROW_IN_DOUBT and not case._broken and _may_use_last_row(case):
            unchecked(case, f"a matmul that may use {case.board}'s last row of cores; legal_specs keeps off it")
        return output

    def _calls(self, placed: list[list[TensorSpec]], choices: Choices) -> Iterator[Iterable[Call]]:
        return planning.calls(placed[0], placed[1], choices)


def _may_use_last_row(case: Case) -> bool:
    program, rows = case.program_config, case.compute_grid[1]
    if not isinstance(program, MatmulProgramConfig) or program.compute_with_storage_grid_size.y >= rows:
        return True
    shards = (spec.memory_config.shard_spec for spec in case.inputs)
    return any(each.grid.bounding_box().end.y >= rows - 1 for each in shards if each)
