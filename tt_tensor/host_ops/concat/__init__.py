"""Joining tensors along a dimension."""

import itertools
from collections.abc import Sequence

from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension, as_int
from tt_tensor.codec import boxes
from tt_tensor.core import specs, windows
from tt_tensor.core.chip import through_rows
from tt_tensor.core.op import Options, Step, apply, op, relabel
from tt_tensor.core.rearrange import Piece, rearrange
from tt_tensor.core.tensor import T, as_tt_tensors
from tt_tensor.errors import SpecError
from tt_tensor.spec import DRAM_MEMORY_CONFIG, CoreRangeSet, TensorSpec
from tt_tensor.spec.value import round_up

__all__ = ["concat"]


@op
def concat(
    tensors: Sequence[T],
    dim: int = 0,
    *,
    groups: int = 1,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Join tensors of one dtype along `dim`, in the first one's layout. Mesh tensors join device by device.

    With `groups`, each tensor is cut into that many parts along `dim`, and the tensors take turns.
    On a device, `bfloat8_b` gives bfloat16 if it is a vector or does not fill its tiles along `dim`, as in ttnn.

    >>> tt.concat([tt.zeros([1, 2], tt.int32), tt.ones([1, 1], tt.int32)], dim=-1).to_list()
    [[0, 0, 1]]
    """
    count = as_int(groups, "groups", 1)

    def plan(*parts: TensorSpec) -> Step:
        return plan_concat(parts, dim, count)._replace(device_memory=DRAM_MEMORY_CONFIG)

    return apply(plan, *as_tt_tensors(tensors), **options)


def plan_concat(parts: Sequence[TensorSpec], dim: int, groups: int = 1) -> Step:
    """The result has the first part's layout and tile. Tiles that stay whole keep their padding."""
    first = parts[0]
    dim = as_dimension(dim, len(first.shape))
    _check(parts, dim, groups)
    if len(parts) == 1:
        return relabel(first)
    starts = [0, *itertools.accumulate(part.shape[dim] for part in parts)]
    new = specs.resized(first, (*first.shape[:dim], starts[-1], *first.shape[dim + 1 :]))
    if len(new.shape) == 1 or any(part.shape[dim] != part.padded_shape[dim - len(part.shape)] for part in parts):
        new = through_rows(new)
    atom = windows.atom_shape(new, len(windows.logical_box(new)))
    axis = windows.axis_of(new, dim)
    if groups > 1:
        return rearrange(parts, _in_turns(parts, axis, groups) if new.nbytes else [], new)
    atoms_stay = all(
        part.tensor_layout.page_config == new.tensor_layout.page_config and start % atom[axis] == 0
        for part, start in zip(parts, starts, strict=False)
    )
    pieces = []
    for at, part in enumerate(parts):
        source = windows.logical_box(part)
        if atoms_stay:
            source = tuple(range(round_up(len(span), unit)) for span, unit in zip(source, atom, strict=True))
        pieces.append(Piece(at, source, boxes.shifted(source, axis, starts[at])))
    return rearrange(parts, pieces, new)


def _in_turns(parts: Sequence[TensorSpec], axis: int, groups: int) -> list[Piece]:
    pieces = []
    start = 0
    for group, (at, part) in itertools.product(range(groups), enumerate(parts)):
        whole = windows.logical_box(part)
        size = len(whole[axis]) // groups
        first = boxes.replaced(whole, axis, range(size))
        pieces.append(Piece(at, boxes.shifted(first, axis, group * size), boxes.shifted(first, axis, start)))
        start += size
    return pieces


def _check(parts: Sequence[TensorSpec], dim: int, groups: int) -> None:
    first = parts[0]
    for at, part in enumerate(parts):
        if part.dtype is not first.dtype:
            raise SpecError(f"tensor {at} is {part.dtype} and tensor 0 is {first.dtype}; typecast one of them")
        if len(part.shape) != len(first.shape) or any(
            size != first.shape[other] for other, size in enumerate(part.shape) if other != dim
        ):
            raise SpecError(
                f"tensor {at} has the shape {list(part.shape)} and tensor 0 has {list(first.shape)}; "
                f"they may differ in dim {dim} only"
            )
        if part.shape[dim] % groups:
            raise SpecError(f"groups={groups} does not divide the size {part.shape[dim]} of tensor {at}; pad it")
