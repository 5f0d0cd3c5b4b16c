"""Any box of a lazy weight's values, without making the rest.

A box is pushed back through each step to the boxes of the sources that it needs. Views stay views.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tt_tensor import codec
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.dtypes import BFLOAT16
from tt_tensor.weights import weight as steps
from tt_tensor.weights.formats.stored import Array, Stored
from tt_tensor.weights.weight import Weight

# Takes a box that is not empty and has steps of 1. Its values are for reading, last until the next call, and may be in
# a narrower dtype that holds them exactly.
Windows = Callable[[Box], Array]


class _Scratch:
    """Memory that the steps at one depth of a weight take turns to use. Fresh pages would cost more than the steps."""

    def __init__(self) -> None:
        self._bytes = codec.allocate(0)

    @functools.cached_property
    def deeper(self) -> "_Scratch":
        return _Scratch()

    def array(self, box: Box, dtype: np.dtype[Any]) -> Array:
        shape = boxes.sizes(box)
        if (size := math.prod(shape) * dtype.itemsize) > self._bytes.size:
            self._bytes = codec.allocate(size)
        return np.ndarray(shape, dtype, self._bytes)


def windows_of(
    weight: Weight, mapped: Callable[[Weight], Weight] = Weight._mapped, scratch: _Scratch | None = None
) -> Windows:
    """`mapped` maps a weight that is stored, or that is decoded from stored parts."""
    step, scratch = weight._step, scratch or _Scratch()
    if step is Stored.read:
        return functools.partial(_part, mapped(weight).read())
    if weight._decodes:
        decoder, dtype = mapped(weight), BFLOAT16 if weight._exact_in_bfloat16 else weight.dtype
        return lambda box: decoder._window(boxes.slices(box), scratch.array(box, dtype))
    if step in _VIEWS:
        return _VIEWS[step](weight, windows_of(weight._arguments[0], mapped, scratch))
    if step in _COPIES:
        parts = [part for part in weight._arguments if isinstance(part, Weight)]
        inners = [windows_of(part, mapped, scratch.deeper) for part in parts]
        return _assembled(weight, list(zip(_places(weight, parts), inners, strict=True)), scratch)
    whole = functools.cache(weight.read)  # user code takes and gives whole arrays
    return lambda box: _part(whole(), box)


def whole_bytes(weight: Weight) -> int:
    """About the memory of the steps that cannot work on a window."""
    if weight._step is Stored.read or weight._decodes:
        return 0
    if weight._step not in (*_VIEWS, *_COPIES):
        return weight._peak_bytes()
    return sum(whole_bytes(argument) for argument in weight._arguments if isinstance(argument, Weight))


def _part(array: Array, box: Box) -> Array:
    index: Any = (*boxes.slices(box), ...)
    part: Array = array[index]
    return part


def _transposed(weight: Weight, inner: Windows) -> Windows:
    axes = [axis % weight.ndim for axis in weight._arguments[1] or reversed(range(weight.ndim))]
    places = [axes.index(axis) for axis in range(weight.ndim)]
    return lambda box: inner(tuple(box[place] for place in places)).transpose(axes)


def _indexed(weight: Weight, inner: Windows) -> Windows:
    source, index = weight._arguments
    if any(isinstance(part, bool) for part in index):  # NumPy reads these as masks
        return lambda box: _part(np.asarray(inner(boxes.box_of(source.shape))[index]), box)
    parts: list[Any] = list(index) if ... in index else [*index, ...]
    at = parts.index(...)
    parts[at : at + 1] = [slice(None)] * (source.ndim - sum(part is not None for part in parts) + 1)

    def window(box: Box) -> Array:
        spans, sizes, needed, picks = iter(boxes.slices(box)), iter(source.shape), [], []
        for part in parts:
            if part is None:
                next(spans)
                continue
            chosen: Any = range(next(sizes))[part]
            chosen = chosen[next(spans)] if isinstance(chosen, range) else range(chosen, chosen + 1)
            needed.append(range(min(chosen[0], chosen[-1]), max(chosen[0], chosen[-1]) + 1))
            picks.append(slice(None, None, chosen.step))
        return np.asarray(inner(tuple(needed))[tuple(picks)]).reshape(boxes.sizes(box))

    return window


def _reshaped(weight: Weight, inner: Windows) -> Windows:
    """Within each group of dimensions, a box lies in one run of the flattened values, and that run in a box."""
    old, new = weight._arguments[0].shape, weight.shape
    groups = list(_groups(old, new))

    def flattened(needed: Box) -> Array:
        return inner(needed).reshape([math.prod(boxes.sizes(needed[before])) for before, _ in groups])

    @functools.lru_cache(maxsize=1)
    def remembered(needed: Box) -> Array:
        """For boxes that need far more than themselves. What can be written to may be scratch."""
        values = flattened(needed)
        return values.copy() if values.flags.writeable else values

    def window(box: Box) -> Array:
        needed: Box = ()
        covering: Box = ()
        runs = []
        for before, after in groups:
            ends = (_position([span[end] for span in box[after]], new[after]) for end in (0, -1))
            made, start, stop = _covering(new[after], *ends)
            read, origin, _ = _covering(old[before], start, stop - 1)
            needed, covering = needed + read, covering + made
            runs.append(range(start - origin, stop - origin))
        is_tight = math.prod(boxes.sizes(needed)) <= 2 * math.prod(boxes.sizes(box))
        values = _part((flattened if is_tight else remembered)(needed), tuple(runs)).reshape(boxes.sizes(covering))
        return _part(values, boxes.within(box, covering))

    return window


def _groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """Pair the shortest rows of dimensions that hold equally many values."""
    cuts = [{math.prod(shape[:rank]): rank for rank in range(len(shape) + 1)} for shape in (old, new)]
    ends = [(cuts[0][volume], cuts[1][volume]) for volume in cuts[0] if volume in cuts[1]]
    for first, last in itertools.pairwise([(0, 0), *ends]):
        if first != last:
            yield slice(first[0], last[0]), slice(first[1], last[1])


def _position(index: Sequence[int], shape: Sequence[int]) -> int:
    return sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(index))


def _covering(shape: Sequence[int], first: int, last: int) -> tuple[Box, int, int]:
    """The smallest box that is one run of the flattened `shape` and holds `first` to `last`, with its two ends."""
    box, start = [], 0
    for axis in range(len(shape)):
        inner = math.prod(shape[axis + 1 :])
        low, high = (first - start) // inner, (last - start) // inner
        box.append(range(low, high + 1))
        if low != high:
            return (*box, *boxes.box_of(shape[axis + 1 :])), start + low * inner, start + (high + 1) * inner
        start += low * inner
    return tuple(box), start, start + 1


def _places(weight: Weight, parts: list[Weight]) -> list[Box]:
    """Where the parts lie in a weight that joins them, or pads or casts one."""
    if weight._step is not steps._concatenate:
        return [boxes.box_of(parts[0].shape)]
    whole, axis = boxes.box_of(weight.shape), weight._arguments[1]
    spans = itertools.pairwise([0, *itertools.accumulate(part.shape[axis] for part in parts)])
    return [(*whole[:axis], range(*span), *whole[axis + 1 :]) for span in spans]


def _assembled(weight: Weight, parts: list[tuple[Box, Windows]], scratch: _Scratch) -> Windows:
    def window(box: Box) -> Array:
        pieces = [(shared, place, inner) for place, inner in parts if all(shared := boxes.overlap(box, place))]
        is_covered = [shared for shared, _, _ in pieces] == [box]
        if is_covered and weight._step is not steps._astype:
            return pieces[0][2](boxes.within(box, pieces[0][1]))
        result = scratch.array(box, weight.dtype)
        if weight._step is steps._pad:
            result.fill(0)
        for shared, place, inner in pieces:
            codec.copy(inner(boxes.within(shared, place)), _part(result, boxes.within(shared, box)))
        return result

    return window


_VIEWS = {steps._transpose: _transposed, steps._index: _indexed, steps._reshape: _reshaped}
_COPIES = (steps._astype, steps._pad, steps._concatenate)
