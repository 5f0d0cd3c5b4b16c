"""Lazy weights: a recipe says how each is made, and nothing is read until its file is written."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from tt_tensor import codec
from tt_tensor.arguments import named, show
from tt_tensor.errors import Error, SpecError
from tt_tensor.weights.formats.stored import Array, Stored

Step = Callable[..., Array]
Box = tuple[slice, ...]  # a slice with no step for each dimension

_TAGS: dict[Step, str] = {}


class Weight:
    """A tensor of a checkpoint, or a rearrangement of some, whose `shape` and `dtype` are known without its values.

    The methods follow NumPy's, and return another `Weight`.
    """

    _decodes = False  # whether its step turns codes and scales into values
    _exact_in_bfloat16 = False  # whether it decodes to values that bfloat16 holds

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, step: Callable[..., Array], *arguments: Any) -> None:
        self.shape: tuple[int, ...] = tuple(map(int, shape))
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self._step, self._arguments = step, arguments

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def T(self) -> Weight:
        return self.transpose()

    def transpose(self, *axes: int | Sequence[int]) -> Weight:
        return self._viewed(_transpose, _integers(axes) or None)

    def reshape(self, *shape: int | Sequence[int]) -> Weight:
        return self._viewed(_reshape, _integers(shape))

    def __getitem__(self, index: Any) -> Weight:
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in parts):
            raise SpecError(f"{self!r}: cannot index with {show(index)}; use integers and slices, or `apply`")
        return self._viewed(_index, parts)

    def pad_to(self, *shape: int | Sequence[int]) -> Weight:
        """Grow to `shape`, with zeros after the values."""
        sizes = _integers(shape)
        if len(sizes) != self.ndim or any(new < old for new, old in zip(sizes, self.shape, strict=True)):
            raise SpecError(f"{self!r}: cannot pad to {list(sizes)}; give each dimension its size, or a larger one")
        return self if sizes == self.shape else Weight(sizes, self.dtype, _pad, self, sizes)

    def astype(self, dtype: DTypeLike) -> Weight:
        return Weight(self.shape, _as_dtype(dtype), _astype, self, _as_dtype(dtype))

    def read(self) -> Array:
        """Return the values. They may be a read-only view of the checkpoint's file."""
        return self._step(*self._arguments)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise SpecError(f"{self!r} is lazy; give NumPy its `read()`, or in a recipe pass the function to `apply`")

    def __repr__(self) -> str:
        return f"Weight({self._name}, shape={list(self.shape)}, dtype={self.dtype.name})"

    @staticmethod
    def _of(stored: Stored) -> Weight:
        return Weight(stored.shape, stored.dtype, Stored.read, stored)

    @property
    def _name(self) -> str:
        return " + ".join(self._sources()) or "no source"

    def _sources(self) -> dict[str, Stored]:
        """The checkpoint's tensors that this is made from."""
        return {w._arguments[0].key: w._arguments[0] for w in self._walk() if w._step is Stored.read}

    def _flaw(self) -> str:
        """Why one of its sources cannot be read, or nothing."""
        return next((f"{show(key)}: {stored.flaw}" for key, stored in self._sources().items() if stored.flaw), "")

    def _has_decoding(self) -> bool:
        return any(weight._decodes for weight in self._walk())

    def _runs_user_code(self) -> bool:
        return any(weight._step is _apply for weight in self._walk())

    def _steps(self, typed: bool = False) -> str:
        """A text that is equal for two weights only if they do the same to the same keys, user code aside.

        Trailers hold its hash, so it must never change. `typed` gives what the first release wrote under NumPy 2.
        """
        if self._step is Stored.read:
            return ascii(self._arguments[0].key)
        shown = (_spelled(argument, typed) for argument in self._arguments if not callable(argument))
        return f"{_tag(self._step)}({', '.join(shown)})"

    def _peak_bytes(self) -> int:
        """About the most memory that `read` takes."""
        inputs = [argument._peak_bytes() for argument in self._arguments if isinstance(argument, Weight)]
        if self._step in _VIEWS:
            return inputs[0]
        return self.nbytes + (max(inputs) if self._step is _concatenate else sum(inputs))

    def _mapped(self) -> Weight:
        """The same weight, keeping its source mapped between reads. One that copies its sources keeps none."""
        if self._step is Stored.read:
            stored = self._arguments[0]
            return Weight._of(stored._replace(values=stored.read()))
        if self._step in _VIEWS:
            return Weight(self.shape, self.dtype, self._step, self._arguments[0]._mapped(), *self._arguments[1:])
        return self

    def _window(self, box: Box, out: Array | None = None) -> Array:
        """The values in `box`. A weight that decodes makes only those, and `out` may then be of bfloat16."""
        values = self.read()[box] if box else self.read()
        if out is None:
            return values
        codec.copy(values, out)
        return out

    def _walk(self) -> Iterator[Weight]:
        yield self
        for argument in self._arguments:
            if isinstance(argument, Weight):
                yield from argument._walk()

    def _blank(self) -> Array:
        """An array of this shape that takes no memory."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def _viewed(self, step: Callable[[Any, Any], Array], argument: object) -> Weight:
        try:
            shape = step(Weight(self.shape, self.dtype, self._blank), argument).shape
        except (ValueError, IndexError, TypeError) as error:
            raise SpecError(f"{self!r}: cannot {_tag(step)} with {show(argument)}: {error}") from None
        return Weight(shape, self.dtype, step, self, argument)


@named
def concatenate(weights: Iterable[Weight], axis: int = 0) -> Weight:
    """Join weights of one dtype along `axis`."""
    parts = _as_weights(weights)
    if not parts or not isinstance(axis, int) or not -parts[0].ndim <= axis < parts[0].ndim:
        raise SpecError(f"got {len(parts)} weights and axis={axis!r}; pass some, and an axis that they have")
    first, axis = parts[0], axis % parts[0].ndim
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if (part.dtype, part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (
            first.dtype,
            first.ndim,
            before,
            after,
        ):
            raise SpecError(f"{first!r} and {part!r} may differ only in the size of axis {axis}")
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return first if len(parts) == 1 else Weight(shape, first.dtype, _concatenate, shape, axis, *parts)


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
    return Weight(sizes, kind, _apply, function, sizes, kind, *inputs)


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


def tagged(tag: str) -> Callable[[Step], Step]:
    """Give a step the name by which trailers know it, for good."""

    def register(step: Step) -> Step:
        _TAGS[step] = tag
        return step

    return register


def _tag(step: Step) -> str:
    return _TAGS.get(step) or step.__name__.strip("_")  # a step that a caller gave to `Weight` has no tag


def _spelled(value: object, typed: bool) -> str:
    """An argument of a step, written the same under any NumPy."""
    if isinstance(value, Weight):
        return value._steps(typed)
    if isinstance(value, tuple):
        return f"({', '.join(_spelled(item, typed) for item in value)}{',' * (len(value) == 1)})"
    if isinstance(value, slice):
        return "slice" + _spelled((value.start, value.stop, value.step), typed)
    if isinstance(value, np.integer):
        return f"np.{value.dtype.name}({value})" if typed else str(value)
    return repr(value)


@tagged("transpose")
def _transpose(weight: Weight, axes: tuple[int, ...] | None) -> Array:
    return weight.read().transpose(axes)


@tagged("reshape")
def _reshape(weight: Weight, shape: tuple[int, ...]) -> Array:
    return weight.read().reshape(shape)


@tagged("index")
def _index(weight: Weight, index: tuple[Any, ...]) -> Array:
    return np.asarray(weight.read()[index])


_VIEWS = (_transpose, _reshape, _index)


@tagged("astype")
def _astype(weight: Weight, dtype: np.dtype[Any]) -> Array:
    result = codec.empty(weight.shape, dtype)
    codec.copy(weight.read(), result)
    return result


@tagged("pad")
def _pad(weight: Weight, shape: tuple[int, ...]) -> Array:
    result = np.zeros(shape, weight.dtype)
    codec.copy(weight.read(), result[tuple(map(slice, weight.shape))])
    return result


@tagged("concatenate")
def _concatenate(shape: tuple[int, ...], axis: int, *parts: Weight) -> Array:
    result = codec.empty(shape, parts[0].dtype)
    ends = np.cumsum([part.shape[axis] for part in parts[:-1]])
    for part, window in zip(parts, np.split(result, ends, axis), strict=True):
        codec.copy(part.read(), window)  # one part is in memory at a time
    return result


@tagged("apply")
def _apply(function: Callable[..., Array], shape: tuple[int, ...], dtype: np.dtype[Any], *inputs: Weight) -> Array:
    name = getattr(function, "__name__", "the function")
    arrays = [weight.read() for weight in inputs]
    try:
        result = np.asarray(function(*arrays))
    except (Exception, SystemExit) as error:
        raise Error(f"apply: {name} raised {type(error).__name__}: {error}") from error
    if (result.shape, result.dtype) != (shape, dtype):
        raise SpecError(
            f"apply: {name} returned {result.dtype} of shape {list(result.shape)}, where the plan has {dtype} of shape "
            f"{list(shape)}; pass its shape= and dtype= to apply"
        )
    return result
