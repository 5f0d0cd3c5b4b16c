"""Cutting stored shards into others."""

import itertools
import math
from collections.abc import Iterable, Mapping

from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import groups, windows
from tt_tensor.core.rearranging import Piece, copy_pieces
from tt_tensor.core.roundings import Roundings
from tt_tensor.distributed.grid import Cell
from tt_tensor.spec import DataType, TensorSpec
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import ceil_div

# From rows to columns, each new shard has a piece of each old one. Beyond this many, the whole is put together first.
_MOST_PIECES = 4096


def recut(old: TensorSpec, shards: Mapping[Cell, Stored], new: TensorSpec, cells: Iterable[Cell]) -> dict[Cell, Stored]:
    """Return the shards of spec `new` at `cells`, of the tensor that `shards` of spec `old` make up."""
    wanted = dict.fromkeys(cells)
    pieces = len(wanted) * math.prod(ceil_div(size, part or 1) for size, part in zip(new.shape, old.shape, strict=True))
    with Roundings(old, new, len(wanted)) as roundings:
        if pieces > max(_MOST_PIECES, len(wanted), len(shards)):
            origin, whole = (0,) * len(old.shape), _whole(old, shards)
            old, shards = whole, {origin: _shard(old, shards, whole, origin, Roundings(old, whole))}
        return {cell: _shard(old, shards, new, cell, roundings) for cell in wanted}


def _shard(old: TensorSpec, shards: Mapping[Cell, Stored], new: TensorSpec, cell: Cell, roundings: Roundings) -> Stored:
    box = _box_of(cell, new)
    spans = (range(span[0] // size, span[-1] // size + 1) for span, size in zip(box, old.shape, strict=True))
    under = list(itertools.product(*spans)) if all(box) else []
    pieces = []
    for at, shard in enumerate(_box_of(each, old) for each in under):
        common = boxes.overlap(box, shard)
        pieces.append(Piece(at, boxes.within(common, shard), boxes.within(common, box)))
    return copy_pieces([(shards[each], old) for each in under], pieces, new, 0, roundings)


def _whole(old: TensorSpec, cells: Iterable[Cell]) -> TensorSpec:
    """The spec that holds all shards exactly. Block floats that would share groups are held as bfloat16."""
    shape = [(last + 1) * size for last, size in zip(max(cells), old.shape, strict=True)]
    exact = not is_block_float(old.dtype) or groups.are_whole(windows.logical_box(old), old)
    return make_spec(shape, old.dtype if exact else DataType.BFLOAT16, old.layout, None, old.tile)


def _box_of(cell: Cell, spec: TensorSpec) -> Box:
    return tuple(range(index * size, (index + 1) * size) for index, size in zip(cell, spec.shape, strict=True))
