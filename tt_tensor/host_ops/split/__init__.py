"""Cutting a tensor into several along a dimension."""

import itertools
from collections.abc import Iterable, Sequence

from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension, as_int, as_ints, show
from tt_tensor.codec import boxes
from tt_tensor.core.chip import sliced
from tt_tensor.core.op import Options, Step, apply_each, op
from tt_tensor.core.rearrange import place
from tt_tensor.core.tensor import T
from tt_tensor.errors import SpecError
from tt_tensor.spec import DRAM_MEMORY_CONFIG, Layout, TensorSpec
from tt_tensor.spec.value import ceil_div

__all__ = ["chunk", "split"]

_MOST_PARTS = 1 << 20


@op
def split(input_tensor: T, split_size: int | Sequence[int], dim: int = 0, **options: Unpack[Options]) -> list[T]:
    """Cut `dim` into parts of `split_size`, of which the last may be smaller, or into parts of the sizes listed.

    >>> [part.to_list() for part in tt.split(tt.arange(5, dtype=tt.int32), 2)]
    [[0, 1], [2, 3], [4]]
    """

    def plan(spec: TensorSpec) -> list[Step]:
        axis = as_dimension(dim, len(spec.shape))
        if not isinstance(split_size, Iterable):
            return _in_ttnns_memory(spec, axis, _equal_parts(spec, axis, as_int(split_size, "split_size", 1, 2**63)))
        sizes = as_ints(split_size, "split_size")
        if sum(sizes) != spec.shape[axis] or not sizes:
            raise SpecError(f"the sizes {show(list(sizes))} must add up to {spec.shape[axis]}, the size of dim {dim}")
        ends = itertools.accumulate(sizes, initial=0)
        parts = [_plan_part(spec, axis, range(*pair)) for pair in itertools.pairwise(ends)]
        return _in_ttnns_memory(spec, axis, parts)

    return apply_each(plan, input_tensor, **options)


@op
def chunk(input_tensor: T, chunks: int, dim: int = 0, **options: Unpack[Options]) -> list[T]:
    """Cut `dim` into at most `chunks` parts of one size, of which the last may be smaller.

    >>> [part.to_list() for part in tt.chunk(tt.arange(5, dtype=tt.int32), 2, 0)]
    [[0, 1, 2], [3, 4]]
    """

    def plan(spec: TensorSpec) -> list[Step]:
        axis = as_dimension(dim, len(spec.shape))
        return _equal_parts(spec, axis, ceil_div(spec.shape[axis], as_int(chunks, "chunks", 1)) or 1)

    return apply_each(plan, input_tensor, **options)


def _equal_parts(spec: TensorSpec, dim: int, size: int) -> list[Step]:
    whole = range(spec.shape[dim])
    starts = whole[::size] or range(1)
    if len(starts) > _MOST_PARTS:
        raise SpecError(f"that makes {len(starts)} tensors, and the limit is {_MOST_PARTS}; ask for larger parts")
    return [_plan_part(spec, dim, whole[start : start + size]) for start in starts]


def _in_ttnns_memory(spec: TensorSpec, dim: int, parts: list[Step]) -> list[Step]:
    """ttnn's `split` keeps shards only if each part gets the same share of one, in whole tiles. Else it takes DRAM."""
    shards = spec.memory_config.shard_spec
    if shards is None or spec.layout is not Layout.TILE:
        return parts
    side = 1 if dim == len(spec.shape) - 1 else 0
    are_equal = all(part.spec.shape == parts[0].spec.shape for part in parts)
    if are_equal and shards.shape[side] % (len(parts) * spec.page_shape[side]) == 0:
        return parts
    return [part._replace(device_memory=DRAM_MEMORY_CONFIG) for part in parts]


def _plan_part(spec: TensorSpec, dim: int, span: range) -> Step:
    box = boxes.replaced(boxes.box_of(spec.shape), dim, span)
    return place(spec, box, sliced(spec, box))
