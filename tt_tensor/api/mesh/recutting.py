"""Cutting stored shards into others without ever holding the whole tensor. Whole tiles move as bytes."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tt_tensor.api.storage import Stored
from tt_tensor.distributed.grid import Cell
from tt_tensor.host_ops import boxes, codec, windows
from tt_tensor.host_ops.boxes import Box
from tt_tensor.spec import Layout, TensorSpec
from tt_tensor.spec.dtype import is_block_float


class _Piece(NamedTuple):
    """The part of one shard that a box of the whole tensor covers."""

    stored: Stored
    in_shard: Box
    in_box: Box


@dataclass
class Recutter:
    """Makes shards of spec `new` from a tensor whose cells are the `shards` of spec `old`."""

    old: TensorSpec
    shards: Mapping[Cell, Stored]
    new: TensorSpec
    changed: int = 0
    """How many block-float values have been rounded so far, because they came to share a larger exponent."""

    def shard(self, cell: Cell) -> Stored:
        box = _box_of(cell, self.new)
        pieces = list(self._pieces(box))
        moved, everything = self._whole_cells(pieces), windows.padded_box(self.new)
        if moved == everything and len(pieces) == 1:
            return windows.packed(windows.cells(pieces[0].stored, self.old, _padded(pieces[0].in_shard, self.old)))

        out = codec.allocate(self.new.nbytes)
        for piece in self._pieces_under(moved, box):
            target = windows.cells(out, self.new, _padded(piece.in_box, self.new))
            source = windows.cells(piece.stored, self.old, _padded(piece.in_shard, self.old))
            codec.copy(source.reshape(target.shape), target)
        for region in boxes.around(moved, everything):
            if self.new.layout == Layout.ROW_MAJOR:
                windows.cells(out, self.new, region)[...] = 0
                continue
            for band in boxes.bands(region, windows.cell_shape(self.new), windows.BAND_VOLUME):
                self._encode(box, band, out)
        return codec.freeze(out)

    def _pieces(self, box: Box) -> Iterator[_Piece]:
        if not all(box):
            return
        reach = (range(span[0] // size, span[-1] // size + 1) for span, size in zip(box, self.old.shape, strict=True))
        for cell in itertools.product(*reach):
            shard = _box_of(cell, self.old)
            common = boxes.overlap(box, shard)
            yield _Piece(self.shards[cell], boxes.within(common, shard), boxes.within(common, box))

    def _pieces_under(self, part: Box, box: Box) -> Iterator[_Piece]:
        """The pieces of `part` of the new shard that lies at `box`. `part` has the padded shape's rank."""
        return self._pieces(boxes.pick(box, part[len(part) - len(box) :])) if all(part) else iter(())

    def _whole_cells(self, pieces: list[_Piece]) -> Box:
        """The part of a new shard that is made of whole tiles of old ones; in row-major layout, all of it."""
        units, logical = windows.cell_shape(self.new), windows.logical_box(self.new)
        spans = (
            zip(_padded(box, self.new), units, strict=True)
            for piece in pieces
            for box in (piece.in_shard, piece.in_box)
        )
        aligned = not any(span.start % unit for span, unit in itertools.chain.from_iterable(spans))
        return tuple(
            range(len(span) // unit * unit if aligned else 0) for span, unit in zip(logical, units, strict=True)
        )

    def _encode(self, box: Box, band: Box, out: Stored) -> None:
        """Write one band of tiles from decoded values. A group that stays whole gets its old bytes again."""
        data = boxes.overlap(band, windows.logical_box(self.new))
        if not all(data):
            windows.write(out, self.new, band, windows.nothing)
            return
        values = windows.scratch(boxes.sizes(data), self.new.dtype)
        for piece in self._pieces_under(data, box):
            in_shard = _padded(piece.in_shard, self.old)
            window = values[boxes.slices(_padded(piece.in_box, self.new))]
            windows.read(piece.stored, self.old, in_shard, window.reshape(boxes.sizes(in_shard)))
        windows.write(out, self.new, band, lambda part: values[boxes.slices(boxes.within(part, band))])
        if is_block_float(self.new.dtype):
            kept = windows.read(out, self.new, data)
            self.changed += np.count_nonzero(kept.view(np.uint16) != values.view(np.uint16))


def _box_of(cell: Cell, spec: TensorSpec) -> Box:
    return tuple(range(index * size, (index + 1) * size) for index, size in zip(cell, spec.shape, strict=True))


def _padded(box: Box, spec: TensorSpec) -> Box:
    return boxes.widened(box, len(spec.padded_shape))
