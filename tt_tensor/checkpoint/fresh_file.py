"""The file that a task would write now, and how a stored file differs from it.

`convert`, `verify` and `compare` all come here. The file is made a band at a time, and is never held whole.
"""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from tt_tensor import codec
from tt_tensor.cached import cached_property
from tt_tensor.checkpoint.job import Task
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.dtypes import BFLOAT16, check_range, route
from tt_tensor.errors import ConversionError
from tt_tensor.serialization import TensorFile
from tt_tensor.serialization.header import encode_header
from tt_tensor.serialization.mapping import Bytes
from tt_tensor.serialization.paths import access_error
from tt_tensor.serialization.provenance import Origin, Record
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.spec import TILE_SIZE, Layout, TensorSpec
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS, numpy_dtype
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.weights.formats.stored import Array
from tt_tensor.weights.nodes import Reader, Tiles

BAND_VOLUME = 1 << 20
# A band of a transposed weight is a strip down its source. Each row of a strip is on another page, and finding a page
# costs more than packing a few hundred values. So such a band is taller, the more so the fewer bytes a value takes.
_TALLER = 4
_PIECE_VOLUME = 1 << 19


class Band(NamedTuple):
    """Some of a shard's bytes, which follow each other."""

    shard: int  # its place among the file's distinct shards
    start: int  # in the shard's bytes
    spec: TensorSpec
    part: Box  # of the weight; it leaves out the padding, and so may be empty


