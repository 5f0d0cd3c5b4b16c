"""Encoding, decoding, copying, and changing the dtype of stored bytes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tt_tensor.codec import buffers, dtypes, neighbours
from tt_tensor.codec.buffers import Stored, allocate, empty, format_of, freeze, packed_from_bfloat16, tile_format
from tt_tensor.codec.dtypes import BFLOAT16, WRITABLE, is_coded, readable, widened, writable
from tt_tensor.codec.roundings import AnyRounding, narrowing_for, narrows_before_packing, packing_for
from tt_tensor.native import _native
from tt_tensor.spec import ROW_MAJOR_LAYOUT, TILE_LAYOUT, TILE_SIZE, DataType, TensorSpec
from tt_tensor.spec.dtype import is_block_float, is_float, numpy_dtype
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.tile import FACE_SIZE
from tt_tensor.spec.value import round_up
from tt_tensor.threads import threads_for

_PLAIN = {dtype: numpy_dtype(dtype) for dtype in DataType if not is_block_float(dtype)}
_OLD_PADDING = "the padding that the tensor already has"


def copy(source: NDArray[Any], out: NDArray[Any], rounding: AnyRounding = "ttnn") -> None:
    """Copy between arrays of one shape, and of any strides and dtypes, that do not overlap."""
    narrowing = narrowing_for(rounding, source.dtype, out.dtype)
    lost = 0
    for piece, element, part in readable(source, out, out.dtype):
        threads = threads_for(piece.nbytes + part.nbytes)
        lost |= _native.copy(piece, element, part, writable(out.dtype), threads, narrowing)
    if lost:
        dtypes.report_losses(lost, lambda: source, out.dtype)


def encode(
    array: NDArray[Any],
    spec: TensorSpec,
    pad_value: float = 0,
    *,
    out: Stored | None = None,
    via_bfloat16: bool = False,
    rounding: AnyRounding = "ttnn",
) -> Stored:
    """Return the bytes of `spec` with `array` at their origin and `pad_value` wherever it does not reach.

    They are fresh and read-only, unless `out` is there to take them; it may be a window of rows of a larger result.
    `via_bfloat16` rounds the values to that as the host does, before they become block floats.
    """
    if pad_value and not is_float(spec.dtype) and not dtypes.holds(numpy_dtype(spec.dtype), pad_value):
        raise dtypes.out_of_range(np.array(pad_value), numpy_dtype(spec.dtype), "pad_value")
    stored = allocate(spec.nbytes) if out is None else out
    if not spec.nbytes:
        widened(array.dtype)  # refuses what no tensor can hold
    elif spec.layout is ROW_MAJOR_LAYOUT:
        _encode_rows(array, buffers.view_rows(stored, spec), pad_value, rounding)
    elif array.dtype is _PLAIN.get(spec.dtype) and array.nbytes == spec.nbytes:
        # Values that only move need no padding and lose nothing. Knowing so saves a small tensor much of its time.
        matrices, held, stored_as = buffers.pair_with_tiles(array, stored, spec)
        _native.encode(matrices, stored_as[2], held, stored_as, 0, threads_for(2 * spec.nbytes))
    else:
        _encode_tiles(array, stored, spec, pad_value, via_bfloat16, rounding)
    return freeze(stored) if out is None else out


def _encode_rows(array: NDArray[Any], padded: NDArray[Any], pad_value: float, rounding: AnyRounding) -> None:
    if array.shape == padded.shape:
        copy(array, padded, rounding)
        return
    array = array[(None,) * (padded.ndim - array.ndim)]
    copy(array, buffers.view_corner(padded, array.shape), rounding)
    pad = np.empty((), padded.dtype)
    copy(np.array(pad_value, np.float64), pad)
    for axis, size in enumerate(array.shape):
        beyond = padded[(*map(slice, array.shape[:axis]), slice(size, None))]
        copy(np.broadcast_to(pad, beyond.shape), beyond)


def _encode_tiles(
    array: NDArray[Any], stored: Stored, spec: TensorSpec, pad_value: float, via_bfloat16: bool, rounding: AnyRounding
) -> None:
    parts = [buffers.pair_with_tiles(array, stored, spec)] if array.size else []
    if not parts or (len(spec.padded_shape) > 2 and array.shape[:-2] != spec.padded_shape[:-2]):
        # The kernel pads rows and columns only, so whole matrices of padding are written first.
        parts.insert(0, buffers.pair_with_tiles(np.empty((*spec.padded_shape[:-2], 0, 0), array.dtype), stored, spec))
    target = numpy_dtype(spec.dtype)
    packs_bfloat16 = False
    if is_block_float(spec.dtype):
        if via_bfloat16 or narrows_before_packing(rounding, array.dtype):
            target = BFLOAT16
        packs_bfloat16 = target == BFLOAT16 or ((array.dtype == BFLOAT16 or is_coded(array.dtype)) and not pad_value)
    packing = packing_for(rounding, spec.dtype)
    narrowing = narrowing_for("ttnn" if via_bfloat16 else rounding, array.dtype, target)
    if pad_value and narrowing != _native.NARROW_AS_HOST and array.dtype == np.float32:
        unconverted = np.empty((), np.float32)  # a chip pads first, and converts the padding with the values
        copy(np.array(pad_value, np.float64), unconverted)
        pad = np.empty((), target)
        copy(unconverted, pad, rounding)
        pad_value = float(pad)
    lost = 0
    for matrices, held, stored_as in parts:
        if packs_bfloat16:
            stored_as = packed_from_bfloat16(stored_as)
        for piece, element, tiles in readable(matrices, held, target, stored_as[:2]):
            threads = threads_for(piece.nbytes + tiles.nbytes)
            lost |= _native.encode(piece, element, tiles, stored_as, pad_value, threads, packing, narrowing)
    fits = array.shape == tuple(spec.shape)
    brings_padding = not fits and is_block_float(spec.dtype) and _has_padding_in_groups(array, spec)
    if not lost and not brings_padding:
        return
    dtypes.report_losses(lost, lambda: array, numpy_dtype(spec.dtype), pad_value)
    if array.size and (brings_padding or lost & (_native.NOT_FINITE | _native.PADDING)):
        padding = f"the pad_value {pad_value:g}" if pad_value and not brings_padding else _OLD_PADDING
        only_edge = not lost & _native.NOT_FINITE
        pairs = neighbours.pairs_with_array(_without_padding(array, spec), stored, spec, only_edge=only_edge)
        check_neighbours(pairs, spec.dtype, padding, rounding, via_bfloat16)


def _without_padding(array: NDArray[Any], spec: TensorSpec) -> NDArray[Any]:
    """View the values of an array that may reach into the padding of `spec`."""
    return buffers.view_corner(array, tuple(map(min, array.shape, spec.shape.to_rank(array.ndim))))


def _has_padding_in_groups(array: NDArray[Any], spec: TensorSpec) -> bool:
    """Tell whether `array` has anything but zeros past the shape of `spec`, in a group with its values."""
    dim = neighbours.group_dim(spec)
    if array.ndim < -dim:
        return False
    size = (1, 1, *spec.shape)[dim]
    return bool(np.count_nonzero(array.swapaxes(dim, -1)[..., size : round_up(size, FACE_SIZE)]))


def check_neighbours(
    pairs: neighbours.Pairs, dtype: DataType, padding: str, rounding: AnyRounding, via_bfloat16: bool = False
) -> None:
    """Report if values were lost to an infinity, a NaN or `padding` on their way to the block float `dtype`."""

    def rounded(ordinary: NDArray[Any]) -> NDArray[np.float32]:
        alone = make_spec(ordinary.shape, dtype, TILE_LAYOUT)
        return decode(encode(ordinary, alone, via_bfloat16=via_bfloat16, rounding=rounding), alone)

    neighbours.report_flattened(pairs, rounded, padding)


def decode(
    stored: Stored,
    spec: TensorSpec,
    out: NDArray[Any] | None = None,
    *,
    dtype: DTypeLike | None = None,
    padded: bool = False,
    rounding: AnyRounding = "ttnn",
) -> NDArray[Any]:
    """Return the values in `stored`: in a fresh array, or in `out`, which may have any strides and dtype."""
    if out is None:
        kind = numpy_dtype(spec.dtype) if dtype is None else np.dtype(dtype)
        out = empty(spec.padded_shape if padded else spec.shape, kind)
    element = writable(out.dtype)
    if not out.size:
        return out
    if spec.layout is ROW_MAJOR_LAYOUT:
        copy(buffers.view_corner(buffers.view_rows(stored, spec), out.shape), out, rounding)
        return out
    matrices, held, stored_as = buffers.pair_with_tiles(out, stored, spec)
    threads = threads_for(spec.nbytes + out.nbytes)
    narrowing = narrowing_for(rounding, numpy_dtype(spec.dtype), out.dtype)
    if lost := _native.decode(held, stored_as, matrices, element, threads, (0, 0), narrowing):
        dtypes.report_losses(lost, lambda: decode(stored, spec, empty(out.shape, numpy_dtype(spec.dtype))), out.dtype)
    return out


def decode_window(tile_rows: Stored, spec: TensorSpec, origin: tuple[int, int], out: NDArray[Any]) -> None:
    """Fill `out` from a view of some tiles, `[..., tiles down, bytes across]`, starting at `origin` in the first.

    The dtype of `out` holds every value of `spec.dtype`.
    """
    ones = tuple(axis for axis, size in enumerate(out.shape[:-2]) if size == 1)
    tile_rows, out = tile_rows.squeeze(ones), out.squeeze(ones)
    held = tile_rows.reshape(*tile_rows.shape[:-1], -1, spec.page_size)
    if spec.tile.transpose_of_faces:
        held, out, origin = held.swapaxes(-2, -3), out.swapaxes(-1, -2), origin[::-1]
    _native.decode(held, format_of(spec), out, writable(out.dtype), threads_for(held.nbytes + out.nbytes), origin)


def regroup(
    tile_rows: Stored,
    spec: TensorSpec,
    spans: Sequence[range],
    out: Stored,
    *,
    transposed: bool,
    rounding: AnyRounding,
    enough: int,
) -> int | None:
    """Fill the tiles `out` with the rows and columns `spans` of a block float. Both are views as for `decode_window`.

    Return how many values were rounded, counting until there are `enough`. At NaN or infinity, give up and return None.
    """
    ones = tuple(axis for axis, size in enumerate(out.shape[:-2]) if size == 1)
    tile_rows, out = tile_rows.squeeze(ones), out.squeeze(ones)
    return _native.regroup(
        tile_rows.reshape(*tile_rows.shape[:-1], -1, spec.page_size),
        [min(span[0], span[-1]) % TILE_SIZE for span in spans],
        [span.step < 0 for span in spans],
        transposed,
        out.reshape(*out.shape[:-1], -1, spec.page_size),
        format_of(spec),
        threads_for(2 * out.nbytes),
        packing_for(rounding, spec.dtype),
        enough,
    )


def values(stored: Stored, spec: TensorSpec, *, padded: bool = False) -> NDArray[Any]:
    """Return the values for reading only: a view of row-major bytes, and block floats as bfloat16, which is exact."""
    if spec.layout is ROW_MAJOR_LAYOUT and spec.nbytes:
        whole = buffers.view_rows(stored, spec)
        return whole if padded else buffers.view_corner(whole, tuple(spec.shape))
    return decode(stored, spec, dtype=BFLOAT16 if is_block_float(spec.dtype) else None, padded=padded)


def recode(stored: Stored, spec: TensorSpec, new_spec: TensorSpec, rounding: AnyRounding = "ttnn") -> Stored:
    """Convert every stored value, padding included. The specs differ in dtype alone."""
    result = allocate(new_spec.nbytes)
    if not new_spec.nbytes:
        return freeze(result)
    old, new = numpy_dtype(spec.dtype), numpy_dtype(new_spec.dtype)
    if not is_block_float(spec.dtype) and not is_block_float(new_spec.dtype):
        copy(stored.view(old), result.view(new), rounding)
        return freeze(result)

    # A tile is laid out as one of a single column of faces that has as many groups.
    groups = spec.page_shape[0] * spec.page_shape[1] // FACE_SIZE
    old_format, new_format = (tile_format(groups, FACE_SIZE, dtype) for dtype in (spec.dtype, new_spec.dtype))
    old_tiles, new_tiles = stored.reshape(-1, 1, spec.page_size), result.reshape(-1, 1, new_spec.page_size)
    threads = threads_for(spec.nbytes + new_spec.nbytes)
    packing = packing_for(rounding, new_spec.dtype)
    if not is_block_float(spec.dtype):
        if old == BFLOAT16 or narrows_before_packing(rounding, old):
            new_format = packed_from_bfloat16(new_format)
        source = stored.view(old).reshape(-1, FACE_SIZE)
        narrowing = narrowing_for(rounding, old, BFLOAT16)
        lost = _native.encode(source, WRITABLE[old], new_tiles, new_format, 0, threads, packing, narrowing)
    elif not is_block_float(new_spec.dtype):
        target = result.view(new).reshape(-1, FACE_SIZE)
        narrowing = narrowing_for(rounding, old, new)
        lost = _native.decode(old_tiles, old_format, target, WRITABLE[new], threads, (0, 0), narrowing)
    else:
        lost = _native.repack(old_tiles, format_of(spec), new_tiles, format_of(new_spec), threads, packing)
    if lost:
        dtypes.report_losses(lost, lambda: decode(stored, spec, padded=True), new)
    if is_block_float(new_spec.dtype) and (lost or neighbours.has_padding_in_groups(stored, spec)):
        pairs = neighbours.pairs_with_tiles(stored, spec, result, new_spec, only_edge=not lost)
        check_neighbours(pairs, new_spec.dtype, _OLD_PADDING, rounding)
    return freeze(result)
