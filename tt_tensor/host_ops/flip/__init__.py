"""Reversing dimensions."""

from collections.abc import Sequence

from typing_extensions import Unpack

from tt_tensor.arguments import as_dimensions
from tt_tensor.core import specs
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.rearrange import place
from tt_tensor.core.tensor import T
from tt_tensor.spec import TensorSpec

__all__ = ["flip"]


@op
def flip(input_tensor: T, dim: int | Sequence[int], **options: Unpack[Options]) -> T:
    """Reverse the order of the values along one dimension, or along several.

    >>> tt.flip(tt.arange(3, dtype=tt.int32), 0).to_list()
    [2, 1, 0]
    """

    def plan(spec: TensorSpec) -> Step:
        dims = as_dimensions(dim, len(spec.shape))
        source = tuple(range(size)[:: -1 if at in dims else 1] for at, size in enumerate(spec.shape))
        return place(spec, source, specs.resized(spec, spec.shape))

    return apply(plan, input_tensor, **options)
