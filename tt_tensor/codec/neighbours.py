"""What the values of a block float lose to an infinity, a NaN or padding that shares their exponent.

The kernels only flag that such a neighbour is there. Whether it did harm is worked out here, so ordinary values never
pay for it.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.codec import boxes
from tt_tensor.codec.buffers import Stored, pair_with_tiles
from tt_tensor.codec.dtypes import BFLOAT16_MAX, WRITABLE, widened
from tt_tensor.flattening import report_loss
from tt_tensor.native import _native
from tt_tensor.spec import TensorSpec
from tt_tensor.spec.dtype import numpy_dtype
from tt_tensor.spec.tile import FACE_SIZE as GROUP_SIZE

_CHECKED_AT_ONCE = 1 << 17

Pairs = Iterator[tuple[NDArray[Any], NDArray[Any]]]  # values, and what became of them
Rounder = Callable[[NDArray[Any]], NDArray[np.float32]]


def group_dim(spec: TensorSpec) -> int:
    """Return the dimension along which sixteen neighbours share an exponent."""
    return -2 if spec.tile.transpose_within_face else -1


def report_flattened(pairs: Pairs, rounded: Rounder, padding: str) -> None:
    """Report a value that is further off in its block float than it would be among finite values and zeros.

    `rounded` takes values through the same conversion. `padding` is what to call the padding if it is to blame.
    """
    for source, kept in pairs:
        with np.errstate(all="ignore"):
            values = source.astype(np.float32, copy=False)
            if np.array_equal(kept, values):  # as in a mask
                continue
            finite = np.isfinite(kept)
            changed = finite & (kept != values) & (values != 0)
            if not changed.any():
                continue
            ordinary = source.astype(widened(source.dtype))
            ordinary[~finite] = 0
            lost = changed & (np.abs(kept - values) > np.abs(rounded(ordinary) - values))
        if not lost.any():
            continue
        at = np.unravel_index(np.argmax(lost), lost.shape)
        example = f"{values[at]:g} would become {kept[at]:g}"
        first = at[-1] - at[-1] % GROUP_SIZE
        if (np.abs(values[at[:-1]][first : first + GROUP_SIZE]) < BFLOAT16_MAX).all():
            what = f"{padding} raises the exponent that it shares with the data of a block float, which loses precision"
            report_loss(what, example, "pad with 0, make the width a multiple of 16, or store the tensor as bfloat16")
        else:
            what = "NaN or infinity in a block float zeroes the finite values among its 15 neighbours"
            report_loss(what, example, "replace it with a finite value, or store the tensor as bfloat16")
        return


def pairs_with_array(array: NDArray[Any], stored: Stored, spec: TensorSpec, *, only_edge: bool = False) -> Pairs:
    """Yield parts of `array` whose groups lie in rows, each with what `stored` holds in its place."""
    matrices, held, stored_as = pair_with_tiles(array, stored, spec)
    tile = (*(1,) * (matrices.ndim - 2), *stored_as[:2])
    box = boxes.box_of(matrices.shape)
    if only_edge:
        box = (*box[:-1], box[-1][box[-1].stop // tile[-1] * tile[-1] :])
    for band in boxes.bands(box, tile, _CHECKED_AT_ONCE):
        under = tuple(slice(span.start // side, span[-1] // side + 1) for span, side in zip(band, tile, strict=True))
        kept = np.empty(boxes.sizes(band), numpy_dtype(spec.dtype))
        _native.decode(held[under], stored_as, kept, WRITABLE[kept.dtype], 1, (0, 0))
        yield matrices[boxes.slices(band)], kept


def pairs_with_tiles(old: Stored, old_spec: TensorSpec, stored: Stored, spec: TensorSpec, *, only_edge: bool) -> Pairs:
    """As `pairs_with_array`, for a source that is stored in the same tiles."""
    sides = (pairs_with_array(_outline(spec), *side, only_edge=only_edge) for side in ((old, old_spec), (stored, spec)))
    for (_, source), (_, kept) in zip(*sides, strict=True):
        yield source, kept


def _outline(spec: TensorSpec) -> NDArray[np.float32]:
    """Return an array of the tensor's shape that takes no memory."""
    return np.broadcast_to(np.float32(0), tuple(spec.shape))


def has_padding_in_groups(stored: Stored, spec: TensorSpec) -> bool:
    """Tell whether tiles hold anything but zeros in the padding that shares a group with their values."""
    if (1, 1, *spec.shape)[group_dim(spec)] % GROUP_SIZE == 0:
        return False
    matrices, held, stored_as = pair_with_tiles(_outline(spec), stored, spec)
    *lines, width = matrices.shape
    tile, start = divmod(width, stored_as[1])
    padding = np.empty((*lines, -width % GROUP_SIZE), np.float32)
    _native.decode(held[..., tile : tile + 1, :], stored_as, padding, WRITABLE[padding.dtype], 1, (0, start))
    return bool(padding.view(np.uint32).any())
