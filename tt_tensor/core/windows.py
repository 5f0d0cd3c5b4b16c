"""Reading and writing boxes of a stored tensor, and encoding a result band by band.

A box here has two dimensions or more. An atom is the smallest piece that moves without being decoded: a tile, or one
value of a row-major tensor. A band is a box of whole atoms that is small enough to stay in the processor's cache.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.arguments import in_call
from tt_tensor.codec import AnyRounding, Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core.chip import as_padding, rounding_of
from tt_tensor.errors import SpecError, warn_precision
from tt_tensor.spec import DataType, Layout, TensorSpec, Tile
from tt_tensor.spec.dtype import is_block_float, is_float, item_size, numpy_dtype, plain_dtype
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.threads import share_out

# Values decoded at a time: few enough to stay in the cache, enough to hide the cost of a call.
BAND_VOLUME = 1 << 21
# Counting rounded values decodes the result, so it stops once the loss is beyond doubt.
_ENOUGH = 1 << 16


def logical_box(spec: TensorSpec) -> Box:
    return boxes.widened(boxes.box_of(spec.shape), 2)


def padded_box(spec: TensorSpec) -> Box:
    return boxes.widened(boxes.box_of(spec.padded_shape), 2)


def axis_of(spec: TensorSpec, dim: int) -> int:
    """Return where `dim` is in a box, which has two dimensions at least."""
    return dim if len(spec.shape) > 1 else 1


def atom_shape(spec: TensorSpec, rank: int) -> tuple[int, ...]:
    return (1,) * (rank - 2) + (tuple(spec.tile.tile_shape) if spec.layout is Layout.TILE else (1, 1))


def band_volume(source: Box) -> int:
    """Return how many values of `source` make a band. A step through tiles decodes those that it skips too."""
    return max(1, BAND_VOLUME // math.prod(abs(span.step) for span in source[-2:]))


def atoms(stored: Stored, spec: TensorSpec, box: Box) -> NDArray[Any]:
    """View the atoms under `box`. For tiles, the last axis is the bytes of a row of them."""
    extra = len(spec.padded_shape) - len(box)
    *outer, rows, columns = (1,) * -extra + tuple(spec.padded_shape)
    index = boxes.slices(box)
    if spec.layout is Layout.TILE:
        height, width = spec.page_shape
        size = spec.page_size
        grid = stored.reshape(*outer, rows // height, columns // width * size)
        down = slice(box[-2].start // height, -(-box[-2].stop // height))
        across = slice(box[-1].start // width * size, -(-box[-1].stop // width) * size)
        index = (*index[:-2], down, across)
    else:
        grid = stored.view(f"u{item_size(spec.dtype)}").reshape(*outer, rows, columns)
    window: NDArray[Any] = grid[(0,) * extra][index]
    return window


def packed(view: NDArray[Any]) -> Stored:
    """Return the bytes of `view` in order, sharing them if they lie so already."""
    return view.reshape(-1).view(np.uint8) if view.flags.c_contiguous else copied(view)


def copied(view: NDArray[Any]) -> Stored:
    """Return the bytes of `view` in order, in a buffer of their own."""
    out = codec.allocate(view.nbytes)
    codec.copy(view, out.view(view.dtype).reshape(view.shape))
    return codec.freeze(out)


def repeated(stored: Stored, spec: TensorSpec, counts: Sequence[int], new: TensorSpec, *, each: bool = False) -> Stored:
    """Return `counts` copies of the atoms along each dimension: as a whole, or of `each` index."""
    source = atoms(stored, spec, logical_box(spec))
    out = codec.allocate(new.nbytes)
    axes: list[tuple[int, int]] = []  # the size of each in the result, and in the source
    for count, size in zip(counts, source.shape, strict=True):
        axes += [(size, size), (count, 1)] if each else [(count, 1), (size, size)]
    # Axes of size 1 are left out, since NumPy 1 allows only 32.
    kept = [axis for axis in axes if axis[0] > 1] or [(1, 1)]
    copies, once = zip(*kept, strict=True)
    codec.copy(np.broadcast_to(source.reshape(once), copies), atoms(out, new, logical_box(new)).reshape(copies))
    return codec.freeze(out)


def _dense(box: Box) -> Box:
    """Return the box with all rows and columns between the ends of `box`, in ascending order."""
    return (*box[:-2], *(range(min(span[0], span[-1]), max(span[0], span[-1]) + 1) for span in box[-2:]))


def read(stored: Stored, spec: TensorSpec, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Return the values of a box that is not empty, in `out` if given. Only the tiles under it are decoded."""
    if spec.layout is Layout.TILE:
        dense = _dense(box)
        if dense != box and math.prod(boxes.sizes(dense)) > BAND_VOLUME:
            return _read_in_bands(stored, spec, box, scratch(boxes.sizes(box), spec.dtype) if out is None else out)
        values = out if out is not None and dense == box else scratch(boxes.sizes(dense), spec.dtype)
        origin = (dense[-2].start % spec.page_shape[0], dense[-1].start % spec.page_shape[1])
        codec.decode_window(atoms(stored, spec, dense), spec, origin, values)
        if dense == box:
            return values
        values = values[..., :: box[-2].step, :: box[-1].step]
    else:
        values = atoms(stored, spec, box).view(numpy_dtype(spec.dtype))
    if out is None:
        return values
    codec.copy(values, out)
    return out


