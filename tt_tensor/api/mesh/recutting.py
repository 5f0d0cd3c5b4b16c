"""Cutting stored shards into others without ever holding the whole tensor.

Whole tiles move as bytes, and so do whole groups of block floats. Only the rest is decoded, a band at a time.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tt_tensor import codec
from tt_tensor.api.mesh import groups
from tt_tensor.api.storage import Stored
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.distributed.grid import Cell
from tt_tensor.host_ops import windows
from tt_tensor.spec import Layout, TensorSpec
from tt_tensor.spec.dtype import is_block_float


class _Piece(NamedTuple):
    """The part of one old shard that a box of the whole tensor covers."""

    stored: Stored
    in_shard: Box
    in_box: Box


class Recutter:
    """Makes shards of spec `new` from a tensor whose cells are the `shards` of spec `old`.

    `changed` counts the block-float values that were rounded because they came to share a larger exponent.
    """

    def __init__(self, old: TensorSpec, shards: Mapping[Cell, Stored], new: TensorSpec) -> None:
        self.old, self.shards, self.new, self.changed = old, shards, new, 0
        # Every box has this one's rank.
        self._padded = windows.padded_box(new)
        self._logical = boxes.widened(boxes.box_of(new.shape), len(self._padded))
        self._units = windows.cell_shape(new, len(self._padded))

    def shard(self, cell: Cell) -> Stored:
        box = self._box_of(cell, self.new)
        pieces = self._pieces(box)
        starts = (zip(part, self._units, strict=True) for piece in pieces for part in (piece.in_shard, piece.in_box))
        aligned = not any(span.start % unit for span, unit in itertools.chain.from_iterable(starts))
        full = tuple(range(len(span) // unit * unit) for span, unit in zip(box, self._units, strict=True))
        moved = full if aligned else boxes.box_of([0] * len(box))
        if moved == self._padded and len(pieces) == 1:
            return windows.packed(windows.cells(pieces[0].stored, self.old, pieces[0].in_shard))

        out = codec.allocate(self.new.nbytes)
        for stored, in_shard, in_box in self._pieces(boxes.pick(box, moved)):
            codec.copy(windows.cells(stored, self.old, in_shard), windows.cells(out, self.new, in_box))
        # The tiles in which the lines end come apart from the others, since only they can hold part of a group.
        inner = list(self._padded)
        inner[groups.group_dim(self.new)] = full[groups.group_dim(self.new)]
        for region in boxes.around(moved, tuple(inner)) + boxes.around(tuple(inner), self._padded):
            for band in boxes.bands(region, self._units, windows.BAND_VOLUME):
                self._fill(out, band, box)
        return codec.freeze(out)

    def _fill(self, out: Stored, band: Box, box: Box) -> None:
        """Write one band of the new shard that lies at `box`, where no cell can move whole."""
        data = boxes.overlap(band, self._logical)
        if self.new.layout is Layout.ROW_MAJOR or not all(data):
            windows.cells(out, self.new, band)[...] = 0
            return
        pieces, shares_exponents = self._pieces(boxes.pick(box, data)), is_block_float(self.new.dtype)
        parts = (part for piece in pieces for part in (piece.in_shard, piece.in_box))
        if shares_exponents and all(groups.holds_whole_groups(part, self.new) for part in parts):
            groups.move_groups(pieces, self.old, out, self.new, band)
            return
        values = windows.scratch(boxes.sizes(data), self.new.dtype)
        for stored, in_shard, in_box in pieces:
            windows.read(stored, self.old, in_shard, values[boxes.slices(in_box)])
        windows.write(out, self.new, band, lambda part: values[boxes.slices(boxes.within(part, band))])
        if shares_exponents:
            kept = windows.read(out, self.new, data)
            self.changed += int(np.count_nonzero(kept.view(np.uint16) != values.view(np.uint16)))

    def _pieces(self, box: Box) -> list[_Piece]:
        if not all(box):
            return []
        spans = zip(box[len(box) - len(self.old.shape) :], self.old.shape, strict=True)
        pieces = []
        for cell in itertools.product(*(range(span[0] // size, span[-1] // size + 1) for span, size in spans)):
            shard = self._box_of(cell, self.old)
            common = boxes.overlap(box, shard)
            pieces.append(_Piece(self.shards[cell], boxes.within(common, shard), boxes.within(common, box)))
        return pieces

    def _box_of(self, cell: Cell, spec: TensorSpec) -> Box:
        spans = (range(index * size, (index + 1) * size) for index, size in zip(cell, spec.shape, strict=True))
        return boxes.widened(tuple(spans), len(self._padded))
