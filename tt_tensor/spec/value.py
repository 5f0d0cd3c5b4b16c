"""What all specs share: they never change, compare by content, and check their arguments."""

import enum
import functools
import operator
import reprlib
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from tt_tensor.errors import SpecError

T = TypeVar("T")

UINT32_LIMIT = 2**32


class Choice(enum.Enum):
    """An enum that prints as it is written in code."""

    __hash__ = object.__hash__  # Enum's own runs in Python, and specs are looked up for every tensor.

    def __repr__(self) -> str:
        return str(self)


class Value:
    """An immutable value. `_key` holds the arguments that build it again, and `_identity` what is compared."""

    _key: tuple[Any, ...]
    _identity: tuple[Any, ...]
    _hash: int

    def _freeze(self, **fields: object) -> None:
        key = tuple(fields.values())
        self.__dict__.update(fields, _key=key, _identity=key, _hash=hash(key))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise FrozenError(f"{type(self).__name__}: cannot change {name!r}, as specs are immutable; build a new one")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return self is other or self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._key

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._key))})"


class KeywordValue(Value):
    """A value whose constructor takes its fields as keywords."""

    def _fields(self) -> dict[str, Any]:
        return {name: field for name, field in vars(self).items() if not name.startswith("_")}

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._fields()), ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={field!r}' for name, field in self._fields().items())})"


class JsonValue(Value):
    """A value that ttnn can write as JSON."""

    def to_json(self) -> str:
        from tt_tensor.spec.json_form import to_text

        return to_text(self)

    @classmethod
    def from_json(cls: type[T], text: str) -> T:
        from tt_tensor.spec.json_form import from_text

        return cast(T, from_text(cls, text))


class FrozenError(SpecError, AttributeError):
    """An attribute of a spec was assigned to."""


def show(value: object) -> str:
    """Return a short text for any value, to quote in an error."""
    if isinstance(value, Value | enum.Enum):
        return repr(value)
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge number"


def expect(value: object, kind: type[T], call: str, name: str) -> T:
    if isinstance(value, kind):
        return value
    hint = f", such as {next(iter(kind))}" if issubclass(kind, enum.Enum) else ""
    raise SpecError(f"{call}: {name} must be of type {kind.__name__}{hint}, got {show(value)}")


def call_form(form: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], call: str, usage: str) -> T:
    """Call the form of an overloaded function that the arguments seem to mean."""
    try:
        return form(*args, **kwargs)
    except TypeError:
        given = [*map(show, args), *(f"{name}={show(value)}" for name, value in kwargs.items())]
        raise SpecError(f"{call}: no form of it takes the arguments ({', '.join(given)}); pass {usage}") from None


def as_flag(value: object, call: str, name: str) -> bool:
    if isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    raise SpecError(f"{call}: {name} must be True or False, got {show(value)}")


def as_int(value: Any, call: str, name: str, low: int = 0, limit: int = UINT32_LIMIT) -> int:
    """Return `value` as an int in `range(low, limit)`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise SpecError(f"{call}: {name} must be an integer, got {show(value)}") from None
    if not low <= number < limit:
        raise SpecError(f"{call}: {name} must be from {low} to {limit - 1}, got {show(number)}")
    return number


def as_items(values: Any, call: str, name: str) -> tuple[Any, ...]:
    """Return the items of anything that has an order."""
    if isinstance(values, tuple | list):
        return tuple(values)
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Set | Mapping):
        try:
            return tuple(values)
        except TypeError:  # an array of rank 0
            pass
    raise SpecError(f"{call}: {name} must be a list or tuple, got {show(values)}")


def as_ints(values: Any, call: str, name: str, low: int = 0, limit: int = UINT32_LIMIT) -> tuple[int, ...]:
    entry = f"each entry of {name}"
    return tuple([as_int(value, call, entry, low, limit) for value in as_items(values, call, name)])


def as_pair(values: Any, call: str, name: str, low: int = 0, limit: int = UINT32_LIMIT) -> tuple[int, int]:
    numbers = as_ints(values, call, name, low, limit)
    if len(numbers) != 2:
        raise SpecError(f"{call}: {name} must have two entries, got {show(list(numbers))}")
    return numbers[0], numbers[1]


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step
