"""Another dtype. The padding is converted with the values."""

from typing_extensions import Unpack

from tt_tensor.arguments import show
from tt_tensor.codec import AnyRounding
from tt_tensor.core.chip import rounding_of
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.tensor import T
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.to_layout import plan_recode, plan_to_layout
from tt_tensor.spec import CoreRangeSet, TensorSpec
from tt_tensor.spec.dtype import DataTypeLike, as_dtype
from tt_tensor.spec.tensor_layout import layout_for

__all__ = ["to_dtype", "typecast"]


@op
def to_dtype(tensor: T, dtype: DataTypeLike, **options: Unpack[Options]) -> T:
    """Return `tensor` in `dtype`, and in the other layout if `dtype` exists only there.

    Floats become integers toward zero. A value that an integer dtype cannot hold is a `ConversionError`.
    On a device, this rounds as a chip does: it truncates to `bfloat4_b`, and takes the nearest uint16.

    >>> tt.to_dtype(tt.full([2], -2.75), tt.int32).to_list()
    [-2, -2]
    """
    return apply(lambda spec: plan_to_dtype(spec, dtype, rounding_of("typecast")), tensor, **options)


@op
def typecast(
    input_tensor: T,
    dtype: DataTypeLike | None = None,
    output_dtype: DataTypeLike | None = None,
    *,
    input_dtype: DataTypeLike | None = None,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """As `to_dtype`. The form `typecast(tensor, input_dtype, output_dtype)` also checks the tensor's dtype.

    >>> tt.typecast(tt.arange(3), tt.uint8).to_list()
    [0, 1, 2]
    """

    def plan(spec: TensorSpec) -> Step:
        named = [as_dtype(each) for each in (input_dtype, dtype, output_dtype) if each is not None]
        if len(named) not in (1, 2) or (dtype is None and output_dtype is None):
            raise SpecError("give either dtype, or input_dtype and output_dtype")
        if len(named) == 2 and named[0] is not spec.dtype:
            raise SpecError(f"input_dtype is {show(named[0])} and the tensor is {spec.dtype}; give the new dtype alone")
        return plan_to_dtype(spec, named[-1], rounding_of("typecast"))

    return apply(plan, input_tensor, **options)


def plan_to_dtype(spec: TensorSpec, dtype: DataTypeLike, rounding: AnyRounding) -> Step:
    """Keep the layout, unless `dtype` exists only in the other one."""
    dtype = as_dtype(dtype)
    layout = layout_for(dtype, spec.layout)
    if layout is spec.layout:
        return plan_recode(spec, dtype, rounding)
    return plan_to_layout(spec, layout, dtype, rounding)
