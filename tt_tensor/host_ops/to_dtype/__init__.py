"""Another dtype. The padding is converted with the values."""

from tt_tensor import codec
from tt_tensor.arguments import expect
from tt_tensor.host_ops.step import Step, relabel
from tt_tensor.host_ops.to_layout import to_layout
from tt_tensor.spec import DataType, Layout, TensorSpec
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.tensor_layout import TensorLayout


def to_dtype(spec: TensorSpec, dtype: DataType) -> Step:
    """Keep the layout, unless `dtype` exists only in the other one."""
    if expect(dtype, DataType, "dtype") is spec.dtype:
        return relabel(spec)
    if is_block_float(dtype) and spec.layout is Layout.ROW_MAJOR:
        return to_layout(spec, Layout.TILE, dtype)
    if dtype is DataType.FP8_E4M3 and spec.layout is Layout.TILE:
        return to_layout(spec, Layout.ROW_MAJOR, dtype)
    old = spec.tensor_layout
    new = TensorSpec(spec.shape, TensorLayout(dtype, old.page_config, old.memory_config, old.alignment))
    return Step(new, lambda stored: codec.recode(stored, spec, new))
