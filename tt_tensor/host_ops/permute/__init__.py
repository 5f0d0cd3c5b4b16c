"""Another order of the dimensions."""

import contextlib
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension, as_dimensions, as_indices, as_number
from tt_tensor.codec import Stored
from tt_tensor.codec.boxes import Box
from tt_tensor.core import specs, windows
from tt_tensor.core.op import Options, Step, apply, op, relabel
from tt_tensor.core.tensor import T, as_tt_tensor
from tt_tensor.core.windows import Regrouping, encode_bands
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.permute.shards import memory_after
from tt_tensor.spec import Layout, TensorSpec

__all__ = ["permute", "transpose"]


@op
def permute(input_tensor: T, dims: Sequence[int], pad_value: float = 0.0, **options: Unpack[Options]) -> T:
    """Make `dims[i]` the result's dimension `i`. A block float whose last dimension moves is rounded again.

    >>> tt.permute(tt.zeros([2, 3, 5]), [2, 0, 1]).shape
    Shape([5, 2, 3])
    """
    device = as_tt_tensor(input_tensor).device()

    def plan(spec: TensorSpec) -> Step:
        order = as_dimensions(as_indices(dims, "dims", len(spec.shape)), len(spec.shape), "dims")
        step = plan_permute(spec, order, pad_value)
        if device is not None and spec.memory_config.is_sharded() and spec.nbytes and not step.relabels:
            with contextlib.suppress(SpecError):  # the shards that ttnn would ask for cannot hold the result
                return step._replace(device_memory=memory_after(spec, order, device.compute_with_storage_grid_size()))
        return step

    return apply(plan, input_tensor, **options)


@op
def transpose(input_tensor: T, dim1: int, dim2: int, pad_value: float = 0.0, **options: Unpack[Options]) -> T:
    """Swap two dimensions. A block float whose last dimension moves is rounded again.

    >>> tt.transpose(tt.Tensor([1, 2, 3, 4], [2, 2], tt.int32, tt.TILE_LAYOUT), 0, 1).to_list()
    [[1, 3], [2, 4]]
    """
    order = list(range(len(as_tt_tensor(input_tensor).shape)))
    first, second = as_dimension(dim1, len(order), "dim1"), as_dimension(dim2, len(order), "dim2")
    order[first], order[second] = second, first
    return permute(input_tensor, order, pad_value, **options)


def plan_permute(spec: TensorSpec, order: list[int], pad_value: float) -> Step:
    """Make `order[i]` the result's dimension `i`. Tiles that stay whole keep their padding."""
    rank = len(spec.shape)
    pad_value = as_number(pad_value, "pad_value")
    if order == sorted(order):
        return relabel(spec)
    new = specs.resized(spec, [spec.shape[dim] for dim in order])
    inverse = [order.index(dim) for dim in range(rank)]

    def move_atoms(stored: Stored) -> Stored:
        return windows.packed(windows.atoms(stored, spec, windows.logical_box(spec)).transpose(order))

    def break_tiles(stored: Stored) -> Stored:
        def values(band: Box) -> NDArray[Any]:
            found = windows.read(stored, spec, tuple(band[dim] for dim in inverse)).transpose(order)
            # The encoder is quick only if its rows or its columns lie in one piece.
            return found if rank - 1 in order[-2:] else windows.packed(found).view(found.dtype).reshape(found.shape)

        def in_one_pass(out: Stored, box: Box, regrouping: Regrouping) -> bool:
            return regrouping.write_tiles(stored, spec, tuple(box[dim] for dim in inverse), out, box, order)

        # Bands of whole tiles on both sides, so that no tile is decoded twice.
        atom = windows.atom_shape(spec, rank)
        grain = [max(unit, atom[dim]) for unit, dim in zip(atom, order, strict=True)]
        return encode_bands(new, values, pad_value, grain=grain, regrouping=spec, shortcut=in_one_pass)

    atoms_stay = spec.layout is Layout.ROW_MAJOR or order[-2:] == [rank - 2, rank - 1]
    return Step(new, move_atoms if atoms_stay else break_tiles, inverse)
