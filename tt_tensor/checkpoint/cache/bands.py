"""A task's result as a stream of bands, each small enough to be hashed and written while it is in the cache."""

from collections.abc import Iterator

import numpy as np

from tt_tensor import codec
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.cache.windows import Windows
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.losses import check_range
from tt_tensor.errors import ConversionError
from tt_tensor.spec import Layout
from tt_tensor.spec.dtype import numpy_dtype
from tt_tensor.spec.tensor_spec import make_spec

BAND_VOLUME = 1 << 21


def stored_bands(task: Task, windows: Windows) -> Iterator[memoryview]:
    """Yield the bytes of each distinct shard in turn. All bands share one buffer, and none spans two shards."""
    spec, buffer = task.header.spec, None
    padded = boxes.box_of(spec.padded_shape)
    grain = ((1,) * len(padded) + (spec.page_shape if spec.layout is Layout.TILE else (1, 1)))[2:]
    if not spec.nbytes:
        task.encode(task.weight.read(), spec)  # refuses a dtype that no tensor can hold
    try:
        for shard in task.shard_boxes():
            for band in boxes.bands(padded, grain, BAND_VOLUME):
                band_spec = make_spec(boxes.sizes(band), spec.dtype, spec.layout)
                buffer = codec.allocate(band_spec.nbytes) if buffer is None else buffer  # the first is the largest
                box = _values_in(band, shard)
                values = windows(box) if all(box) else np.empty(boxes.sizes(box), task.weight.dtype)
                yield task.encode(values, band_spec, buffer[: band_spec.nbytes]).data
    except ConversionError:
        check_range(task.weight.read(), numpy_dtype(spec.dtype))  # a dtype that holds one band may not hold the next
        raise


def _values_in(band: Box, shard: Box) -> Box:
    """The box of the weight that lies in a band of a shard's padded shape, which may have more dimensions."""
    return boxes.pick(shard, band[len(band) - len(shard) :])
