"""A `cached_property` that takes no lock, as from Python 3.12 on.

Earlier Pythons hold one lock for all instances while they compute a value. So threads wait for each other's work, and
a child that is forked meanwhile waits for ever.
"""

import functools
from typing import Any, TypeVar, overload

_T = TypeVar("_T")


class cached_property(functools.cached_property[_T]):
    """Two threads may both compute the value. Then both get the one that was ready first."""

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> "cached_property[_T]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> _T: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.func.__name__, self.func(instance))
