"""What a lazy tensor will hold: a graph of torch ops over weights, which never changes and can be run at any time.

A node of the graph is the `Contents` of a whole storage. A tensor is a `View` of one, so torch's view ops add no node.
A view needs only a box of its node, and most nodes can make a box from boxes of their inputs. So one expert of a stack
costs as much as one expert.
"""

from __future__ import annotations

import abc
import bisect
import collections
import itertools
import threading
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.serialization.mapping import require_unchanged
from tt_tensor.weights.formats.stored import Array, StoredTensor
from tt_tensor.weights.lazy.geometry import Geometry, locate
from tt_tensor.weights.lazy.sources import Source
from tt_tensor.weights.lazy.trace import Trace, joined
from tt_tensor.weights.nodes import Reader
from tt_tensor.weights.weight import Weight

_MOST_SPARES = 4
_SPARSEST = 8  # how many times its values a view may span, and still be given its own strides


class Contents(abc.ABC):
    """`geometry` is that of its own values, which fill the storage."""

    makes_boxes = True  # if not, it is only asked for all of its values
    writes = 0  # the in-place ops that led to it in a row

    def __init__(self, geometry: Geometry, own_trace: Trace) -> None:
        self.geometry = geometry
        self.own_trace = own_trace  # of what it adds to its inputs
        self.trace = joined([own_trace, *map(trace_of_view, self.inputs(geometry.box))])

    def inputs(self, box: Box) -> Sequence[View]:
        """What the values of `box` are made from."""
        return ()

    @abc.abstractmethod
    def run(self, box: Box, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return the values of `box`. Nobody may write to them, or to the inputs."""


class View:
    def __init__(self, node: Contents, geometry: Geometry) -> None:
        self.node = node
        self.geometry = geometry

    def part(self, box: Box) -> View:
        return View(self.node, self.geometry.part(box))


def whole(node: Contents) -> View:
    return View(node, node.geometry)


class Leaf(Contents):
    """A weight, in row-major order. A plain one is the checkpoint's own mapped pages."""

    def __init__(self, weight: Weight, geometry: Geometry) -> None:
        self._node = weight.node
        self._sources = {key: Source(stored) for key, stored in weight.node.sources().items()}
        super().__init__(geometry, Trace(frozenset(self._sources.values())))

    def run(self, box: Box, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        if box == self.geometry.box:
            values = self._node.read(self._load)
        else:
            values = self._node.window(box, Reader(narrow=False, load=self._load))
        return self.geometry.packed(box).over(_storage_of(np.require(values, requirements=["C", "A"])))

    def _load(self, stored: StoredTensor) -> Array:
        return self._sources[stored.key].read()


class Constant(Contents):
    """A copy of an ordinary tensor, whose owner may change the original."""

    def __init__(self, tensor: torch.Tensor, trace: Trace) -> None:
        self._values = tensor.detach().clone()
        super().__init__(Geometry.of(self._values), trace)

    def run(self, box: Box, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        return self.geometry.part(box).over(self._values.untyped_storage())


class Join(Contents):
    """The result of `cat`, or of `stack` if the parts lack the dimension."""

    def __init__(self, parts: Sequence[View], dim: int, geometry: Geometry, *, stacks: bool) -> None:
        self._dim = dim % len(geometry.shape)
        filled = [part for part in parts if part.geometry.nbytes]
        self._parts = [_unsqueezed(part, self._dim) for part in filled] if stacks else filled
        self._ends = list(itertools.accumulate((part.geometry.shape[self._dim] for part in self._parts), initial=0))
        super().__init__(geometry, Trace())

    def inputs(self, box: Box) -> Sequence[View]:
        span = box[self._dim]
        first, last = bisect.bisect_right(self._ends, span.start) - 1, bisect.bisect_left(self._ends, span.stop)
        views = []
        for index in range(first, min(last, len(self._parts))):
            part = self._parts[index]
            views.append(part.part(boxes.overlap(boxes.shifted(box, self._dim, -self._ends[index]), part.geometry.box)))
        return views

    def run(self, box: Box, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        if len(inputs) == 1:
            return inputs[0].to(self.geometry.dtype)
        result = self.geometry.packed(box).allocate()
        places = result.split_with_sizes([values.shape[self._dim] for values in inputs], self._dim)
        for place, values in zip(places, inputs, strict=True):
            place.copy_(values)
        return result


class Pad(Contents):
    """`widths` are as torch takes them: before and after each dimension, from the last."""

    def __init__(self, source: View, widths: Sequence[int], value: float, geometry: Geometry) -> None:
        self._source = source
        self._value = value
        self._place = source.geometry.box
        for dim, before in zip(reversed(range(len(geometry.shape))), widths[::2], strict=False):
            self._place = boxes.shifted(self._place, dim, before)
        super().__init__(geometry, Trace(untraced=value != 0))

    def inputs(self, box: Box) -> Sequence[View]:
        inside = boxes.overlap(box, self._place)
        return [self._source.part(boxes.within(inside, self._place))] if all(inside) else []

    def run(self, box: Box, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        result = self.geometry.packed(box).allocate().fill_(self._value)
        if inputs:
            result[boxes.slices(boxes.within(boxes.overlap(box, self._place), box))] = inputs[0]
        return result


class Call(Contents):
    """The result of any op. `arguments` holds its positional and keyword arguments, with views for tensors."""

    makes_boxes = False

    def __init__(self, op: Callable[..., Any], arguments: Any, geometry: Geometry, own_trace: Trace) -> None:
        self._op = op
        self._flat, self._structure = pytree.tree_flatten(arguments)
        self._operands = [item for item in self._flat if isinstance(item, View)]
        super().__init__(geometry, own_trace)

    def inputs(self, box: Box) -> Sequence[View]:
        return self._operands

    def run(self, box: Box, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        operands = zip(inputs, self._operands, strict=True)
        return self._apply([with_gaps(values, view.geometry) for values, view in operands])

    def _apply(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        values = iter(inputs)
        flat = [next(values) if isinstance(item, View) else item for item in self._flat]
        args, kwargs = pytree.tree_unflatten(flat, self._structure)
        result: torch.Tensor = self._op(*args, **kwargs)
        return result


class Elementwise(Call):
    """An op whose every value is decided by the operands' values at that place."""

    makes_boxes = True

    def inputs(self, box: Box) -> Sequence[View]:
        return [view.part(_before_broadcast(box, view.geometry.shape)) for view in self._operands]

    def run(self, box: Box, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        return self._apply(inputs)


class Write(Call):
    """A storage after an op wrote to its first argument, which is a view of it."""

    def __init__(self, op: Callable[..., Any], arguments: Any, own_trace: Trace) -> None:
        self._target: View = arguments[0][0]
        self.writes = self._target.node.writes + 1
        super().__init__(op, arguments, self._target.node.geometry, own_trace)

    def inputs(self, box: Box) -> Sequence[View]:
        return [whole(self._target.node), *self._operands[1:]]

    def run(self, box: Box, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        result = self.geometry.allocate().copy_(inputs[0])
        self._apply([self._target.geometry.over(result.untyped_storage()), *inputs[1:]])
        return result


class _Part(NamedTuple):
    node: Contents
    box: Box


class _Use(NamedTuple):
    """A view, as it lies in the values of a part. An empty view needs none."""

    part: _Part | None
    geometry: Geometry

    @staticmethod
    def of(view: View) -> _Use:
        node = view.node
        if not view.geometry.nbytes:
            return _Use(None, view.geometry)
        box, geometry = locate(view.geometry, node.geometry) if node.makes_boxes else (node.geometry.box, view.geometry)
        return _Use(_Part(node, box), geometry)


def trace_of_view(view: View) -> Trace:
    """What these very values are made from. One expert of a stack does not name the others."""
    traces = []
    seen = set()
    waiting = [view]
    while waiting:
        part = _Use.of(waiting.pop()).part
        if part is None or part in seen:
            continue
        seen.add(part)
        if part.box == part.node.geometry.box:
            traces.append(part.node.trace)
        else:
            traces.append(part.node.own_trace)
            waiting += part.node.inputs(part.box)
    return joined(traces)


def evaluate(view: View) -> torch.Tensor:
    """Return the values, which nobody may write to. They may be a file's pages, so use them within `guarded`.

    Each part is made once, and dropped after its last use.
    """
    last = _Use.of(view)
    held: dict[_Part, torch.UntypedStorage] = {}
    plan = _plan(last, held)
    uses: dict[_Part | None, list[_Use]] = collections.defaultdict(list)
    for use in itertools.chain([last], *plan.values()):
        uses[use.part].append(use)

    def take(use: _Use) -> torch.Tensor:
        if use.part is None:
            return use.geometry.allocate()
        uses[use.part].pop()
        return use.geometry.over(held[use.part] if uses[use.part] else held.pop(use.part))

    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for part, inputs in plan.items():
            if part not in held:
                held[part] = _packed(part, part.node.run(part.box, [take(use) for use in inputs]))
            if not part.node.makes_boxes:
                _spares.note(part.node, held[part], sum(use.geometry.nbytes for use in uses[part]))
        return take(last)


def _plan(last: _Use, held: dict[_Part, torch.UntypedStorage]) -> dict[_Part, list[_Use]]:
    """Return each part with its inputs, after those inputs. A part that is at hand goes into `held`."""
    found: dict[_Part, list[_Use]] = {}
    plan: dict[_Part, list[_Use]] = {}
    waiting = [last.part]
    while waiting:
        part = waiting.pop()
        if part is None or part in plan:
            continue
        if part in found:
            plan[part] = found[part]
        elif (spare := _spares.get(part.node)) is not None:
            held[part], plan[part] = spare, []
        else:
            found[part] = [_Use.of(view) for view in part.node.inputs(part.box)]
            waiting += [part, *(use.part for use in reversed(found[part]))]
    return plan


def _packed(part: _Part, values: torch.Tensor) -> torch.UntypedStorage:
    geometry = part.node.geometry.packed(part.box)
    if values.storage_offset() or not geometry.has_strides(values.stride()):
        values = geometry.allocate().copy_(values)
    return values.untyped_storage()


class _Spares:
    """The last few results that had to be made whole for the sake of a part, until as much of each has been used."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: weakref.WeakKeyDictionary[Contents, tuple[torch.UntypedStorage, int]] = weakref.WeakKeyDictionary()

    def get(self, node: Contents) -> torch.UntypedStorage | None:
        storage, _ = self._kept.get(node, (None, 0))
        return storage

    def note(self, node: Contents, storage: torch.UntypedStorage, used: int) -> None:
        is_small_part = 2 * used <= node.geometry.nbytes
        if is_small_part:
            require_unchanged()  # what is kept is trusted from now on
        with self._lock:
            _, left = self._kept.pop(node, (None, node.geometry.nbytes))
            if is_small_part and used < left:
                self._kept[node] = storage, left - used
            for oldest in list(self._kept)[:-_MOST_SPARES]:
                del self._kept[oldest]


_spares = _Spares()


def with_gaps(values: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """Give a view's values its own strides again, since the last bit of a sum or a sigmoid can depend on them."""
    span = sum((size - 1) * stride for size, stride in zip(geometry.shape, geometry.strides, strict=True))
    if geometry.has_strides(values.stride()) or 0 in geometry.strides or span > _SPARSEST * values.numel():
        return values
    return geometry.allocate().copy_(values)


def _unsqueezed(view: View, dim: int) -> View:
    dtype, shape, strides, offset = view.geometry
    geometry = Geometry(dtype, (*shape[:dim], 1, *shape[dim:]), (*strides[:dim], 1, *strides[dim:]), offset)
    return View(view.node, geometry)


def _before_broadcast(box: Box, shape: tuple[int, ...]) -> Box:
    spans = box[len(box) - len(shape) :]
    return tuple(range(1) if size == 1 else span for span, size in zip(spans, shape, strict=True))


def _storage_of(array: Array) -> torch.UntypedStorage:
    """torch has no read-only tensors, and warns of a read-only array. Nothing here writes to one."""
    interface = {"version": 3, "shape": (array.nbytes,), "typestr": "|u1", "data": (array.ctypes.data, False)}
    holder = types.SimpleNamespace(__array_interface__=interface, array=array)
    return torch.from_numpy(np.asarray(holder)).untyped_storage()
