"""The edge of what was checked against ttnn, and the requirements that several built-in ops share."""

from collections.abc import Collection

from tt_tensor.constraints.registry import Case, Op
from tt_tensor.spec import BufferType, DataType, Layout, MemoryConfig, TensorSpec
from tt_tensor.spec.memory_config import is_ordinary
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.tile import DEFAULT_TILE

FLOATS = (DataType.BFLOAT16, DataType.FLOAT32, DataType.BFLOAT8_B, DataType.BFLOAT4_B)
# On mocks of these, ttnn offers 8x8 cores and then refuses a relu or a matmul that uses the last row.
LAST_ROW_IN_DOUBT = ("n300", "t3k")
_UNCHECKED_DTYPES = (DataType.INT8, DataType.FP8_E4M3)


def unchecked(case: Case, what: str) -> None:
    case.doubt(f"the rules do not cover {what}")


def require_tiles(case: Case, name: str, spec: TensorSpec) -> None:
    case.require(spec.layout is Layout.TILE, f"{name} must be in TILE layout, not {spec.layout.name}")


def require_dtype(case: Case, name: str, spec: TensorSpec, dtypes: Collection[DataType]) -> None:
    names = ", ".join(dtype.name for dtype in dtypes)
    case.require(spec.dtype in dtypes, f"{name} must be one of {names}, not {spec.dtype.name}")


def doubt_odd_formats(op: Op, case: Case, ranks: range) -> None:
    for name, spec in zip(op.operands, case.inputs, strict=True):
        if spec.dtype in _UNCHECKED_DTYPES:
            unchecked(case, f"{spec.dtype.name}, the dtype of {name}")
        if spec.tile != DEFAULT_TILE:
            unchecked(case, f"{spec.tile}, the tile of {name}")
        if len(spec.shape) not in ranks or 0 in spec.shape:
            unchecked(case, f"{list(spec.shape)}, the shape of {name}")


def doubt_odd_memory(op: Op, case: Case) -> None:
    for name, spec in zip(op.operands, case.inputs, strict=True):
        _doubt_odd_config(case, name, spec.memory_config)
        plain = make_spec(spec.shape, spec.dtype, spec.layout, spec.memory_config, spec.tile)
        if spec.padded_shape != plain.padded_shape:
            unchecked(case, f"the extra padding of {name}")
    if case.output_memory_config:
        _doubt_odd_config(case, "the output", case.output_memory_config)


def _doubt_odd_config(case: Case, name: str, memory: MemoryConfig) -> None:
    if memory.memory_layout.name == "ND_SHARDED" or (memory.nd_shard_spec and not memory.shard_spec):
        unchecked(case, f"the N-dimensional shards of {name}")
    if memory.buffer_type not in (BufferType.DRAM, BufferType.L1):
        unchecked(case, f"{memory.buffer_type.name}, the buffer of {name}")
    if not is_ordinary(memory):
        unchecked(case, f"the unusual memory config of {name}")
