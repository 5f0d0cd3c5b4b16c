"""The same bits in another dtype."""

from typing_extensions import Unpack

from tt_tensor.core import specs
from tt_tensor.core.op import Options, Step, apply, op, relabel
from tt_tensor.core.tensor import T
from tt_tensor.errors import SpecError
from tt_tensor.spec import CoreRangeSet, TensorSpec
from tt_tensor.spec.dtype import DataTypeLike, as_dtype, is_block_float, item_size

__all__ = ["bitcast"]


@op
def bitcast(
    input_tensor: T, dtype: DataTypeLike, *, sub_core_grids: CoreRangeSet | None = None, **options: Unpack[Options]
) -> T:
    """Read the bits of each value as another dtype of the same size.

    >>> hex(tt.bitcast(tt.ones([1]), tt.uint16).item())
    '0x3f80'
    """

    dtype = as_dtype(dtype)

    def plan(spec: TensorSpec) -> Step:
        both = (spec.dtype, dtype)
        if dtype is not spec.dtype and (any(map(is_block_float, both)) or item_size(dtype) != item_size(spec.dtype)):
            raise SpecError(f"values of {spec.dtype.name} and {dtype.name} differ in size; convert them with typecast")
        return relabel(specs.retyped(spec, dtype))

    return apply(plan, input_tensor, **options)
