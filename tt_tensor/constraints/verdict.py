"""Judging one call: the op's own rules, and those that every op shares."""

import contextlib
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tt_tensor.api import StorageType, Tensor
from tt_tensor.arguments import as_items, expect, named, show
from tt_tensor.constraints.registry import Case, Op, op_named
from tt_tensor.device.boards import board_named
from tt_tensor.device.pages import paging_of
from tt_tensor.errors import DeviceError, Error, SpecError
from tt_tensor.spec import BufferType, MemoryConfig, TensorSpec
from tt_tensor.spec.program_config import MatmulProgramConfig


class Verdict(str, enum.Enum):
    """What the rules say of a call. Each member equals its name in lower case."""

    ACCEPTED = "accepted"
    REFUSED = "refused"
    UNKNOWN = "unknown"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Result:
    """A verdict, the reasons for any but "accepted", and for that one the output's spec.

    It is true only if the call is accepted. `reasons` has every broken rule, after anything that the rules do not
    cover. Every L1 buffer reserves its range in all cores, so `l1_bytes_per_core` is a plain sum over the tensors.
    Leave room beside it for the kernels.
    """

    verdict: Verdict
    reasons: tuple[str, ...] = ()
    output: TensorSpec | None = None
    l1_bytes_per_core: int | None = None

    @property
    def ok(self) -> bool:
        return self.verdict is Verdict.ACCEPTED

    def __bool__(self) -> bool:
        return self.ok


@named
def check(
    op: str,
    inputs: Sequence[TensorSpec | Tensor],
    output_memory_config: MemoryConfig | None = None,
    *,
    board: str = "n150",
    program_config: object = None,
) -> Result:
    """Say whether ttnn's validation lets `op` run on `inputs`. A spec stands for a tensor on the device.

    All four built-in ops refuse a host tensor. Every tensor must lie on cores that the board has. The output has the
    first input's dtype and layout.

    - `relu` takes every dtype, layout and sharding. Its output is by default in the input's memory.
    - `softmax` takes tiles of `bfloat16`, `float32` or `bfloat8_b`, in any sharding, and has the same default.
    - `add` takes any two floats, or one integer dtype twice, but no `uint8`. Tiles broadcast. The output is in the
      memory of `a`, or of a sharded `b` if `a` is in interleaved DRAM or on fewer cores.
    - `matmul` takes tiles of any two floats, and gives interleaved DRAM. Sharded tensors need a program config.

    A program config counts in tiles. `in0_block_w` must divide K, a subblock must divide a block, and a block must
    divide a core's share. A subblock has at most 8 tiles, or 4 if `a` is `float32`. ttnn chooses a sharded output's
    shards itself, so read them from the result. Each tensor is interleaved, or else sharded as follows:

    - With the 2D config, `a` is in blocks, or by height on one column of cores. `b` is by width on one row of cores,
      and the output is in blocks.
    - With the 1D config and `mcast_in0`, all three are by width. Without it, `a` and the output are by height.

    The configs take no activation, `allowed_worker_cores`, `hop_cores`, `num_global_cb_receivers`, `stream_in1` or
    `untilize_out`. The stand-in's configs do, and one that sets such a field is not covered. The verdict is "unknown"
    for these cases:

    - On `n300` and `t3k`, a relu, or a matmul that has no program config or reaches the eighth row of cores. ttnn's
      mocks of these boards offer 8x8 cores, and then refuse both ops on that row.
    - `int8`, `fp8_e4m3`, tiles other than 32x32, extra padding, empty tensors, rank 0, and ranks above 4 (5 for relu).
    - Shards with no 2D form, and the buffers `L1_SMALL` and `TRACE`.
    - For relu, add and softmax, a sharded output with no shard spec.
    - A row-major operand of relu if it is sharded at rank 1, of softmax at rank 4, and of add unless both are
      interleaved and of one shape.
    - For add, a sharded operand that is broadcast.
    - For matmul, rank 1, or a `b` whose rank is above that of `a` or whose batch is neither 1 nor that of `a`.
    - For matmul, shards in DRAM or with no program config, other program configs, `gather_in0`, a size of 0, or a 1D
      config with blocks of output on one line.

    >>> rows = tt.TensorSpec([32, 10], tt.bfloat16, tt.ROW_MAJOR_LAYOUT)
    >>> tt.constraints.check("relu", [rows]).ok
    True
    >>> tt.constraints.check("softmax", [rows]).reasons
    ('input must be in TILE layout, not ROW_MAJOR',)
    """
    rules = op_named(op)
    given = as_items(inputs, "inputs")
    check_count(rules, given, "inputs")
    if output_memory_config is not None:
        expect(output_memory_config, MemoryConfig, "output_memory_config")
    specs, storage = zip(*map(_spec_and_storage, given), strict=True)
    return judge(rules, Case(specs, output_memory_config, _as_ours(program_config), board_named(board)), storage)


