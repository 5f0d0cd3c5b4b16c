"""A task's result as a stream of bands, each small enough to be hashed and written while it is in the cache."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tt_tensor import codec
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.cache.windows import Windows
from tt_tensor.checkpoint.sources.stored import Array
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.losses import check_range
from tt_tensor.errors import ConversionError
from tt_tensor.spec import Layout, TensorSpec
from tt_tensor.spec.dtype import numpy_dtype
from tt_tensor.spec.tensor_spec import make_spec

BAND_VOLUME = 1 << 20
# A band of a transposed weight is a strip down its source, and narrow strips are slow to read.
_TALLER = 4
_PIECE_VOLUME = 1 << 19


class _Piece(NamedTuple):
    part: Box  # of the weight, which lacks the padding
    spec: TensorSpec
    out: codec.Stored


def stored_bands(task: Task, windows: Windows) -> Iterator[memoryview]:
    """Yield the bytes of each distinct shard in turn. All bands share one buffer, and none spans two shards."""
    spec, encode, buffer = task.header.spec, task.encoder(), None
    is_tiled = spec.layout is Layout.TILE
    if not spec.nbytes:
        encode(task.weight.read(), spec)  # refuses a dtype that no tensor can hold
    corner = windows(_corner(spec.shape)) if math.prod(spec.padded_shape) > BAND_VOLUME else np.empty(())
    is_transposed = corner.ndim >= 2 and abs(corner.strides[-2]) < abs(corner.strides[-1])
    # Values that are made on the way, and not mapped, must be encoded while they are in the cache.
    in_pieces = is_tiled and is_transposed and corner.flags.writeable

    try:
        for shard in task.shard_boxes():
            for band in _bands_of(spec, BAND_VOLUME * (_TALLER if is_transposed else 1)):
                band_spec = make_spec(boxes.sizes(band), spec.dtype, spec.layout)
                size = band_spec.nbytes
                buffer = codec.allocate(size) if buffer is None else buffer  # the first band is the largest
                whole = _Piece(_values_in(band, shard), band_spec, buffer[:size])
                for part, part_spec, out in _pieces(whole) if in_pieces else [whole]:
                    values = windows(part) if all(part) else np.empty(boxes.sizes(part), task.weight.dtype)
                    encode(values, part_spec, out=out)
                yield buffer[:size].data
    except ConversionError:
        check_range(task.weight.read(), numpy_dtype(spec.dtype))  # a dtype that holds one band may not hold the next
        raise


def band_values(task: Task, windows: Windows, shards: Iterable[codec.Stored | None]) -> Iterator[tuple[Array, Array]]:
    """Yield each band's source values and stored ones. `shards` has the bytes of each distinct shard, or None."""
    spec, encode = task.header.spec, task.encoder()
    for shard, stored in zip(task.shard_boxes(), shards, strict=True):
        end = 0
        for band in _bands_of(spec, BAND_VOLUME):
            band_spec = make_spec(boxes.sizes(band), spec.dtype, spec.layout)
            start, end = end, end + band_spec.nbytes
            if all(part := _values_in(band, shard)):
                values = windows(part)
                data = encode(values, band_spec) if stored is None else stored[start:end]
                sizes = (1,) * (len(band) - values.ndim) + values.shape
                yield values, codec.values(data, band_spec)[tuple(map(slice, sizes))].reshape(values.shape)


def _bands_of(spec: TensorSpec, volume: int) -> Iterator[Box]:
    """Boxes of the padded shape whose bytes follow each other."""
    padded = boxes.box_of(spec.padded_shape)
    grain = ((1,) * len(padded) + (spec.page_shape if spec.layout is Layout.TILE else (1, 1)))[2:]
    return boxes.bands(padded, grain, volume)


def _corner(shape: Iterable[int]) -> Box:
    return boxes.box_of(min(size, 2) for size in shape)


def _pieces(band: _Piece) -> Iterator[_Piece]:
    """Cut a band of tiles into columns. Each piece pushes Python out of the cache, so the loop does little."""
    part, spec, stored = band
    (*height, columns), width = spec.padded_shape, spec.page_shape[1]
    tiles = stored.reshape(-1, columns // width, spec.page_size)
    step = max(_PIECE_VOLUME // (math.prod(height) * width), 1) * width
    for at in range(0, columns, step):
        if at == 0 or at + step > columns:
            spec = make_spec((*height, min(step, columns - at)), spec.dtype, spec.layout)
        yield _Piece((*part[:-1], part[-1][at : at + step]), spec, tiles[:, at // width : (at + step) // width])


def _values_in(band: Box, shard: Box) -> Box:
    """The box of the weight that lies in a band of a shard's padded shape, which may have more dimensions."""
    added = len(band) - len(shard)
    if any(span.start for span in band[:added]):
        return (range(0),)
    return boxes.pick(shard, band[added:])
