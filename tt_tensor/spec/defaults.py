"""The spec that a tensor gets when nobody asks for another."""

from collections.abc import Sequence

from tt_tensor.arguments import named
from tt_tensor.errors import SpecError
from tt_tensor.spec.dtype import DataTypeLike, as_dtype, is_block_float, is_float
from tt_tensor.spec.operands import must_be_row_major
from tt_tensor.spec.shape import as_shape
from tt_tensor.spec.tensor_layout import layout_for
from tt_tensor.spec.tensor_spec import TensorSpec, make_spec
from tt_tensor.spec.tile import Layout


@named
def default_spec(
    shape: Sequence[int], dtype: DataTypeLike, *, op: str | None = None, operand: str | None = None
) -> TensorSpec:
    """Return a spec in interleaved DRAM: tiled for floats, and row-major for integers and `fp8_e4m3`.

    Name an `op` and its `operand` to get row-major also where that op needs it.

    For example, `op="embedding", operand="weight"` is row-major, and so is the `input` of `conv2d`. An op or operand
    that is not known is refused with a list of those that are. `pad_front` is a `pad` that adds values before the data.
    These rules were read from tt-mlir's sources at commits 19c86fca and 009d7e5f, and were not run.

    >>> tt.default_spec([50, 64], tt.bfloat16).layout
    Layout.TILE
    >>> tt.default_spec([50, 64], tt.bfloat16, op="embedding", operand="weight").layout
    Layout.ROW_MAJOR
    """
    dtype = as_dtype(dtype)
    tiled = is_float(dtype)
    if (op is not None or operand is not None) and must_be_row_major(op, operand):
        if is_block_float(dtype):
            raise SpecError(
                f"the {operand} of {op} must be row-major, and {dtype.name} exists only in tiles; use bfloat16"
            )
        tiled = False
    return make_spec(as_shape(shape, "shape"), dtype, layout_for(dtype, Layout.TILE) if tiled else Layout.ROW_MAJOR)
