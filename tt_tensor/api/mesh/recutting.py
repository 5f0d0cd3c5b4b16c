"""Cutting stored shards into others."""

import itertools
from collections.abc import Iterable, Mapping

from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core.rearranging import Piece, copy_pieces
from tt_tensor.core.roundings import Roundings
from tt_tensor.distributed.grid import Cell
from tt_tensor.spec import TensorSpec


def recut(old: TensorSpec, shards: Mapping[Cell, Stored], new: TensorSpec, cells: Iterable[Cell]) -> dict[Cell, Stored]:
    """Return the shards of spec `new` at `cells`, of the tensor that `shards` of spec `old` make up."""
    wanted = dict.fromkeys(cells)
    with Roundings(old, new, len(wanted)) as roundings:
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


def _box_of(cell: Cell, spec: TensorSpec) -> Box:
    return tuple(range(index * size, (index + 1) * size) for index, size in zip(cell, spec.shape, strict=True))
