"""Lazy weights: a recipe says how each is made, and nothing is read until its file is written."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from tt_tensor.arguments import named, show
from tt_tensor.errors import SpecError
from tt_tensor.weights.formats.stored import Array, StoredTensor
from tt_tensor.weights.nodes import Apply, Cast, Concatenate, Index, Node, Pad, Read, Reshape, Transpose


class Weight:
    """A tensor of a checkpoint, or a rearrangement of some, whose `shape` and `dtype` are known without its values.

    The methods follow NumPy's, and return another `Weight`.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self.shape: tuple[int, ...] = node.shape
        self.dtype: np.dtype[Any] = node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.node.nbytes

    @property
    def T(self) -> Weight:
        return self.transpose()

    def transpose(self, *axes: int | Sequence[int]) -> Weight:
        order = _integers(axes) or None
        shape = self._shape_after("transpose", order, lambda array: array.transpose(order))
        return Weight(Transpose(shape, self.dtype, (self.node,), order))

    def reshape(self, *shape: int | Sequence[int]) -> Weight:
        wanted = _integers(shape)
        sizes = self._shape_after("reshape", wanted, lambda array: array.reshape(wanted))
        return Weight(Reshape(sizes, self.dtype, (self.node,)))

    def __getitem__(self, index: Any) -> Weight:
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts):
            raise SpecError(f"{self!r}: cannot index with {show(index)}; use integers and slices, or `apply`")
        shape = self._shape_after("index", parts, lambda array: array[parts])
        return Weight(Index(shape, self.dtype, (self.node,), tuple(map(_plain, parts))))

    def pad_to(self, *shape: int | Sequence[int]) -> Weight:
        """Grow to `shape`, with zeros after the values."""
        sizes = _integers(shape)
        if len(sizes) != self.ndim or any(new < old for new, old in zip(sizes, self.shape, strict=True)):
            raise SpecError(f"{self!r}: cannot pad to {list(sizes)}; give each dimension its size, or a larger one")
        return self if sizes == self.shape else Weight(Pad(sizes, self.dtype, (self.node,)))

    def astype(self, dtype: DTypeLike) -> Weight:
        return Weight(Cast(self.shape, _as_dtype(dtype), (self.node,)))

    def read(self) -> Array:
        """Return the values. They may be a read-only view of the checkpoint's file."""
        return self.node.read()

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise SpecError(f"{self!r} is lazy; give NumPy its `read()`, or in a recipe pass the function to `apply`")

    def __repr__(self) -> str:
        return f"Weight({self.node.name}, shape={list(self.shape)}, dtype={self.dtype.name})"

    def _shape_after(self, verb: str, argument: object, view: Callable[[Array], Array]) -> tuple[int, ...]:
        """Let NumPy judge the argument of a view, on an array that takes no memory."""
        try:
            return np.shape(view(np.broadcast_to(np.zeros((), self.dtype), self.shape)))
        except (ValueError, IndexError, TypeError) as error:
            raise SpecError(f"{self!r}: cannot {verb} with {show(argument)}: {error}") from None


def stored_weight(stored: StoredTensor) -> Weight:
    return Weight(Read(stored.shape, stored.dtype, (), stored))


@named
def concatenate(weights: Iterable[Weight], axis: int = 0) -> Weight:
    """Join weights of one dtype along `axis`."""
    parts = _as_weights(weights)
    if not parts or not isinstance(axis, int) or not -parts[0].ndim <= axis < parts[0].ndim:
        raise SpecError(f"got {len(parts)} weights and axis={axis!r}; pass some, and an axis that they have")
    first = parts[0]
    axis %= first.ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        fits = part.ndim == first.ndim and part.shape[:axis] == before and part.shape[axis + 1 :] == after
        if not fits or part.dtype != first.dtype:
            raise SpecError(f"{first!r} and {part!r} may differ only in the size of axis {axis}")
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    if len(parts) == 1:
        return first
    return Weight(Concatenate(shape, first.dtype, tuple(part.node for part in parts), axis))


@named
def apply(
    function: Callable[..., Array], *weights: Weight, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None
) -> Weight:
    """Return the weight that `function` computes from the arrays of `weights`, when its file is written.

    `shape` and `dtype` are those of the result, and by default those of the first weight.

    Nothing can tell whether `function` has changed, so it runs in every conversion, and its file is rewritten if the
    result differs. Dask can send any function to its workers. A `ProcessPoolExecutor` needs one from a module that they
    can import, which a recipe file is not.
    """
    inputs = _as_weights(weights)
    if not callable(function) or (not inputs and (shape is None or dtype is None)):
        raise SpecError(f"got {show(function)}; pass a function, then weights or else a shape and a dtype")
    sizes = inputs[0].shape if shape is None else _integers([shape])
    kind = inputs[0].dtype if dtype is None else _as_dtype(dtype)
    if min(sizes, default=0) < 0:
        raise SpecError(f"the shape {list(sizes)} has a negative size")
    return Weight(Apply(sizes, kind, tuple(weight.node for weight in inputs), function))


def _as_weights(values: Iterable[Weight]) -> list[Weight]:
    weights = list(values) if isinstance(values, Iterable) else [values]
    for weight in weights:
        if not isinstance(weight, Weight):
            raise SpecError(f"got {show(weight)}; pass weights, such as source[key]")
    return weights


def _as_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        return np.dtype(dtype)  # type: ignore[no-any-return]
    except (TypeError, ValueError, SyntaxError):
        raise SpecError(f"{show(dtype)} is no NumPy dtype; a tt_tensor dtype belongs in the Output") from None


def _integers(given: Sequence[Any]) -> tuple[int, ...]:
    values = given[0] if len(given) == 1 and isinstance(given[0], Iterable) else given
    if not all(isinstance(value, int | np.integer) for value in values):
        raise SpecError(f"expected whole numbers, got {show(values)}")
    return tuple(map(int, values))


def _plain(part: Any) -> Any:
    """A part of an index with Python's integers for NumPy's, whose `repr` depends on its release."""
    if isinstance(part, slice):
        return slice(*map(_plain, (part.start, part.stop, part.step)))
    return operator.index(part) if isinstance(part, np.integer) else part
