"""Copying boxes of tensors into another, and filling the rest of it with one value.

Whole tiles move as bytes. So do whole groups, which lets block floats keep their exponents and codes. A group is
sixteen neighbours in a line: a row, or a column if the tile is transposed. Only the rest is decoded, in the cache.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.buffers import format_of
from tt_tensor.codec.neighbours import group_dim, pairs_with_array
from tt_tensor.core import specs, windows
from tt_tensor.core.chip import as_padding
from tt_tensor.core.op import Step
from tt_tensor.core.windows import Regrouping
from tt_tensor.native import _native
from tt_tensor.spec import Layout, TensorSpec
from tt_tensor.spec.dtype import is_block_float, numpy_dtype
from tt_tensor.spec.tile import FACE_SIZE as GROUP_SIZE
from tt_tensor.spec.value import round_up
from tt_tensor.threads import share_out

Inputs = Sequence[tuple[Stored, TensorSpec]]


class Piece(NamedTuple):
    """The values in the box `source` of one input go to the box `target`, which has their sizes and no steps."""

    input: int
    source: Box
    target: Box

    def within(self, box: Box) -> "Piece":
        """Return the part that goes into `box`."""
        target = boxes.overlap(self.target, box)
        return Piece(self.input, boxes.pick(self.source, boxes.within(target, self.target)), target)


def place(spec: TensorSpec, source: Box, new: TensorSpec, start: Sequence[int] = (), value: float = 0) -> Step:
    """Return the step that puts the values in `source` at `start` in the result, and `value` everywhere else."""
    corner = (0,) * (len(source) - len(start)) + tuple(start)
    target = tuple(range(at, at + len(span)) for at, span in zip(corner, source, strict=True))
    return rearrange([spec], [Piece(0, source, target)], new, value)


def rearrange(inputs: Sequence[TensorSpec], pieces: Sequence[Piece], new: TensorSpec, value: float = 0) -> Step:
    """Return the step that copies `pieces`, whose targets do not overlap, and puts `value` everywhere else."""
    padding = as_padding(value, new.dtype)

    def run(*stored: Stored) -> Stored:
        with Regrouping(inputs[0], new, pad_value=value) as regrouping:
            return copy_pieces(list(zip(stored, inputs, strict=True)), pieces, new, padding, regrouping)

    return Step(new, run)


def copy_pieces(
    inputs: Inputs, pieces: Iterable[Piece], new: TensorSpec, value: float, regrouping: Regrouping
) -> Stored:
    """Return the stored bytes of `new`, with `pieces` of `inputs` in their places and `value` everywhere else."""
    filled = [piece for piece in pieces if all(piece.target)]
    rank = max(2, len(new.padded_shape), *(len(piece.source) for piece in filled))
    filled = [Piece(at, boxes.widened(source, rank), boxes.widened(target, rank)) for at, source, target in filled]
    everything = boxes.widened(windows.padded_box(new), rank)
    atom = windows.atom_shape(new, rank)
    if not new.nbytes:
        return codec.freeze(codec.allocate(0))
    regions = list(_regions(everything, filled, atom))
    if len(regions) == len(filled) == 1 and _moves_whole(inputs, filled, new, everything):
        return windows.packed(windows.atoms(*inputs[filled[0].input], filled[0].source))

    out = codec.allocate(new.nbytes)
    bands = []
    for region, inside in regions:
        if _moves_whole(inputs, inside, new, region):
            at, source, _ = inside[0].within(region)
            codec.copy(windows.atoms(*inputs[at], source), windows.atoms(out, new, region))
        elif new.layout is Layout.TILE:
            if _regroup_at_once(inputs, inside, out, new, region, regrouping):
                continue
            volume = min((windows.band_volume(piece.source) for piece in inside), default=windows.BAND_VOLUME)
            bands += [(band, inside) for band in boxes.bands(region, atom, volume)]
        elif inside:
            at, source, _ = inside[0].within(region)
            windows.read(*inputs[at], source, windows.atoms(out, new, region).view(numpy_dtype(new.dtype)))
        else:
            windows.fill(windows.atoms(out, new, region).view(numpy_dtype(new.dtype)), value)
    share_out(lambda work: _build(inputs, work[1], out, new, work[0], value, regrouping), bands)
    return codec.freeze(out)


def _regions(box: Box, pieces: list[Piece], atom: Sequence[int], dim: int = 0) -> Iterator[tuple[Box, list[Piece]]]:
    """Cut `box` around each atom in which a piece begins or ends. Give each part with the pieces that reach it."""
    if dim == len(box) or not pieces:
        yield box, pieces
        return
    ends = {end for piece in pieces for end in (piece.target[dim].start, piece.target[dim].stop)}
    cuts = sorted({0, box[dim].stop, *(at - at % atom[dim] for at in ends), *(round_up(at, atom[dim]) for at in ends)})
    reaching: list[list[Piece]] = [[] for _ in cuts[1:]]
    for piece in pieces:
        span = piece.target[dim]
        for inside in reaching[bisect.bisect(cuts, span.start) - 1 : bisect.bisect_left(cuts, span.stop)]:
            inside.append(piece)
    for (start, stop), inside in zip(itertools.pairwise(cuts), reaching, strict=True):
        yield from _regions(boxes.replaced(box, dim, range(start, stop)), inside, atom, dim + 1)


def _stored_alike(spec: TensorSpec, new: TensorSpec) -> bool:
    return spec.dtype is new.dtype and spec.tensor_layout.page_config == new.tensor_layout.page_config


def _in_step(piece: Piece, dim: int, unit: int) -> bool:
    """Whether runs of `unit` values along `dim` are such runs in the source too."""
    source, target = piece.source[dim], piece.target[dim]
    return source.step == 1 and (source.start - target.start) % unit == 0


def _one_covers(pieces: list[Piece], region: Box) -> bool:
    return len(pieces) == 1 and boxes.overlap(pieces[0].target, region) == region


def _moves_whole(inputs: Inputs, pieces: list[Piece], new: TensorSpec, region: Box) -> bool:
    """Whether each atom of `region` is an atom of one input."""
    if not _one_covers(pieces, region):
        return False
    return _stored_alike(inputs[pieces[0].input][1], new) and (
        new.layout is Layout.ROW_MAJOR or all(_in_step(pieces[0], dim, new.page_shape[dim]) for dim in (-2, -1))
    )


def _regroup_at_once(
    inputs: Inputs, pieces: list[Piece], out: Stored, new: TensorSpec, region: Box, regrouping: Regrouping
) -> bool:
    """Try to write tiles whose block floats all come from one piece, and not as the groups that they are in."""
    if not _one_covers(pieces, region):
        return False
    at, source, _ = pieces[0].within(region)
    return not are_whole(source, new) and regrouping.write_tiles(*inputs[at], source, out, region)


def _build(
    inputs: Inputs, pieces: list[Piece], out: Stored, new: TensorSpec, band: Box, value: float, regrouping: Regrouping
) -> None:
    """Write a band of tiles that are not those of an input."""
    pieces = [part for piece in pieces if all((part := piece.within(band)).target)]
    if not pieces:
        windows.write(out, new, band, windows.nothing(band), value, regrouping.rounding)
        return
    places = [boxes.within(piece.target, band) for piece in pieces]
    along = group_dim(new)
    pads_groups = bool(value) and is_block_float(new.dtype)
    alike = all(_stored_alike(inputs[piece.input][1], new) for piece in pieces)
    covered = sum(map(boxes.volume, places)) == boxes.volume(band)
    if alike and (covered or not pads_groups) and all(_can_move_groups(*piece[1:], new) for piece in pieces):
        if not covered or math.prod(new.page_shape) < GROUP_SIZE**2:  # a small tile has zeros after its exponents
            windows.write(out, new, band, windows.nothing(band), 0 if covered else value, regrouping.rounding)
        for at, source, target in pieces:
            move_groups(*inputs[at], source, out, new, target)
        return

    # The codec pads behind the values. Block floats are read as bfloat16, which would round `value` too early.
    reach = boxes.sizes(band) if pads_groups else [max(place[dim].stop for place in places) for dim in range(len(band))]
    values = codec.empty(reach, numpy_dtype(new.dtype)) if pads_groups else windows.scratch(reach, new.dtype)
    if sum(map(boxes.volume, places)) < values.size:
        windows.fill(values, value)
    for piece, place in zip(pieces, places, strict=True):
        windows.read(*inputs[piece.input], piece.source, values[boxes.slices(place)])
    windows.write(out, new, band, values, value, regrouping.rounding)
    if pads_groups and not covered and math.isfinite(value):  # the codec looks into any other by itself
        _check_padding(values, places, out, new, band, value, regrouping)
    keeps_groups = (
        _in_step(piece, along, GROUP_SIZE) and piece.target[along].start % GROUP_SIZE == 0 for piece in pieces
    )
    if pads_groups or not alike or not all(keeps_groups):
        for piece, place in zip(pieces, places, strict=True):
            regrouping.count(values[boxes.slices(place)], out, piece.target)


def _check_padding(
    values: NDArray[Any], places: list[Box], out: Stored, new: TensorSpec, band: Box, value: float, how: Regrouping
) -> None:
    """Report if the `value` around `places` has flattened them. The codec took it for data."""
    data = np.zeros_like(values)
    for place in places:
        data[boxes.slices(place)] = values[boxes.slices(place)]
    pairs = pairs_with_array(data, windows.atoms(out, new, band), windows.band_spec(new, band))
    codec.check_neighbours(pairs, new.dtype, f"the pad_value {value:g}", how.rounding)


def move_groups(
    stored: Stored,
    old: TensorSpec,
    source: Box,
    out: Stored,
    new: TensorSpec,
    target: Box,
    lines: Sequence[int] | None = None,
) -> None:
    """Copy between tensors of one dtype and tile. `lines` takes the place of those of `source`, in any order."""
    along, across = group_dim(new), _line_dim(new)
    taken = source[across] if lines is None else lines
    corner = (target[across].start, target[along].start)
    tiles, out_tiles = _tiles(stored, old, source), _tiles(out, new, target)
    _native.move_groups(tiles, taken, source[along].start, out_tiles, corner, len(target[along]), format_of(new))


def _tiles(stored: Stored, spec: TensorSpec, box: Box) -> Stored:
    """View all tiles of the matrices in `box`. Dimensions of size 1 are left out, since NumPy 1 allows only 32."""
    atoms = windows.atoms(stored, spec, box[:-2] + windows.padded_box(spec)[-2:])
    tiles = atoms.reshape(*(size for size in boxes.sizes(box[:-2]) if size > 1), atoms.shape[-2], -1, spec.page_size)
    return tiles.swapaxes(-2, -3) if spec.tile.transpose_within_face else tiles


def _line_dim(spec: TensorSpec) -> int:
    return -3 - group_dim(spec)


def are_whole(box: Box, spec: TensorSpec) -> bool:
    """Tell whether `box` holds only whole groups."""
    span = box[group_dim(spec)]
    return span.step == 1 and span.start % GROUP_SIZE == span.stop % GROUP_SIZE == 0


def _can_move_groups(source: Box, target: Box, spec: TensorSpec) -> bool:
    """Plain values may come from anywhere in a line, and block floats only as the groups that they are in."""
    in_order = are_whole(source, spec) if is_block_float(spec.dtype) else source[group_dim(spec)].step == 1
    return in_order and are_whole(target, spec)


def full(spec: TensorSpec, value: float) -> Stored:
    """Return the stored bytes of a tensor that holds `value` everywhere.

    As in ttnn, a plain dtype has `value` in its padding too, and a block float has zeros there.
    """
    out = codec.allocate(spec.nbytes)
    if is_block_float(spec.dtype) and spec.nbytes:
        _fill_tiles(out, spec, value)
    else:
        windows.fill(out.view(numpy_dtype(spec.dtype)), value)
    return codec.freeze(out)


def _fill_tiles(out: Stored, spec: TensorSpec, value: float) -> None:
    """Encode a whole row of tiles and the last one, and repeat their bytes."""
    *outer, rows, columns = windows.logical_box(spec)
    row = np.empty(len(columns), np.float32)
    height = spec.page_shape[0]
    windows.fill(row, value)
    whole = len(rows) - len(rows) % height
    for part in filter(None, (rows[:whole], rows[whole:])):
        shape = (min(len(part), height), len(columns))
        strip = codec.encode(np.broadcast_to(row, shape), specs.resized(spec, shape))
        window = windows.atoms(out, spec, (*outer, part, columns))
        codec.copy(np.broadcast_to(strip, window.shape), window)
