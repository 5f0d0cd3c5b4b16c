"""Another order of the dimensions."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tt_tensor.arguments import as_dimension, as_indices, as_number
from tt_tensor.codec.boxes import Box
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import specs, windows
from tt_tensor.host_ops.step import Step, Stored, relabel
from tt_tensor.spec import Layout, TensorSpec


def permute(spec: TensorSpec, dims: Sequence[int], pad_value: float) -> Step:
    """Make `dims[i]` the result's dimension `i`. Tiles that stay whole keep their padding."""
    rank, pad_value = len(spec.shape), as_number(pad_value, "pad_value")
    order = [as_dimension(dim, rank) for dim in as_indices(dims, "dims", rank)]
    if sorted(order) != list(range(rank)):
        raise SpecError(f"dims {order} repeats a dimension; name each of 0 to {rank - 1} once")
    if order == sorted(order):
        return relabel(spec)
    new = specs.resized(spec, [spec.shape[dim] for dim in order])
    inverse = [order.index(dim) for dim in range(rank)]

    def move_cells(stored: Stored) -> Stored:
        return windows.packed(windows.cells(stored, spec, windows.logical_box(spec)).transpose(order))

    def break_tiles(stored: Stored) -> Stored:
        def values(band: Box) -> NDArray[Any]:
            found = windows.read(stored, spec, tuple(band[dim] for dim in inverse)).transpose(order)
            # The encoder is quick only if its rows or its columns lie in one piece.
            return found if rank - 1 in order[-2:] else windows.packed(found).view(found.dtype).reshape(found.shape)

        # Bands of whole tiles on both sides, so that no tile is decoded twice.
        cell = windows.cell_shape(spec, rank)
        grain = [max(unit, cell[dim]) for unit, dim in zip(cell, order, strict=True)]
        return windows.assemble(new, values, pad_value, grain=grain)

    cells_stay = spec.layout is Layout.ROW_MAJOR or order[-2:] == [rank - 2, rank - 1]
    return Step(new, move_cells if cells_stay else break_tiles, inverse)


def transpose(spec: TensorSpec, dim1: int, dim2: int, pad_value: float) -> Step:
    order = list(range(len(spec.shape)))
    first, second = as_dimension(dim1, len(order), "dim1"), as_dimension(dim2, len(order), "dim2")
    order[first], order[second] = second, first
    return permute(spec, order, pad_value)
