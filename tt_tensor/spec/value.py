"""What all specs share: they never change, compare by content, and check their arguments."""

import enum
import functools
from typing import Any, NoReturn

from tt_tensor.errors import SpecError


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


class FrozenError(SpecError, AttributeError):
    """An attribute of a spec was assigned to."""


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step
