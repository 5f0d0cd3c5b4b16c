"""A copy in a buffer of its own."""

from typing_extensions import Unpack

from tt_tensor.core import windows
from tt_tensor.core.chip import rounding_of_clone
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.tensor import T
from tt_tensor.host_ops.to_dtype import plan_to_dtype
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import DataTypeLike, as_dtype

__all__ = ["clone"]


@op
def clone(
    input: T, *, dtype: DataTypeLike | None = None, compute_kernel_config: object = None, **options: Unpack[Options]
) -> T:
    """Return a copy in a buffer of its own, which outlives a file that `input` is mapped from.

    On a device, it truncates float32 to bfloat16, unless `compute_kernel_config` has `fp32_dest_acc_en`.

    >>> tt.clone(tt.arange(3), dtype=tt.float32).to_list()
    [0.0, 1.0, 2.0]
    """

    def plan(spec: TensorSpec) -> Step:
        if dtype is None or as_dtype(dtype) is spec.dtype:
            return Step(spec, windows.copied)
        return plan_to_dtype(spec, dtype, rounding_of_clone(compute_kernel_config))

    return apply(plan, input, **options)
