"""Moving block floats group by group, with the exponents and codes that they have.

A group is sixteen neighbours in a line: a row, or a column if the tile is transposed.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import windows
from tt_tensor.core.storage import Stored
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS
from tt_tensor.spec.tile import FACE_SIZE as GROUP_SIZE


def group_dim(spec: TensorSpec) -> int:
    return -2 if spec.tile.transpose_within_face else -1


def are_whole(box: Box, spec: TensorSpec) -> bool:
    span = box[group_dim(spec)]
    return span.start % GROUP_SIZE == span.stop % GROUP_SIZE == 0 and all(each.step == 1 for each in box)


def move(pieces: Iterable[tuple[Stored, TensorSpec, Box, Box]], out: Stored, new: TensorSpec, band: Box) -> None:
    """Fill a band of tiles with zeros, and with each piece: a tensor, a box in it, and its place in the band."""
    windows.cells(out, new, band)[...] = 0
    # NumPy 1 allows 32 axes and the planes add three, so leading dimensions of size 1 are left out.
    kept = [dim for dim, span in enumerate(band[:-2]) if len(span) > 1]
    targets = _planes(out, new, band, kept)
    filled = [np.zeros(_in_lines(target), target.dtype) for target in targets]
    for stored, old, source, place in pieces:
        starts = zip(source, windows.cell_shape(old, len(source)), strict=True)
        cover = tuple(range(span.start - span.start % unit, span.stop) for span, unit in starts)
        for plane, lines in zip(_planes(stored, old, cover, kept), filled, strict=True):
            found = plane.reshape(_in_lines(plane))
            lines[_index(place, new, kept)] = found[_index(boxes.within(source, cover), old, kept)]
    for target, lines in zip(targets, filled, strict=True):
        target[...] = lines.reshape(target.shape)


def _planes(stored: Stored, spec: TensorSpec, box: Box, kept: list[int]) -> list[NDArray[Any]]:
    """View the exponents and the codes under `box`, an item for each group.

    The last axes are [tile, face, line] across the lines and then [tile, face] along them.
    """
    cells = windows.cells(stored, spec, box)
    tiles = cells.reshape(*(cells.shape[dim] for dim in kept), cells.shape[-2], -1, spec.page_size)
    lines, length = spec.tile.tile_shape
    if spec.tile.transpose_within_face:
        tiles, lines, length = tiles.swapaxes(-3, -2), length, lines
    count, code_bytes = lines * length // GROUP_SIZE, GROUP_SIZE * BLOCK_FLOAT_BITS[spec.dtype] // 8
    faces = (*tiles.shape[:-1], -1, length // GROUP_SIZE, min(lines, GROUP_SIZE))
    planes = tiles[..., :count], tiles[..., -count * code_bytes :].view(f"V{code_bytes}")
    return [np.moveaxis(plane.reshape(faces), (-3, -1), (-4, -3)) for plane in planes]


def _in_lines(plane: NDArray[Any]) -> tuple[int, ...]:
    *outer, tiles, faces, lines, tiles_along, faces_along = plane.shape
    return (*outer, tiles * faces * lines, tiles_along * faces_along)


def _index(box: Box, spec: TensorSpec, kept: list[int]) -> tuple[slice, ...]:
    lines, along = box[:-3:-1] if spec.tile.transpose_within_face else box[-2:]
    groups = range(along.start // GROUP_SIZE, along.stop // GROUP_SIZE)
    return boxes.slices((*(box[dim] for dim in kept), lines, groups))