def _read_in_bands(stored: Stored, spec: TensorSpec, box: Box, out: NDArray[Any]) -> NDArray[Any]:
    """With long steps, even one tile's worth of values can span the whole tensor."""
    for band in boxes.bands(boxes.box_of(out.shape), (1,) * len(box), band_volume(box)):
        read(stored, spec, boxes.pick(box, band), out[boxes.slices(band)])
    return out


def write(
    out: Stored, spec: TensorSpec, band: Box, values: NDArray[Any], pad_value: float, rounding: AnyRounding
) -> None:
    """Encode a box of whole atoms. What `values` does not fill of it is padding."""
    codec.encode(values, band_spec(spec, band), pad_value, out=atoms(out, spec, band), rounding=rounding)


def band_spec(spec: TensorSpec, band: Box) -> TensorSpec:
    return make_spec(boxes.sizes(band), spec.dtype, spec.layout, None, spec.tile)


def nothing(band: Box) -> NDArray[Any]:
    """Return the values of a band that is all padding."""
    return np.empty((0,) * len(band), np.float32)


def scratch(shape: Sequence[int], dtype: DataType) -> NDArray[Any]:
    """Return an uninitialised array of the narrowest type that holds every value of `dtype`."""
    return codec.empty(shape, numpy_dtype(plain_dtype(dtype)))


def fill(out: NDArray[Any], value: float) -> None:
    """Set all of `out` to `value`, converted and checked as any other."""
    one = np.empty(1, out.dtype)
    codec.copy(np.array([value], np.float64), one)
    bits = f"u{out.itemsize}"
    out.view(bits)[...] = one.view(bits)[0]


class Regrouping:
    """How block floats are rounded again when they get other neighbours. It counts those that change, and warns.

    It is entered while `results` tensors of the spec `new` are made from one of `old`.
    """

    def __init__(self, old: TensorSpec, new: TensorSpec, results: int = 1, pad_value: float = 0) -> None:
        self._old = old
        self._new = new
        self._results = results
        self._pad_value = pad_value
        self.rounding = rounding_of("regroup")
        self._counts: list[int] = []  # several threads append to it

    def count(self, values: NDArray[Any], out: Stored, box: Box) -> None:
        """Compare `values` with what they became, in `box` of the result `out`."""
        if is_block_float(self._new.dtype) and sum(self._counts) < _ENOUGH:
            kept = read(out, self._new, box, np.empty_like(values))  # in one order, to compare fast
            bits = f"u{values.itemsize}"
            if changed := int(np.count_nonzero(kept.view(bits) != values.view(bits))):
                self._counts.append(changed)

    def write_tiles(
        self, stored: Stored, old: TensorSpec, source: Box, out: Stored, target: Box, order: Sequence[int] = ()
    ) -> bool:
        """Try to fill the whole tiles in `target` in one pass, with `source` or its permutation by `order`.

        If this returns False, they must be read and written band by band, which also checks NaN and infinity.
        """
        new = self._new
        if not (is_block_float(new.dtype) and old.dtype is new.dtype and old.tile == new.tile == Tile()):
            return False
        rows, columns = len(source) - 2, len(source) - 1
        if any(abs(span.step) != 1 for span in source[-2:]) or (order and tuple(order[-2:]) != (columns, rows)):
            return False
        tiles = atoms(stored, old, _dense(source))
        changed = codec.regroup(
            tiles.transpose(*order[:-2], rows, columns) if order else tiles,
            new,
            source[-2:],
            atoms(out, new, target),
            transposed=bool(order),
            rounding=self.rounding,
            enough=max(_ENOUGH - sum(self._counts), 0),
        )
        if changed:
            self._counts.append(changed)
        return changed is not None

    def __enter__(self) -> "Regrouping":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error or not (changed := sum(self._counts)):
            return
        padding = f" with the pad_value {self._pad_value}" if self._pad_value else ""
        message = (
            f"going from the shape {list(self._old.shape)} to {list(self._new.shape)}{padding} regroups the values "
            f"that share an exponent in {self._new.dtype.name}, and rounded "
            f"{changed if changed < _ENOUGH else f'at least {_ENOUGH}'} of "
            f"{self._results * math.prod(self._new.shape)} again; keep each 16 neighbours in a row together, or "
            "arrange the source weights first and convert them last"
        )
        warn_precision(in_call(message))


