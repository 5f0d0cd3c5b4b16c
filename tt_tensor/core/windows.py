"""Reading and writing a box of a stored tensor. Boxes here have two dimensions or more.

A cell is the smallest piece that moves without being decoded: a tile, or one value of a row-major tensor.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.spec import DataType, Layout, TensorSpec
from tt_tensor.spec.dtype import item_size, numpy_dtype, plain_dtype
from tt_tensor.spec.tensor_spec import make_spec

# Values decoded at a time: few enough to stay in the cache, enough to hide the cost of a call.
BAND_VOLUME = 1 << 21


def logical_box(spec: TensorSpec) -> Box:
    return boxes.widened(boxes.box_of(spec.shape), 2)


def padded_box(spec: TensorSpec) -> Box:
    return boxes.widened(boxes.box_of(spec.padded_shape), 2)


def axis_of(spec: TensorSpec, dim: int) -> int:
    """Return where `dim` is in a box, which has two dimensions at least."""
    return dim if len(spec.shape) > 1 else 1


def cell_shape(spec: TensorSpec, rank: int) -> tuple[int, ...]:
    return (1,) * (rank - 2) + (tuple(spec.tile.tile_shape) if spec.layout is Layout.TILE else (1, 1))


def band_volume(source: Box) -> int:
    """Return how many values of `source` make a band. A step through tiles decodes those that it skips too."""
    return max(1, BAND_VOLUME // math.prod(abs(span.step) for span in source[-2:]))


def cells(stored: Stored, spec: TensorSpec, box: Box) -> NDArray[Any]:
    """View the cells under `box`. For tiles, the last axis is the bytes of a row of them."""
    extra = len(spec.padded_shape) - len(box)
    *outer, rows, columns = (1,) * -extra + tuple(spec.padded_shape)
    index = boxes.slices(box)
    if spec.layout is Layout.TILE:
        (height, width), size = spec.page_shape, spec.page_size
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
    """Return `counts` copies of the cells along each dimension: as a whole, or of `each` index."""
    source, out = cells(stored, spec, logical_box(spec)), codec.allocate(new.nbytes)
    axes = [[(count, 1), (size, size)][:: -1 if each else 1] for count, size in zip(counts, source.shape, strict=True)]
    # Axes of size 1 are left out, since NumPy 1 allows only 32.
    kept = [axis for pair in axes for axis in pair if axis[0] > 1] or [(1, 1)]
    copies, once = zip(*kept, strict=True)
    codec.copy(np.broadcast_to(source.reshape(once), copies), cells(out, new, logical_box(new)).reshape(copies))
    return codec.freeze(out)


def read(stored: Stored, spec: TensorSpec, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Return the values of a box that is not empty, in `out` if given. Only the tiles under it are decoded."""
    if spec.layout is Layout.TILE:
        dense = (*box[:-2], *(range(min(span[0], span[-1]), max(span[0], span[-1]) + 1) for span in box[-2:]))
        if dense != box and math.prod(boxes.sizes(dense)) > BAND_VOLUME:
            return _read_in_bands(stored, spec, box, scratch(boxes.sizes(box), spec.dtype) if out is None else out)
        values = out if out is not None and dense == box else scratch(boxes.sizes(dense), spec.dtype)
        origin = (dense[-2].start % spec.page_shape[0], dense[-1].start % spec.page_shape[1])
        codec.decode_window(cells(stored, spec, dense), spec, origin, values)
        if dense == box:
            return values
        values = values[..., :: box[-2].step, :: box[-1].step]
    else:
        values = cells(stored, spec, box).view(numpy_dtype(spec.dtype))
    if out is None:
        return values
    codec.copy(values, out)
    return out


def _read_in_bands(stored: Stored, spec: TensorSpec, box: Box, out: NDArray[Any]) -> NDArray[Any]:
    """With long steps, even one tile's worth of values can span the whole tensor."""
    for band in boxes.bands(boxes.box_of(out.shape), (1,) * len(box), band_volume(box)):
        read(stored, spec, boxes.pick(box, band), out[boxes.slices(band)])
    return out


def write(out: Stored, spec: TensorSpec, band: Box, values: NDArray[Any], pad_value: float = 0) -> None:
    """Encode a box of whole cells. What `values` does not fill of it is padding."""
    band_spec = make_spec(boxes.sizes(band), spec.dtype, spec.layout, None, spec.tile)
    codec.encode(values, band_spec, pad_value, out=cells(out, spec, band))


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
