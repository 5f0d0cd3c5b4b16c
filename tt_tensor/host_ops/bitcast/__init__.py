"""The same bits in another dtype."""

from typing import Any

from tt_tensor.arguments import expect
from tt_tensor.core import specs
from tt_tensor.core.op import Step, apply, op, relabel
from tt_tensor.core.tensor import T
from tt_tensor.errors import SpecError
from tt_tensor.spec import CoreRangeSet, DataType, TensorSpec
from tt_tensor.spec.dtype import is_block_float, item_size

__all__ = ["bitcast"]


@op
def bitcast(input_tensor: T, dtype: DataType, *, sub_core_grids: CoreRangeSet | None = None, **options: Any) -> T:
    """Read the bits of each value as another dtype of the same size.

    >>> hex(tt.bitcast(tt.ones([1]), tt.uint16).item())
    '0x3f80'
    """

    def plan(spec: TensorSpec) -> Step:
        both = (spec.dtype, expect(dtype, DataType, "dtype"))
        if dtype is not spec.dtype and (any(map(is_block_float, both)) or item_size(dtype) != item_size(spec.dtype)):
            raise SpecError(f"values of {spec.dtype.name} and {dtype.name} differ in size; convert them with typecast")
        return relabel(specs.retyped(spec, dtype))

    return apply(plan, input_tensor, **options)