def encode_bands(
    spec: TensorSpec,
    values: Callable[[Box], NDArray[Any]],
    pad_value: float = 0,
    *,
    grain: Sequence[int] | None = None,
    volume: int | None = None,
    regrouping: TensorSpec | None = None,
    rounding: AnyRounding | None = None,
    shortcut: Callable[[Stored, Box, Regrouping], bool] | None = None,
) -> Stored:
    """Return the stored bytes of a tensor with the least padding, asking for its `values` from several threads.

    Bands are cut at multiples of `grain`. `regrouping` is the input, if its block floats may get other neighbours.
    `rounding` is for values that come from another dtype. A `shortcut` is offered the result and the box of its atoms
    that have no padding, and tells whether it wrote them.
    """
    padding = as_padding(pad_value, spec.dtype)
    logical = logical_box(spec)
    padded = padded_box(spec)
    out = codec.allocate(spec.nbytes)
    atom = atom_shape(spec, len(padded))
    unpadded = boxes.box_of(len(span) // unit * unit for span, unit in zip(logical, atom, strict=True))

    def write_band(band: Box) -> None:
        data = boxes.overlap(band, logical)
        found = values(data) if all(data) else nothing(band)
        write(out, spec, band, found, padding, rounding or regrouped.rounding)
        if regrouping and found.size:
            regrouped.count(found, out, data)

    with Regrouping(regrouping or spec, spec, pad_value=pad_value) as regrouped:
        areas = [padded]
        if shortcut and all(unpadded) and shortcut(out, unpadded, regrouped):
            areas = boxes.beyond(unpadded, padded)
        bands = [band for area in areas for band in boxes.bands(area, grain or atom, volume or BAND_VOLUME)]
        share_out(write_band, bands)
    return codec.freeze(out)


def encode_lines(
    new: TensorSpec, values: Callable[[Box], NDArray[Any]], axis: int, other_length: int, source: TensorSpec
) -> Stored:
    """Encode `new` from bands of whole lines along `axis`, each made from a line of `other_length`."""
    padded = boxes.sizes(padded_box(new))
    grain = list(atom_shape(new, len(padded)))
    grain[axis] = padded[axis]
    volume = BAND_VOLUME * padded[axis] // max(padded[axis], other_length)
    return encode_bands(new, values, grain=grain, volume=max(volume, 1), regrouping=source)


def folded(values: NDArray[Any], axis: int) -> NDArray[Any]:
    """Return `values` in one piece and with three dimensions, which is a view if they were in one piece."""
    return np.ascontiguousarray(values).reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)


def check_index(index: TensorSpec, indexed: TensorSpec, dim: int | None, name: str) -> None:
    """Refuse an index that is larger than `indexed`, other than along `dim`."""
    if is_float(index.dtype):
        raise SpecError(f"index is {index.dtype.name}; typecast it to uint32")
    sizes = enumerate(zip(index.shape, indexed.shape, strict=False))
    if len(index.shape) != len(indexed.shape) or any(size > most and at != dim for at, (size, most) in sizes):
        raise SpecError(
            f"index has the shape {list(index.shape)} and {name} has {list(indexed.shape)}; give index as many "
            f"dimensions, and make none{'' if dim is None else f' but dim {dim}'} larger"
        )


def read_index(stored: Stored, spec: TensorSpec, box: Box, axis: int, size: int) -> NDArray[np.uint32]:
    """Return the indices in `box`, folded. They must lie below `size`."""
    index = read(stored, spec, box)
    for end in (int(index.min()), int(index.max())):
        if not 0 <= end < size:
            raise SpecError(f"the index {end} is outside a dimension of size {size}; use 0 to {size - 1}")
    return folded(index.astype(np.uint32, copy=False), axis)
