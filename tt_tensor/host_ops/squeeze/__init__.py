"""Dropping and adding dimensions of size 1."""

from collections.abc import Sequence

from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension, as_dimensions
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.tensor import T, as_tt_tensor
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.reshape import plan_reshape
from tt_tensor.spec import TensorSpec

__all__ = ["squeeze", "unsqueeze", "unsqueeze_to_4D"]


@op
def squeeze(input_tensor: T, dim: int | Sequence[int] | None = None, **options: Unpack[Options]) -> T:
    """Drop the dimensions of size 1: all of them, or those in `dim`. A larger dimension stays.

    >>> tt.squeeze(tt.zeros([1, 3, 1]), [0, 1]).shape
    Shape([3, 1])
    """
    return apply(lambda spec: plan_squeeze(spec, dim), input_tensor, **options)


@op
def unsqueeze(input_tensor: T, dim: int, **options: Unpack[Options]) -> T:
    """Insert a dimension of size 1, which becomes the result's `dim`.

    >>> tt.unsqueeze(tt.zeros([3, 5]), -1).shape
    Shape([3, 5, 1])
    """
    return apply(lambda spec: plan_unsqueeze(spec, dim), input_tensor, **options)


@op
def unsqueeze_to_4D(tensor: T, **options: Unpack[Options]) -> T:
    """Put dimensions of size 1 in front until there are four.

    >>> tt.unsqueeze_to_4D(tt.zeros([3, 5])).shape
    Shape([1, 1, 3, 5])
    """
    if len(shape := as_tt_tensor(tensor).shape) > 4:
        raise SpecError(f"the shape {list(shape)} has more than 4 dimensions; reshape it instead")
    return apply(lambda spec: plan_unsqueeze(spec, 0, 4 - len(shape)), tensor, **options)


def plan_squeeze(spec: TensorSpec, dim: int | Sequence[int] | None) -> Step:
    """Drop those of the named dimensions, or of all, that have size 1."""
    every = range(len(spec.shape))
    named = every if dim is None else as_dimensions(dim, max(1, len(every)))
    kept = [at for at in every if at not in named or spec.shape[at] != 1]
    step = plan_reshape(spec, [spec.shape[at] for at in kept])
    return step._replace(dims=[kept.index(at) if at in kept else None for at in every])


def plan_unsqueeze(spec: TensorSpec, dim: int, count: int = 1) -> Step:
    dim = as_dimension(dim, len(spec.shape) + 1)
    step = plan_reshape(spec, (*spec.shape[:dim], *[1] * count, *spec.shape[dim:]))
    return step._replace(dims=[at if at < dim else at + count for at in range(len(spec.shape))])
