"""Checks of the arguments that several ops take."""

import numbers
import operator
from typing import Any, TypeVar

from tt_tensor.errors import SpecError
from tt_tensor.spec.value import as_items, show

_Kind = TypeVar("_Kind")


def instance(value: object, kind: type[_Kind], name: str) -> _Kind:
    if not isinstance(value, kind):
        raise SpecError(f"{name} must be a tt_tensor.{kind.__name__}, got {show(value)}")
    return value


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise SpecError(f"{name} must be an integer, got {show(value)}") from None


def integers(values: Any, name: str, count: int | None = None) -> tuple[int, ...]:
    try:
        result = tuple(map(operator.index, as_items(values, "", name)))
    except (TypeError, SpecError):
        raise SpecError(f"{name} must be a sequence of integers, got {show(values)}") from None
    if count is not None and len(result) != count:
        raise SpecError(f"{name} is {list(result)}; give {count} entries, one for each dimension")
    return result


def number(value: Any, name: str) -> float:
    """Return a Python or NumPy scalar as a float, which holds every value of every dtype."""
    plain = value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
    if not isinstance(plain, numbers.Real):
        raise SpecError(f"{name} must be a real number, got {show(value)}")
    try:
        return float(plain)
    except OverflowError:
        raise SpecError(f"{name} is {show(value)}, which no dtype holds; give a smaller number") from None


def dimension(value: Any, rank: int, name: str = "dim") -> int:
    """Return one of `rank` dimensions, counted from the front."""
    dim = integer(value, name)
    if not -rank <= dim < rank:
        way_out = f"use {-rank} to {rank - 1}" if rank else "unsqueeze the tensor first"
        raise SpecError(f"{name} {dim} is out of range for rank {rank}; {way_out}")
    return dim % rank
