"""The rules of relu, softmax and add, whose output has the form of their input."""

import itertools
from collections.abc import Iterable, Iterator

from tt_tensor.constraints.choices import Call, Choices
from tt_tensor.constraints.coverage import (
    FLOATS,
    LAST_ROW_IN_DOUBT,
    doubt_odd_formats,
    doubt_odd_memory,
    require_dtype,
    require_tiles,
    unchecked,
)
from tt_tensor.constraints.registry import Case, Op, register_op
from tt_tensor.spec import DRAM_MEMORY_CONFIG, DataType, Layout, MemoryConfig, TensorSpec


def _output(op: Op, case: Case, default: MemoryConfig, shape: tuple[int, ...] | None = None) -> TensorSpec | None:
    """Return an output like the first input, in the memory that the caller asked for or else in `default`."""
    doubt_odd_memory(op, case)
    first = case.inputs[0]
    memory = case.output_memory_config or default
    if case.program_config is not None:
        unchecked(case, f"a program config for {op.name}")
    if memory.is_sharded() and not (memory.shard_spec or memory.nd_shard_spec):
        unchecked(case, "a sharded output with no shard spec")
        return None
    return case.output(shape or first.shape, first.dtype, first.layout, memory)


class Relu(Op):
    """relu takes every dtype, layout and sharding."""

    name = "relu"

    def check_formats(self, case: Case) -> None:
        doubt_odd_formats(self, case, ranks=range(1, 6))
        if case.board in LAST_ROW_IN_DOUBT:
            unchecked(case, f"relu on {case.board}, where it always uses the last row of cores; ask about n150")

    def check_memory(self, case: Case) -> TensorSpec | None:
        (spec,) = case.inputs
        output = case.output_memory_config
        sharded = spec.memory_config.is_sharded() or (output and output.is_sharded())
        if sharded and len(spec.padded_shape) < 2:
            unchecked(case, "shards of a row-major tensor of rank 1, some of which ttnn refuses")
        return _output(self, case, spec.memory_config)


class Softmax(Op):
    """softmax over the last dimension takes tiles of three float dtypes, in any sharding."""

    name = "softmax"

    def check_formats(self, case: Case) -> None:
        (spec,) = case.inputs
        doubt_odd_formats(self, case, ranks=range(1, 5))
        if spec.layout is Layout.ROW_MAJOR and len(spec.shape) == 4:
            unchecked(case, "a row-major input of rank 4, which ttnn tilizes first")
        else:
            require_tiles(case, "input", spec)
        require_dtype(case, "input", spec, (DataType.BFLOAT16, DataType.FLOAT32, DataType.BFLOAT8_B))

    def check_memory(self, case: Case) -> TensorSpec | None:
        return _output(self, case, case.inputs[0].memory_config)


class Add(Op):
    """add mixes float dtypes freely, pairs an integer dtype only with itself, and broadcasts."""

    name = "add"
    operands = ("a", "b")

    def check_formats(self, case: Case) -> None:
        a, b = case.inputs
        doubt_odd_formats(self, case, ranks=range(1, 5))
        for name, spec in zip(self.operands, case.inputs, strict=True):
            case.require(spec.dtype is not DataType.UINT8, f"{name} must not be UINT8")
        case.require(
            a.dtype is b.dtype or (a.dtype in FLOATS and b.dtype in FLOATS),
            f"an integer dtype pairs only with itself, but a is {a.dtype.name} and b is {b.dtype.name}",
        )
        case.require(_broadcast(a, b) is not None, f"the shapes {list(a.shape)} and {list(b.shape)} must broadcast")
        if a.layout is not b.layout:
            unchecked(case, "a row-major operand beside a tiled one, which ttnn tilizes first")
        elif a.layout is Layout.ROW_MAJOR and a.shape != b.shape:
            unchecked(case, "broadcasting in row-major layout")

    def check_memory(self, case: Case) -> TensorSpec | None:
        a, b = case.inputs
        shape = _broadcast(a, b)
        for what in dict.fromkeys(_unchecked_sharding(spec, shape) for spec in case.inputs):
            if what:
                unchecked(case, what)
        return _output(self, case, _default_memory(a.memory_config, b.memory_config), shape)

    def _calls(self, placed: list[list[TensorSpec]], choices: Choices) -> Iterator[Iterable[Call]]:
        shape = _broadcast(placed[0][0], placed[1][0]) if all(placed) else None
        # Where no spec is covered, one is kept, so that legal_specs can warn with the reason.
        covered = [[spec for spec in specs if not _unchecked_sharding(spec, shape)] or specs[:1] for specs in placed]
        return super()._calls(covered, choices)


def _unchecked_sharding(spec: TensorSpec, output_shape: tuple[int, ...] | None) -> str | None:
    if spec.memory_config.interleaved:
        return None
    if spec.layout is Layout.ROW_MAJOR:
        return "a sharded row-major operand, which ttnn tilizes first"
    if output_shape and spec.shape != output_shape:
        return "broadcasting a sharded operand"
    return None


def _broadcast(a: TensorSpec, b: TensorSpec) -> tuple[int, ...] | None:
    pairs = list(itertools.zip_longest(reversed(a.shape), reversed(b.shape), fillvalue=1))
    if any(first != second and 1 not in (first, second) for first, second in pairs):
        return None
    return tuple(max(pair) for pair in reversed(pairs))


def _default_memory(a: MemoryConfig, b: MemoryConfig) -> MemoryConfig:
    """The output follows a, unless b is sharded and a is in interleaved DRAM or on fewer cores."""
    if b.shard_spec is None:
        return a
    on_fewer_cores = a.shard_spec is not None and a.shard_spec.num_cores() < b.shard_spec.num_cores()
    return b if a == DRAM_MEMORY_CONFIG or on_fewer_cores else a


register_op(Relu())
register_op(Softmax())
register_op(Add())
