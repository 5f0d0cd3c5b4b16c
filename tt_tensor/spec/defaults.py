"""The spec that a tensor gets when nobody asks for another."""

from collections.abc import Sequence

from tt_tensor.spec.dtype import DataType, is_float
from tt_tensor.spec.tensor_spec import TensorSpec, make_spec
from tt_tensor.spec.tile import Layout


def default_spec(
    shape: Sequence[int], dtype: DataType, *, op: str | None = None, operand: str | None = None
) -> TensorSpec:
    """Return a spec in interleaved DRAM: tiled for floats, row-major for integers."""
    tiled = is_float(dtype) and dtype is not DataType.FP8_E4M3
    return make_spec(shape, dtype, Layout.TILE if tiled else Layout.ROW_MAJOR)
