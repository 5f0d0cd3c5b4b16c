"""Bringing one cache file up to date. Doing so twice, or twice at once, is harmless."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tt_tensor import codec
from tt_tensor.arguments import naming
from tt_tensor.checkpoint.job import Task
from tt_tensor.checkpoint.origin import Origin, Record
from tt_tensor.checkpoint.target import mesh_text
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.dtypes import check_range
from tt_tensor.errors import CacheError, ConversionError, FormatError, collected_warnings, warn
from tt_tensor.serialization import FileAccessError, TensorFile, UnsupportedError, open_file
from tt_tensor.serialization.writer import write_bands
from tt_tensor.spec import BufferType, Layout, TensorSpec
from tt_tensor.spec.dtype import numpy_dtype
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.weights.formats.stored import Array
from tt_tensor.weights.nodes import Reader
from tt_tensor.weights.weight import Weight

BAND_VOLUME = 1 << 20
# A band of a transposed weight is a strip down its source, and narrow strips are slow to read.
_TALLER = 4
_PIECE_VOLUME = 1 << 19


Windows = Callable[[Box], Array]


def windows_of(weight: Weight) -> Windows:
    return functools.partial(weight.node.window, reader=Reader())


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


_WAY_OUT = "choose another folder, or overwrite it with --force (force=True)"


def open_to_replace(path: str, task: Task, origin: Origin) -> TensorFile:
    """Open the file that `task` would replace. Raise a `CacheError` if it is for another mesh, board or ttnn."""
    try:
        file = open_file(path)
    except UnsupportedError as error:
        raise CacheError(f"{error}, {_WAY_OUT}") from None
    if difference := _other_hardware(file, task, origin):
        raise CacheError(f"{path} is for {difference}; {_WAY_OUT}")
    return file


def _other_hardware(file: TensorFile, task: Task, wanted: Origin) -> str:
    record = Record.read(file.provenance)
    if record and record.origin.mesh:
        found = record.origin
        if found.mesh != wanted.mesh:
            return f"a {found.mesh} mesh, not {wanted.mesh}" + f" (it was made for {found.board})" * bool(found.board)
        return f"the board {found.board}, not {wanted.board}" if found.board != wanted.board else ""
    # Where no board is recorded, the header may still give it away.
    if file.header.mesh_shape != task.header.mesh_shape:
        return f"a {mesh_text(file.header.mesh_shape)} mesh, not {mesh_text(task.header.mesh_shape)}"
    old, new = _dram_banks(file.header.spec), _dram_banks(task.header.spec)
    return f"a board with {old} DRAM banks, not {new}" if old and new and old != new else ""


def _dram_banks(spec: TensorSpec) -> int:
    config = spec.memory_config
    return config.shard_spec.grid.num_cores() if config.shard_spec and config.buffer_type is BufferType.DRAM else 0


_READ_AT_ONCE = 1 << 19
_WORKING_BYTES = 16 << 20  # a band, and the windows that it is made from
_SMALLEST_BUDGET = 96 << 20  # with the interpreter's own, under the 150 MB that any conversion may take


class Outcome(NamedTuple):
    task_index: int
    bytes_written: int  # 0 if the file was up to date
    warnings: list[tuple[str, type[Warning]]]


class Writer(NamedTuple):
    folder: str
    origin: Origin
    sync: bool
    force: bool

    def update(self, task: Task, index: int) -> Outcome:
        # Warnings travel with the result, since this may run on another thread or machine.
        with naming(task.weight.node.name), collected_warnings() as warnings:
            path = os.path.join(self.folder, task.file_name)
            record, windows = current_record(task, self.origin)
            size = 0
            if not self._is_up_to_date(task, path, record):
                bands = functools.partial(stored_bands, task, windows)
                size = write_bands(path, task.header, bands, record.provenance(), sync=self.sync)
            return Outcome(index, size, list(dict.fromkeys(warnings)))

    def _is_up_to_date(self, task: Task, path: str, record: Record) -> bool:
        try:
            file = open_file(path) if self.force else open_to_replace(path, task, self.origin)
            found = Record.read(file.provenance)
            if found is None or found.difference(record):
                return False
            if not _reads_as_sound(file):
                file.verify()
        except FormatError as error:
            warn(f"{error}; writing it again", UserWarning)
            return False
        except FileAccessError:
            return False
        return True


def _reads_as_sound(file: TensorFile) -> bool:
    """Test the checksum piece by piece. Through its mapping, the whole file would be resident beside its sources."""
    with contextlib.suppress(OSError), open(file.path, "rb", buffering=0) as opened:
        size = file.trailer.body_size if file.trailer else 0
        pieces = (opened.read(min(_READ_AT_ONCE, size - at)) for at in range(0, size, _READ_AT_ONCE))
        return file.trailer is not None and file.trailer.matches(pieces)
    return False


def current_record(task: Task, origin: Origin) -> tuple[Record, Windows]:
    """Return the record that the task's file should hold, and the way to its values.

    Each source is mapped once, so hashing it, which reads a cold disk in order, brings in the pages for converting.
    """
    reader, known, sources = Reader(), task.fingerprints, task.weight.node.sources()
    windows = functools.partial(task.weight.node.window, reader=reader)
    for key, stored in sources.items():
        if (stored.file, key) not in known:
            known[stored.file, key] = stored.fingerprint(reader.load(stored))
    fingerprints = {key: known[stored.file, key] for key, stored in sources.items()}
    steps = task.steps(stored_bands(task, windows) if task.weight.node.runs_user_code() else ())
    return Record(origin.for_file(task.stored_bytes, task.excerpt), fingerprints, *steps), windows


def memory_costs(tasks: list[Task]) -> tuple[list[int], int]:
    """About the bytes that each task maps or holds, and the budget for those that run at once: any two sources."""
    sources = [sum(stored.nbytes for stored in task.weight.node.sources().values()) for task in tasks]
    costs = [
        size + task.weight.node.window_bytes() + min(_WORKING_BYTES, 8 * task.stored_bytes)
        for task, size in zip(tasks, sources, strict=True)
    ]
    return costs, max(_SMALLEST_BUDGET, 2 * (max(sources) + _WORKING_BYTES))
