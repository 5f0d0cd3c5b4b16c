"""A part of one dimension."""

from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension, as_int
from tt_tensor.codec import boxes
from tt_tensor.core import specs
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.rearrange import place
from tt_tensor.core.tensor import T
from tt_tensor.spec import TensorSpec

__all__ = ["narrow"]


@op
def narrow(input_tensor: T, dim: int, start: int, length: int, **options: Unpack[Options]) -> T:
    """Keep `length` indices of `dim`, from `start` on. A negative `start` counts from the end.

    >>> tt.narrow(tt.arange(5, dtype=tt.int32), 0, -3, 2).to_list()
    [2, 3]
    """

    def plan(spec: TensorSpec) -> Step:
        axis = as_dimension(dim, len(spec.shape))
        size = spec.shape[axis]
        first = as_int(start, "start", -size, size + 1)
        if first < 0:
            first += size
        return plan_narrow(spec, axis, range(first, first + as_int(length, "length", 0, size - first + 1)))

    return apply(plan, input_tensor, **options)


def plan_narrow(spec: TensorSpec, dim: int, span: range) -> Step:
    source = boxes.replaced(boxes.box_of(spec.shape), dim, span)
    return place(spec, source, specs.resized(spec, boxes.sizes(source)))
