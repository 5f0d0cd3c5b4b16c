"""Copying values into a tensor that exists."""

from typing_extensions import Unpack

from tt_tensor.core.chip import rounding_of
from tt_tensor.core.op import Options, Step, apply, op, with_output
from tt_tensor.core.tensor import T, as_tt_tensor
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.clone import clone
from tt_tensor.host_ops.to_layout import plan_recode, plan_to_layout
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import DataTypeLike

__all__ = ["assign", "copy"]


@op
def copy(input_a: T, input_b: T, **options: Unpack[Options]) -> T:
    """Put the values of `input_a` into `input_b`, in its dtype and layout and at its address, and return it.

    >>> tt.copy(tt.arange(2), tt.zeros([2], tt.int32)).to_list()
    [0, 1]
    """

    def plan(spec: TensorSpec) -> Step:
        wanted = as_tt_tensor(input_b).spec
        if wanted.shape != spec.shape:
            raise SpecError(f"the shapes are {list(spec.shape)} and {list(wanted.shape)}; reshape one to match")
        if wanted.tensor_layout.page_config == spec.tensor_layout.page_config:
            return plan_recode(spec, wanted.dtype, rounding_of("copy"))
        return plan_to_layout(spec, wanted.layout, wanted.dtype, rounding_of("copy"), wanted.tile)

    return apply(plan, input_a, **with_output(options, input_b))


@op
def assign(
    input_tensor: T | None = None,
    input_b: T | None = None,
    *,
    input_a: T | None = None,
    dtype: DataTypeLike | None = None,
    **options: Unpack[Options],
) -> T:
    """As `copy` if there are two tensors, and as `clone` if there is one.

    >>> tt.assign(tt.arange(2), dtype=tt.int32).to_list()
    [0, 1]
    """
    source = input_a if input_tensor is None else input_tensor
    if source is None or not (input_a is None or input_tensor is None) or not (input_b is None or dtype is None):
        raise SpecError("give two tensors, or one tensor and a dtype or memory_config")
    if input_b is None and dtype is None and options.get("output_tensor") is not None:
        dtype = getattr(options["output_tensor"], "dtype", None)
    return clone(source, dtype=dtype, **options) if input_b is None else copy(source, input_b, **options)
