"""Moving tiled values group by group, undecoded, so that block floats keep their exponents and codes.

A group is sixteen neighbours in a line: a row, or a column if the tile is transposed.
"""

from collections.abc import Sequence

from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.views import format_of
from tt_tensor.core import _native, windows
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.tile import FACE_SIZE as GROUP_SIZE


def group_dim(spec: TensorSpec) -> int:
    return -2 if spec.tile.transpose_within_face else -1


def line_dim(spec: TensorSpec) -> int:
    return -3 - group_dim(spec)


def are_whole(box: Box, spec: TensorSpec) -> bool:
    span = box[group_dim(spec)]
    return span.step == 1 and span.start % GROUP_SIZE == span.stop % GROUP_SIZE == 0


def can_move(source: Box, target: Box, spec: TensorSpec) -> bool:
    """Plain values may come from anywhere in a line, and block floats only as the groups that they are in."""
    in_order = are_whole(source, spec) if is_block_float(spec.dtype) else source[group_dim(spec)].step == 1
    return in_order and are_whole(target, spec)


def move(
    stored: Stored,
    old: TensorSpec,
    source: Box,
    out: Stored,
    new: TensorSpec,
    target: Box,
    lines: Sequence[int] | None = None,
) -> None:
    """Copy between tensors of one dtype and tile. `lines` takes the place of those of `source`, in any order."""
    along, across = group_dim(new), line_dim(new)
    taken, corner = source[across] if lines is None else lines, (target[across].start, target[along].start)
    tiles, out_tiles = _tiles(stored, old, source), _tiles(out, new, target)
    _native.move_groups(tiles, taken, source[along].start, out_tiles, corner, len(target[along]), format_of(new))


def _tiles(stored: Stored, spec: TensorSpec, box: Box) -> Stored:
    """View all tiles of the matrices in `box`. Dimensions of size 1 are left out, since NumPy 1 allows only 32."""
    cells = windows.cells(stored, spec, box[:-2] + windows.padded_box(spec)[-2:])
    tiles = cells.reshape(*(size for size in boxes.sizes(box[:-2]) if size > 1), cells.shape[-2], -1, spec.page_size)
    return tiles.swapaxes(-2, -3) if spec.tile.transpose_within_face else tiles
