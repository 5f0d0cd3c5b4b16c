"""Joining tensors along a dimension."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.arguments import as_dimension
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import specs, windows
from tt_tensor.host_ops.step import Step, Stored, relabel
from tt_tensor.spec import TensorSpec


def concat(parts: Sequence[TensorSpec], dim: int) -> Step:
    """The result has the first part's layout and tile. Tiles that stay whole keep their padding."""
    first = parts[0]
    dim = as_dimension(dim, len(first.shape))
    _check(parts, dim)
    if len(parts) == 1:
        return relabel(first)
    starts = [0, *itertools.accumulate(part.shape[dim] for part in parts)]
    new = specs.resized(first, (*first.shape[:dim], starts[-1], *first.shape[dim + 1 :]))
    whole = windows.logical_box(new)
    axis = dim + len(whole) - len(first.shape)
    places = [(*whole[:axis], range(*ends), *whole[axis + 1 :]) for ends in itertools.pairwise(starts)]

    def move_cells(*stored: Stored) -> Stored:
        out = codec.allocate(new.nbytes)
        for source, part, box in zip(stored, parts, places, strict=True):
            if all(box):
                codec.copy(windows.cells(source, part, windows.logical_box(part)), windows.cells(out, new, box))
        return codec.freeze(out)

    def break_tiles(*stored: Stored) -> Stored:
        def values(band: Box) -> NDArray[Any]:
            out = windows.scratch(boxes.sizes(band), new.dtype)
            for at in range(bisect.bisect(starts, band[axis].start) - 1, bisect.bisect_left(starts, band[axis].stop)):
                shared = boxes.overlap(band, places[at])
                if all(shared):
                    window = out[boxes.slices(boxes.within(shared, band))]
                    windows.read(stored[at], parts[at], boxes.within(shared, places[at]), window)
            return out

        return windows.assemble(new, values)

    unit = windows.cell_shape(new, len(whole))[axis]
    cells_stay = all(
        part.tensor_layout.page_config == new.tensor_layout.page_config and start % unit == 0
        for part, start in zip(parts, starts, strict=False)
    )
    return Step(new, move_cells if cells_stay else break_tiles)


def _check(parts: Sequence[TensorSpec], dim: int) -> None:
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
