"""What a lazy tensor will hold: a graph of torch ops over weights, which never changes and can be run at any time.

A node of the graph is the `Contents` of a whole storage, as bytes.
A tensor is a `View` of one, so torch's view ops add no node.
"""

from __future__ import annotations

import abc
import collections
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from tt_tensor.codec.boxes import box_of
from tt_tensor.weights.formats.stored import Array, StoredTensor
from tt_tensor.weights.nodes import Reader
from tt_tensor.weights.weight import Weight


class Geometry(NamedTuple):
    """How a tensor lies in its storage."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> Geometry:
        return Geometry(tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype, device=storage.device).set_(
            storage, self.offset, self.shape, self.strides
        )

    def span(self) -> range:
        """The bytes from its first value to its last."""
        if 0 in self.shape:
            return range(0)
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return range(self.offset * self.dtype.itemsize, (self.offset + reach + 1) * self.dtype.itemsize)


class Source:
    """A tensor of a checkpoint, which is hashed once however many files are made from it."""

    def __init__(self, stored: StoredTensor) -> None:
        self.key = stored.key
        self.fingerprint = functools.cache(stored.fingerprint)


class Contents(abc.ABC):
    """`inputs` are the views that it is made from, and `writes` counts the in-place ops that led to it in a row."""

    inputs: Sequence[View] = ()
    writes = 0

    @abc.abstractmethod
    def run(self, inputs: Sequence[torch.Tensor], spans: Sequence[range]) -> torch.UntypedStorage:
        """Return a storage in which at least the bytes of `spans` are right. Nobody may write to it."""


class View:
    def __init__(self, node: Contents, geometry: Geometry) -> None:
        self.node = node
        self.geometry = geometry


class Leaf(Contents):
    """A weight, in row-major order. A plain one is the checkpoint's own mapped pages."""

    def __init__(self, weight: Weight) -> None:
        self._weight = weight

    def run(self, inputs: Sequence[torch.Tensor], spans: Sequence[range]) -> torch.UntypedStorage:
        part = self._decode_part([span for span in spans if span])
        return _storage_of(np.require(self._weight.read() if part is None else part, requirements=["C", "A"]))

    def _decode_part(self, spans: Sequence[range]) -> Array | None:
        """Decode only the rows in use, if they are few. Or each expert of a stack would cost as much as all."""
        weight = self._weight
        if not (spans and weight.ndim > 1 and weight.node.has_decoding()):
            return None
        row = weight.nbytes // weight.shape[0]
        rows = range(min(span.start for span in spans) // row, -(-max(span.stop for span in spans) // row))
        if 2 * len(rows) > weight.shape[0]:
            return None
        values = np.zeros(weight.shape, weight.dtype)  # Pages that are never touched take no memory.
        values[rows.start : rows.stop] = weight.node.window((rows, *box_of(weight.shape[1:])), Reader(narrow=False))
        return values


class Call(Contents):
    """The result of an op. `arguments` holds its positional and keyword arguments, with views for lazy tensors."""

    def __init__(self, op: Callable[..., Any], arguments: Any, geometry: Geometry) -> None:
        self._op = op
        self._geometry = geometry
        self._flat, self._structure = pytree.tree_flatten(arguments)
        self.inputs = [item for item in self._flat if isinstance(item, View)]

    def run(self, inputs: Sequence[torch.Tensor], spans: Sequence[range]) -> torch.UntypedStorage:
        result = self._apply(inputs)
        if Geometry.of(result) != self._geometry:  # A meta kernel may choose other strides than the real one.
            dtype, shape, strides, _ = self._geometry
            result = torch.empty_strided(shape, strides, dtype=dtype, device="cpu").copy_(result)
        return result.untyped_storage()

    def _apply(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        values = iter(inputs)
        flat = [next(values) if isinstance(item, View) else item for item in self._flat]
        args, kwargs = pytree.tree_unflatten(flat, self._structure)
        result: torch.Tensor = self._op(*args, **kwargs)
        return result


class Write(Call):
    """A storage after an op wrote to its first argument, which is a view of it."""

    def __init__(self, op: Callable[..., Any], arguments: Any, nbytes: int) -> None:
        target = arguments[0][0]
        super().__init__(op, arguments, target.geometry)
        self.inputs = [whole(target.node, nbytes), *self.inputs[1:]]
        self.writes = target.node.writes + 1

    def run(self, inputs: Sequence[torch.Tensor], spans: Sequence[range]) -> torch.UntypedStorage:
        storage = inputs[0].clone().untyped_storage()
        self._apply([self._geometry.over(storage), *inputs[1:]])
        return storage


def whole(node: Contents, nbytes: int) -> View:
    return View(node, Geometry(torch.uint8, (nbytes,), (1,), 0))


def evaluate(view: View) -> torch.Tensor:
    """Return the values, which nobody may write to. Each node runs once, and is dropped after its last use."""
    order = list(_inputs_first(view.node))
    spans: dict[Contents, list[range]] = collections.defaultdict(list)
    for used in (view, *(used for node in order for used in node.inputs)):
        spans[used.node].append(used.geometry.span())
    uses = {node: len(spans[node]) for node in order}
    held: dict[Contents, torch.UntypedStorage] = {}

    def take(used: View) -> torch.Tensor:
        uses[used.node] -= 1
        return used.geometry.over(held[used.node] if uses[used.node] else held.pop(used.node))

    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for node in order:
            held[node] = node.run([take(used) for used in node.inputs], spans[node])
        return take(view)


def _inputs_first(last: Contents) -> Iterator[Contents]:
    seen = {last}
    path = [(last, iter(last.inputs))]
    while path:
        inputs = path[-1][1]
        unseen = next((used.node for used in inputs if used.node not in seen), None)
        if unseen is None:
            yield path.pop()[0]
        else:
            seen.add(unseen)
            path.append((unseen, iter(unseen.inputs)))


def _storage_of(array: Array) -> torch.UntypedStorage:
    """torch has no read-only tensors, and warns of a read-only array. Nothing here writes to one."""
    if not array.size:
        return torch.empty(0, device="cpu").untyped_storage()
    interface = {"version": 3, "shape": (array.nbytes,), "typestr": "|u1", "data": (array.ctypes.data, False)}
    holder = types.SimpleNamespace(__array_interface__=interface, array=array)
    return torch.from_numpy(np.asarray(holder)).untyped_storage()