def _as_ours(config: Any) -> object:
    """Read the stand-in's or ttnn's twin of a matmul config. One that uses a field which ours lack stays unknown."""
    for kind in MatmulProgramConfig.__subclasses__():
        if type(config).__name__ == kind.__name__ and not isinstance(config, kind):
            with contextlib.suppress(Error):
                return kind.from_json(config.to_json())
    return config


def check_count(op: Op, given: Sequence[object], name: str) -> None:
    if len(given) != len(op.operands):
        raise SpecError(
            f"{name} needs one entry for each operand of {op.name} ({', '.join(op.operands)}), got {len(given)}"
        )


def _spec_and_storage(value: object) -> tuple[TensorSpec, StorageType]:
    if isinstance(value, Tensor):
        return value.spec, value.storage_type()
    if isinstance(value, TensorSpec):
        return value, StorageType.DEVICE
    raise SpecError(f"an input must be a TensorSpec or a Tensor, got {show(value)}")


def judge(op: Op, case: Case, storage: Sequence[StorageType]) -> Result:
    misplaced = [
        f"{name} must be stored on the {' or '.join(kind.name.lower() for kind in op.storage)}, "
        f"not on the {stored.name.lower()}"
        for name, stored in zip(op.operands, storage, strict=True)
        if stored not in op.storage
    ]
    op.check_formats(case)
    output = op.check_memory(case)
    tensors = zip((*op.operands, "the output"), (*case.inputs, output), (*storage, storage[0]), strict=True)
    l1_bytes = _check_room(case, [(name, spec) for name, spec, at in tensors if spec and at is StorageType.DEVICE])
    if case._doubts and not misplaced:
        return Result(Verdict.UNKNOWN, (*case._doubts, *case._broken))
    if misplaced or case._broken:
        return Result(Verdict.REFUSED, (*misplaced, *case._broken))
    if not isinstance(output, TensorSpec):
        raise SpecError(f"the rules of {op.name} found no fault, so they must return a TensorSpec; got {output}")
    return Result(Verdict.ACCEPTED, (), output, l1_bytes)


def _check_room(case: Case, tensors: list[tuple[str, TensorSpec]]) -> int:
    """Lay the tensors out on an empty chip, all at once, and return the bytes that they reserve in each L1 core."""
    board = case._board
    reserved = dict.fromkeys(BufferType, 0)
    for name, spec in tensors:
        try:
            reserved[spec.memory_config.buffer_type] += paging_of(board, spec).reservation
        except DeviceError as error:
            case.require(False, f"{name} cannot be placed: {error}")
    l1_bytes = reserved[BufferType.L1] + reserved[BufferType.L1_SMALL]
    for bank, needed, size in (
        ("L1 core", l1_bytes, board.l1.size),
        ("DRAM bank", reserved[BufferType.DRAM], board.dram.size),
    ):
        case.require(needed <= size, f"the tensors need {needed} bytes of each {bank}, and {board.name} has {size}")
    return l1_bytes