class FreshFile:
    """Reads nothing until it is asked. Each source is mapped once, so hashing it brings in the pages for encoding."""

    def __init__(self, task: Task, origin: Origin) -> None:
        self.task = task
        self._origin = origin
        self._reader = Reader()

    @cached_property
    def record(self) -> Record:
        """What its trailer holds."""
        task = self.task
        fingerprints = {}
        for key, stored in task.weight.node.sources().items():
            if (stored.file, key) not in task.fingerprints:
                task.fingerprints[stored.file, key] = stored.fingerprint(self._reader.load(stored))
            fingerprints[key] = task.fingerprints[stored.file, key]
        return task.record(self._origin, fingerprints, _steps_hash(task))

    def bands(self) -> Iterator[tuple[Band, Bytes]]:
        """Yield each band with its bytes, in the order of the file. The bands share one buffer."""
        weight = self.task.weight
        spec = self.task.header.spec
        if not spec.nbytes:
            self._encode(weight.read(), spec)  # refuses a dtype that no tensor can hold
        volume, piece_volume = self._band_plan()
        buffer = None
        try:
            for band in _bands_of(self.task, spec, volume):
                if buffer is None:
                    buffer = codec.allocate(band.spec.nbytes)  # the first band is the largest
                data = buffer[: band.spec.nbytes]
                if piece_volume is None:
                    self._encode(self._values(band.part), band.spec, out=data)
                elif not self._pack_at_once(band, data):
                    for part, part_spec, out in _pieces(band, data, piece_volume):
                        self._encode(self._values(part), part_spec, out=out)
                yield band, data
        except ConversionError:
            check_range(weight.read(), numpy_dtype(spec.dtype))  # a dtype that holds one band may not hold the next
            raise

    def difference(self, file: TensorFile) -> str:
        """Say why `file` is stale, or nothing. Where its record cannot tell, its bytes decide."""
        found = Record.read(file.provenance)
        if found is None or found.origin.is_code:
            return self._difference_in_frame(file) or self._difference_in_bytes(file)
        if difference := found.difference(self.record):
            return difference
        # A function of the user's may have changed, whatever the hash says.
        if found.steps == self.record.steps and not self.record.untraced:
            return ""
        if self._difference_in_frame(file) or self._difference_in_bytes(file):
            return "the recipe now makes it differently"
        return ""

    def value_pairs(self, file: TensorFile | None) -> Iterator[tuple[Array, Array]]:
        """Yield the source's values and the stored ones, band by band. With no `file`, store them in memory.

        The file has the task's shape and devices, but any spec. Replicas are counted once.
        """
        if file is None:
            for band in _bands_of(self.task, self.task.header.spec, BAND_VOLUME):
                values = self._values(band.part)
                yield values, _decoded(self._encode(values, band.spec), band, values.shape)
            return
        with _band_reader(file, self.task) as copies_of:
            for band in _bands_of(self.task, file.header.spec, BAND_VOLUME):
                values = self._values(band.part)
                yield values, _decoded(next(copies_of(band)), band, values.shape)

    def _difference_in_frame(self, file: TensorFile) -> str:
        """Judge as `as_tensor` does, since ttnn's releases write different headers for the same tensor."""
        spec, mesh_shape, topology, offsets = self.task.header
        if file.header == self.task.header:
            return ""
        # Writing a file needs no tensor, and starts sooner without these.
        from tt_tensor.api.files import tensor_in
        from tt_tensor.core.sameness import difference_from_tensor
        from tt_tensor.core.storage import HostStorage
        from tt_tensor.core.tensor import BaseTensor, assemble, host_storage

        # Our frame around the file's own shards, so that only the frames can differ.
        stored = tensor_in(file)
        shards = {at: host_storage(stored).shards.get(at, codec.allocate(0)) for at, _ in offsets}
        framed = assemble(BaseTensor, spec, HostStorage(mesh_shape, shards), topology, self.task.axes)
        return difference_from_tensor(stored, framed) or ""

    def _difference_in_bytes(self, file: TensorFile) -> str:
        with _band_reader(file, self.task) as copies_of:
            for band, data in self.bands():
                if not all(same_bytes(copy, data) for copy in copies_of(band)):
                    return f"its bytes are not what {self.task.weight.node.name} gives"
        return ""

    def _band_plan(self) -> tuple[int, int | None]:
        """The volume of a band, and of any pieces to encode it in. A corner of the values shows how they lie."""
        spec = self.task.header.spec
        if math.prod(spec.padded_shape) <= BAND_VOLUME:
            return BAND_VOLUME, None
        corner = self._values(boxes.box_of(min(size, 2) for size in spec.shape))
        is_transposed = corner.ndim >= 2 and abs(corner.strides[-2]) < abs(corner.strides[-1])
        if not is_transposed:
            return BAND_VOLUME, None
        tall = BAND_VOLUME * _TALLER
        if spec.layout is not Layout.TILE:
            return tall, None
        bytes_each = max(spec.nbytes // math.prod(spec.padded_shape), 1)
        # Values that are computed, and not mapped, must be encoded while they are in the processor's cache.
        return tall * 4 // bytes_each, _PIECE_VOLUME if corner.flags.writeable else tall

    def _pack_at_once(self, band: Band, data: Bytes) -> bool:
        """Try to have the weight's own steps make the block floats, as those that apply scales can."""
        spec = band.spec
        has_padding = boxes.volume(band.part) != math.prod(spec.padded_shape)
        if has_padding or spec.dtype not in BLOCK_FLOAT_BITS or self._via_bfloat16:
            return False
        down, across = (size // TILE_SIZE for size in spec.padded_shape[-2:])
        tiles = Tiles(data.reshape(-1, down, across, spec.page_size), BLOCK_FLOAT_BITS[spec.dtype], self.task.rounding)
        return self.task.weight.node.pack(band.part, self._reader, tiles)

    def _values(self, part: Box) -> Array:
        if not all(part):
            return np.empty(boxes.sizes(part), self.task.weight.dtype)
        return self.task.weight.node.window(part, self._reader)

    @cached_property
    def _encode(self) -> Callable[..., Bytes]:
        """A `codec.encode` that encodes some of the values as `from_numpy` would encode them all."""
        return functools.partial(codec.encode, via_bfloat16=self._via_bfloat16, rounding=self.task.rounding)

    @cached_property
    def _via_bfloat16(self) -> bool:
        return bool(route(self.task.weight.dtype, self.task.header.spec, False) == BFLOAT16)


def _steps_hash(task: Task) -> str:
    steps = task.weight.node.steps()
    if task.rounding != "ttnn":
        steps += f" rounded by {task.rounding}"
    header = task.header._replace(offsets=tuple((at, 0) for at, _ in task.header.offsets))
    return xxhash.xxh3_128_hexdigest(steps.encode() + encode_header(header))


def _bands_of(task: Task, spec: TensorSpec, volume: int) -> Iterator[Band]:
    """The bands of each distinct shard in turn, if the shards are stored as `spec`."""
    if not spec.nbytes:
        return
    padded = boxes.box_of(spec.padded_shape)
    is_tiled = spec.layout is Layout.TILE
    tile = spec.tile if is_tiled else None
    grain = ((1,) * len(padded) + (spec.page_shape if is_tiled else (1, 1)))[2:]  # a band holds whole tiles
    for index, cell in enumerate(task.cells):
        shard = tuple(range(at * size, (at + 1) * size) for at, size in zip(cell, spec.shape, strict=True))
        start = 0
        for box in boxes.bands(padded, grain, volume):
            band_spec = make_spec(boxes.sizes(box), spec.dtype, spec.layout, tile=tile)
            yield Band(index, start, band_spec, _part_in(box, shard))
            start += band_spec.nbytes


def _part_in(box: Box, shard: Box) -> Box:
    """The box of the weight that lies in a box of a shard's padded shape, which may have more dimensions."""
    added = len(box) - len(shard)
    if any(span.start for span in box[:added]):
        return (range(0),)
    return boxes.pick(shard, box[added:])


def _pieces(band: Band, data: Bytes, volume: int) -> Iterator[tuple[Box, TensorSpec, Bytes]]:
    """Cut a band of tiles into columns. Each piece pushes Python out of the cache, so the loop does little."""
    spec = band.spec
    part = band.part
    *height, columns = spec.padded_shape
    width = spec.page_shape[1]
    tiles = data.reshape(-1, columns // width, spec.page_size)
    step = max(volume // (math.prod(height) * width), 1) * width
    for at in range(0, columns, step):
        if at == 0 or at + step > columns:
            spec = make_spec((*height, min(step, columns - at)), spec.dtype, spec.layout)
        yield (*part[:-1], part[-1][at : at + step]), spec, tiles[:, at // width : (at + step) // width]


def _decoded(data: Bytes, band: Band, shape: tuple[int, ...]) -> Array:
    """The values in a band's bytes, without the padding."""
    values = codec.values(data, band.spec)
    sizes = (1,) * (values.ndim - len(shape)) + shape
    return values[tuple(map(slice, sizes))].reshape(shape)


@contextlib.contextmanager
def _band_reader(file: TensorFile, task: Task) -> Iterator[Callable[[Band], Iterator[Bytes]]]:
    """Yield a function that reads a band from each copy that the file has of its shard.

    It does not use the mapping, through which the whole file would become resident beside its sources.
    """
    found = dict(file.header.offsets)
    starts: dict[int, set[int]] = {}
    for at, offset in task.header.offsets:
        starts.setdefault(offset, set()).add(file.payload_start + found[at])
    shards = [sorted(starts[offset]) for offset in sorted(starts)]

    def copies_of(band: Band) -> Iterator[Bytes]:
        for start in shards[band.shard]:
            yield np.frombuffer(os.pread(opened.fileno(), band.spec.nbytes, start + band.start), np.uint8)

    try:
        opened = open(file.path, "rb", buffering=0)  # noqa: SIM115
    except OSError as error:
        raise access_error("read", file.path, error) from None
    with opened:
        yield copies_of
