"""The steps that make a weight, with a class for each. A step gives all of its values, or any box of them.

A box is pushed back through each step to the boxes of the stored tensors that it needs. Views stay views.
"""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from tt_tensor import codec
from tt_tensor.arguments import show
from tt_tensor.cached import cached_property
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.errors import Error, SpecError
from tt_tensor.weights.formats.stored import Array, StoredTensor

T = TypeVar("T")
Load = Callable[[StoredTensor], Array]


class Tiles(NamedTuple):
    """Room for block floats, in tiles of the usual size and with no padding."""

    out: codec.Stored  # [matrices, tiles down, tiles across, bytes of a tile]
    code_bits: int
    rounding: codec.Rounding


class Reader:
    """What the windows of one pass over a weight share: its mapped sources, and memory to work in.

    With `narrow`, a window may come in a narrower dtype that holds its values.
    """

    def __init__(self, narrow: bool = True, load: Load = StoredTensor.read) -> None:
        self.narrow = narrow
        self._load = load
        self._kept: dict[object, Any] = {}
        self._scratch = codec.allocate(0)

    def load(self, stored: StoredTensor) -> Array:
        """The values of a source, which is mapped only once."""
        return self.kept((stored.file, stored.key), lambda: self._load(stored))

    def kept(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        value: T = self._kept[key]
        return value

    def scratch(self, box: Box, dtype: np.dtype[Any]) -> Array:
        """Memory that lasts until the next call. Fresh pages would cost more than the steps do."""
        size = boxes.volume(box) * dtype.itemsize
        if size > self._scratch.size:
            self._scratch = codec.allocate(size)
        return np.ndarray(boxes.sizes(box), dtype, self._scratch)

    @cached_property
    def deeper(self) -> Reader:
        """The reader for the inputs of a step that holds this one's scratch."""
        deeper = Reader(self.narrow, self._load)
        deeper._kept = self._kept
        return deeper


@dataclass(frozen=True, eq=False)
class Node(abc.ABC):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    inputs: tuple[Node, ...]

    decodes: ClassVar[bool] = False  # whether it turns codes and scales into values

    @abc.abstractmethod
    def read(self, load: Load = StoredTensor.read) -> Array:
        """All the values."""

    @abc.abstractmethod
    def window(self, box: Box, reader: Reader) -> Array:
        """The values in a box that is not empty and has steps of 1. They are for reading, until the next call."""

    def pack(self, box: Box, reader: Reader, tiles: Tiles, *, transposed: bool = False) -> bool:
        """Try to fill `tiles` with the values in `box`, or their transpose, and with no window in between.

        If this returns False, encode a window instead, which also reports any loss.
        """
        return False

    @abc.abstractmethod
    def steps(self) -> str:
        """A text that is equal for two nodes only if they do the same to the same keys, user code aside."""

    def read_bytes(self) -> int:
        """About the most memory that `read` takes."""
        return self.nbytes + sum(node.read_bytes() for node in self.inputs)

    def window_bytes(self) -> int:
        """About the memory of the steps that cannot work on a window."""
        return sum(node.window_bytes() for node in self.inputs)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def name(self) -> str:
        return " + ".join(self.sources()) or "no source"

    def walk(self) -> Iterator[Node]:
        yield self
        for node in self.inputs:
            yield from node.walk()

    def sources(self) -> dict[str, StoredTensor]:
        """The checkpoint's tensors that this is made from. If files share a key, it has only one of them."""
        return {stored.key: stored for stored in self.stored_tensors()}

    def stored_tensors(self) -> list[StoredTensor]:
        """Every tensor that it reads, from whichever file."""
        found = (node.stored for node in self.walk() if isinstance(node, Read))
        return list({(stored.file, stored.key): stored for stored in found}.values())

    def flaw(self) -> str:
        """Why one of its sources cannot be read, or nothing."""
        return next((f"{show(stored.key)}: {stored.flaw}" for stored in self.stored_tensors() if stored.flaw), "")

    def has_decoding(self) -> bool:
        return any(node.decodes for node in self.walk())

    def runs_user_code(self) -> bool:
        return any(isinstance(node, Apply) for node in self.walk())

    def is_traced(self) -> bool:
        """Whether `sources` and `steps` decide its values. User code can bring in any, and a key can name two."""
        return not self.runs_user_code() and len(self.stored_tensors()) == len(self.sources())


@dataclass(frozen=True, eq=False)
class Read(Node):
    stored: StoredTensor

    def read(self, load: Load = StoredTensor.read) -> Array:
        return load(self.stored)

    def window(self, box: Box, reader: Reader) -> Array:
        return part_of(reader.load(self.stored), box)

    def steps(self) -> str:
        return ascii(self.stored.key)


class _View(Node):
    """A step that copies nothing where NumPy would not."""

    @property
    def source(self) -> Node:
        return self.inputs[0]

    def read_bytes(self) -> int:
        return self.source.read_bytes()


@dataclass(frozen=True, eq=False)
class Transpose(_View):
    axes: tuple[int, ...] | None

    def read(self, load: Load = StoredTensor.read) -> Array:
        return self.source.read(load).transpose(self.axes)

    def window(self, box: Box, reader: Reader) -> Array:
        return self.source.window(tuple(box[place] for place in self._places), reader).transpose(self.axes)

    def pack(self, box: Box, reader: Reader, tiles: Tiles, *, transposed: bool = False) -> bool:
        rank = len(box)
        if self._places != [*range(rank - 2), rank - 1, rank - 2]:
            return False
        return self.source.pack((*box[:-2], box[-1], box[-2]), reader, tiles, transposed=not transposed)

    def steps(self) -> str:
        return f"transpose({self.source.steps()}, {self.axes})"

    @cached_property
    def _places(self) -> list[int]:
        """Where each axis of the source goes."""
        rank = len(self.shape)
        axes = [axis % rank for axis in self.axes or reversed(range(rank))]
        return [axes.index(axis) for axis in range(rank)]


@dataclass(frozen=True, eq=False)
class Index(_View):
    index: tuple[Any, ...]  # integers, slices, None and ...

    def read(self, load: Load = StoredTensor.read) -> Array:
        return np.asarray(self.source.read(load)[self.index])

    def window(self, box: Box, reader: Reader) -> Array:
        if any(isinstance(part, bool) for part in self.index):  # NumPy reads these as masks
            whole = self.source.window(boxes.box_of(self.source.shape), reader)
            return part_of(np.asarray(whole[self.index]), box)
        spans, sizes = iter(boxes.slices(box)), iter(self.source.shape)
        needed, strides = [], []
        for part in self._spelled_out:
            if part is None:
                next(spans)
                continue
            chosen: Any = range(next(sizes))[part]
            chosen = chosen[next(spans)] if isinstance(chosen, range) else range(chosen, chosen + 1)
            needed.append(range(min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1))
            strides.append(slice(None, None, chosen.step))
        return np.asarray(self.source.window(tuple(needed), reader)[tuple(strides)]).reshape(boxes.sizes(box))

    def steps(self) -> str:
        return f"index({self.source.steps()}, {self.index})"

    @cached_property
    def _spelled_out(self) -> list[Any]:
        """The index with a part for every dimension, and no ellipsis."""
        parts = list(self.index) if ... in self.index else [*self.index, ...]
        named = sum(part is not None and part is not ... for part in parts)
        at = parts.index(...)
        return [*parts[:at], *[slice(None)] * (len(self.source.shape) - named), *parts[at + 1 :]]


class Reshape(_View):
    def read(self, load: Load = StoredTensor.read) -> Array:
        return self.source.read(load).reshape(self.shape)

    def window(self, box: Box, reader: Reader) -> Array:
        """Within each group of dimensions, a box lies in one run of the flattened values, and that run in a box."""
        needed: Box = ()
        covering: Box = ()
        runs = []
        for old, new in self._groups:
            first, last = (_position([span[end] for span in box[new]], self.shape[new]) for end in (0, -1))
            made, start, stop = covering_run(self.shape[new], first, last)
            read, origin, _ = covering_run(self.source.shape[old], start, stop - 1)
            needed += read
            covering += made
            runs.append(range(start - origin, stop - origin))
        if boxes.volume(needed) <= 2 * boxes.volume(box):
            flat = self._flattened(needed, reader)
        else:
            flat = self._remembered(needed, reader)
        values = part_of(flat, tuple(runs)).reshape(boxes.sizes(covering))
        return part_of(values, boxes.within(box, covering))

    def steps(self) -> str:
        return f"reshape({self.source.steps()}, {self.shape})"

    @cached_property
    def _groups(self) -> list[tuple[slice, slice]]:
        """The shortest rows of old and new dimensions that hold equally many values."""
        old, new = (
            {math.prod(shape[:rank]): rank for rank in range(len(shape) + 1)}
            for shape in (self.source.shape, self.shape)
        )
        ends = [(0, 0)] + [(old[volume], new[volume]) for volume in old if volume in new]
        return [(slice(a[0], b[0]), slice(a[1], b[1])) for a, b in itertools.pairwise(ends) if a != b]

    def _flattened(self, needed: Box, reader: Reader) -> Array:
        return self.source.window(needed, reader).reshape([boxes.volume(needed[old]) for old, _ in self._groups])

    def _remembered(self, needed: Box, reader: Reader) -> Array:
        """A box that needs far more than itself is likely to be followed by one that needs the same."""
        last: dict[Box, Array] = reader.kept(self, dict)
        if needed not in last:
            last.clear()
            values = self._flattened(needed, reader)
            last[needed] = values.copy() if values.flags.writeable else values  # what is writable may be scratch
        return last[needed]


class Cast(Node):
    def read(self, load: Load = StoredTensor.read) -> Array:
        result = codec.empty(self.shape, self.dtype)
        codec.copy(self.inputs[0].read(load), result)
        return result

    def window(self, box: Box, reader: Reader) -> Array:
        result = reader.scratch(box, self.dtype)
        codec.copy(self.inputs[0].window(box, reader.deeper), result)
        return result

    def steps(self) -> str:
        return f"astype({self.inputs[0].steps()}, {self.dtype!r})"


class Pad(Node):
    def read(self, load: Load = StoredTensor.read) -> Array:
        (source,) = self.inputs
        result = np.zeros(self.shape, self.dtype)
        codec.copy(source.read(load), part_of(result, boxes.box_of(source.shape)))
        return result

    def window(self, box: Box, reader: Reader) -> Array:
        (source,) = self.inputs
        inside = boxes.overlap(box, boxes.box_of(source.shape))
        if inside == box:
            return source.window(box, reader.deeper)
        result = reader.scratch(box, self.dtype)
        result.fill(0)
        if all(inside):
            codec.copy(source.window(inside, reader.deeper), part_of(result, boxes.within(inside, box)))
        return result

    def steps(self) -> str:
        return f"pad({self.inputs[0].steps()}, {self.shape})"


@dataclass(frozen=True, eq=False)
class Concatenate(Node):
    axis: int

    def read(self, load: Load = StoredTensor.read) -> Array:
        result = codec.empty(self.shape, self.dtype)
        for node, place in self._places:
            codec.copy(node.read(load), part_of(result, place))  # one part is in memory at a time
        return result

    def window(self, box: Box, reader: Reader) -> Array:
        touched = [(node, place) for node, place in self._places if all(boxes.overlap(box, place))]
        if len(touched) == 1:
            node, place = touched[0]
            return node.window(boxes.within(box, place), reader.deeper)
        result = reader.scratch(box, self.dtype)
        for node, place in touched:
            shared = boxes.overlap(box, place)
            values = node.window(boxes.within(shared, place), reader.deeper)
            codec.copy(values, part_of(result, boxes.within(shared, box)))
        return result

    def steps(self) -> str:
        return f"concatenate({self.shape}, {self.axis}, {', '.join(node.steps() for node in self.inputs)})"

    def read_bytes(self) -> int:
        return self.nbytes + max(node.read_bytes() for node in self.inputs)

    @cached_property
    def _places(self) -> list[tuple[Node, Box]]:
        """Each input, and where it lies in the result."""
        whole = boxes.box_of(self.shape)
        ends = itertools.accumulate((node.shape[self.axis] for node in self.inputs), initial=0)
        places = (boxes.replaced(whole, self.axis, range(*span)) for span in itertools.pairwise(ends))
        return list(zip(self.inputs, places, strict=True))


@dataclass(frozen=True, eq=False)
class Apply(Node):
    """The user's own function, which takes and gives whole arrays."""

    function: Callable[..., Array]

    def read(self, load: Load = StoredTensor.read) -> Array:
        name = getattr(self.function, "__name__", "the function")
        arrays = [node.read(load) for node in self.inputs]
        try:
            result = np.asarray(self.function(*arrays))
        except (Exception, SystemExit) as error:
            raise Error(f"apply: {name} raised {type(error).__name__}: {error}") from error
        if (result.shape, result.dtype) != (self.shape, self.dtype):
            raise SpecError(
                f"apply: {name} returned {result.dtype} of shape {list(result.shape)}, where the plan has {self.dtype} "
                f"of shape {list(self.shape)}; pass its shape= and dtype= to apply"
            )
        return result

    def window(self, box: Box, reader: Reader) -> Array:
        return part_of(reader.kept(self, lambda: self.read(reader.load)), box)

    def steps(self) -> str:
        return f"apply({', '.join([str(self.shape), repr(self.dtype), *(node.steps() for node in self.inputs)])})"

    def window_bytes(self) -> int:
        return self.read_bytes()


def part_of(array: Array, box: Box) -> Array:
    index: Any = (*boxes.slices(box), ...)  # the ellipsis keeps an array of rank 0 an array
    part: Array = array[index]
    return part


def _position(index: Sequence[int], shape: Sequence[int]) -> int:
    return sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(index))


def covering_run(shape: Sequence[int], first: int, last: int) -> tuple[Box, int, int]:
    """The smallest box that is one run of the flattened `shape` and holds `first` to `last`, with its two ends."""
    box = []
    start = 0
    for axis in range(len(shape)):
        inner = math.prod(shape[axis + 1 :])
        low, high = (first - start) // inner, (last - start) // inner
        box.append(range(low, high + 1))
        if low != high:
            return (*box, *boxes.box_of(shape[axis + 1 :])), start + low * inner, start + (high + 1) * inner
        start += low * inner
    return tuple(box), start, start + 1
