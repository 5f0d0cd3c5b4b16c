"""add mixes float dtypes freely, pairs an integer dtype only with itself, and broadcasts."""

import itertools
from collections.abc import Iterable, Iterator

from tt_tensor.api import StorageType
from tt_tensor.constraints.ops.common import FLOATS, doubt_odd_formats, elementwise_output, unchecked
from tt_tensor.constraints.registry import Call, Case, Choices, Op
from tt_tensor.spec import DRAM_MEMORY_CONFIG, DataType, Layout, MemoryConfig, TensorSpec


class Add(Op):
    name = "add"
    operands = ("a", "b")
    storage = (StorageType.DEVICE,)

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
        return elementwise_output(self, case, _default_memory(a.memory_config, b.memory_config), shape)

    def _calls(self, placed: list[list[TensorSpec]], choices: Choices) -> Iterator[Iterable[Call]]:
        shape = _broadcast(placed[0][0], placed[1][0]) if all(placed) else None
        # If none is covered one stays, so that legal_specs warns with the reason.
        covered = [[spec for spec in specs if not _unchecked_sharding(spec, shape)] or specs[:1] for specs in placed]
        return super()._calls(covered, choices)


def _unchecked_sharding(spec: TensorSpec, output_shape: tuple[int, ...] | None) -> str | None:
    if spec.memory_config.interleaved:
        return None
    if spec.layout is Layout.ROW_MAJOR:
        return "a sharded row-major operand, which ttnn tilizes first"
    return "broadcasting a sharded operand" if output_shape and spec.shape != output_shape else None


def _broadcast(a: TensorSpec, b: TensorSpec) -> tuple[int, ...] | None:
    pairs = list(itertools.zip_longest(reversed(a.shape), reversed(b.shape), fillvalue=1))
    if any(first != second and 1 not in (first, second) for first, second in pairs):
        return None
    return tuple(max(pair) for pair in reversed(pairs))


def _default_memory(a: MemoryConfig, b: MemoryConfig) -> MemoryConfig:
    """The output follows a, unless b is sharded and a is in interleaved DRAM or on fewer cores."""
    if b.shard_spec and (
        a == DRAM_MEMORY_CONFIG or (a.shard_spec and a.shard_spec.num_cores() < b.shard_spec.num_cores())
    ):
        return b
    return a
