"""Dropping and adding dimensions of size 1."""

from collections.abc import Iterable, Sequence

from tt_tensor.arguments import as_dimension, as_indices
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.reshape import reshape
from tt_tensor.host_ops.step import Step
from tt_tensor.spec import TensorSpec


def squeeze(spec: TensorSpec, dim: int | Sequence[int] | None) -> Step:
    """Drop those of the named dimensions, or of all, that have size 1."""
    every = range(len(spec.shape))
    listed = every if dim is None else as_indices(dim, "dim") if isinstance(dim, Iterable) else [dim]
    named = {as_dimension(each, max(1, len(every))) for each in listed}
    kept = [at for at in every if at not in named or spec.shape[at] != 1]
    step = reshape(spec, [spec.shape[at] for at in kept])
    return step._replace(dims=[kept.index(at) if at in kept else None for at in every])


def unsqueeze(spec: TensorSpec, dim: int) -> Step:
    return _insert_ones(spec, as_dimension(dim, len(spec.shape) + 1), 1)


def unsqueeze_to_4d(spec: TensorSpec) -> Step:
    if len(spec.shape) > 4:
        raise SpecError(f"the shape {list(spec.shape)} has more than 4 dimensions; reshape it instead")
    return _insert_ones(spec, 0, 4 - len(spec.shape))


def _insert_ones(spec: TensorSpec, dim: int, count: int) -> Step:
    step = reshape(spec, (*spec.shape[:dim], *[1] * count, *spec.shape[dim:]))
    return step._replace(dims=[at if at < dim else at + count for at in range(len(spec.shape))])
