"""A copy in a buffer of its own."""

from typing import Any

from tt_tensor.core import windows
from tt_tensor.core.chip import rounding_of
from tt_tensor.core.op import Step, apply, op
from tt_tensor.core.tensor import T
from tt_tensor.host_ops.to_dtype import plan_to_dtype
from tt_tensor.spec import DataType, TensorSpec

__all__ = ["clone"]


@op
def clone(input: T, *, dtype: DataType | None = None, compute_kernel_config: object = None, **options: Any) -> T:
    """Return a copy in a buffer of its own, which outlives a file that `input` is mapped from.

    >>> tt.clone(tt.arange(3), dtype=tt.float32).to_list()
    [0.0, 1.0, 2.0]
    """

    def plan(spec: TensorSpec) -> Step:
        if dtype is None or dtype is spec.dtype:
            return Step(spec, windows.copied)
        return plan_to_dtype(spec, dtype, rounding_of("clone"))

    return apply(plan, input, **options)
