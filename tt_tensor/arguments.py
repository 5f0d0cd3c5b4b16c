"""The one way to check an argument, and to name the call or the subject that an error is about."""

import contextlib
import enum
import functools
import inspect
import numbers
import operator
import reprlib
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from tt_tensor.errors import DeviceError, Error, SpecError, printable

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

UINT32_LIMIT = 2**32
_LONGEST_QUOTE = 120
_LONGEST_NAME = 256  # difflib's time is quadratic in a name's length
_MOST_CHOICES_LISTED = 12

_QUOTER = reprlib.Repr()
_QUOTER.maxlevel = 3
_QUOTER.maxlist = _QUOTER.maxtuple = 12
_QUOTER.maxstring = _QUOTER.maxother = _LONGEST_QUOTE

_call = ContextVar("call", default="")


def named_as(
    name: str, *, nested: bool = False, defaults: ContextVar[dict[str, Any] | None] | None = None
) -> Callable[[F], F]:
    """Start a function's errors with `name`. Only the outermost call is named, as that is the user's.

    `defaults` holds the keywords that stand in for any that the caller leaves out. They are added here because a
    second wrapper would slow the conversion of a small tensor.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if defaults is not None and (keywords := defaults.get()):
                kwargs = keywords | kwargs
            outer = _call.get()
            if outer and not nested:
                return function(*args, **kwargs)
            token = _call.set(outer or name)
            try:
                return function(*args, **kwargs)
            except Error as error:
                error.args = (f"{name}: {error}",)
                raise
            finally:
                _call.reset(token)

        return cast(F, call)

    return decorate


def named(function: F) -> F:
    """Start the errors of a public function or method with its name, and those of a constructor with its class."""
    owner, _, name = function.__qualname__.rpartition(".")
    if name.startswith("__"):  # a value that cannot be built is named inside other calls too
        return named_as(owner, nested=True)(function)
    return named_as(function.__qualname__)(function)


def renamed(function: F, name: str, doc: str) -> F:
    """Return a function's undecorated body under a second name, which Python's own errors use too."""
    body = inspect.unwrap(function)
    twin = types.FunctionType(body.__code__, body.__globals__, name, body.__defaults__)
    twin.__kwdefaults__ = body.__kwdefaults__
    twin.__annotations__ = body.__annotations__
    twin.__qualname__ = name
    twin.__doc__ = doc
    return cast(F, twin)


def showing(function: F, keywords: Iterable[str]) -> F:
    """Make the signature of a wrapper show optional `keywords` that it takes, in place of any `**options`."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.name != "options"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in keywords
        if name not in signature.parameters
    ]
    function.__signature__ = signature.replace(parameters=sorted(own + added, key=lambda each: each.kind))  # type: ignore[attr-defined]
    return function


def in_call(message: str) -> str:
    """Start a message that is no `Error`'s, such as a warning's, with the name of the call."""
    return f"{name}: {message}" if (name := _call.get()) else message


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    """Start the errors of a block with what it works on, such as a file or a weight."""
    try:
        yield
    except Error as error:
        error.args = (f"{printable(subject)}: {error}",)
        raise
    except MemoryError as error:
        raise Error(f"{subject}: out of memory ({error})") from None


def show(value: object) -> str:
    """Return a short text for any value, to quote in an error."""
    if type(value).__module__.startswith("tt_tensor.spec"):
        return repr(value)
    if type(value).__module__.startswith("ttnn."):  # its values print just as ours do
        return _show_ttnns(value)
    try:
        text = _QUOTER.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge number"
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."


def _show_ttnns(value: object) -> str:
    kind = type(value).__name__
    if kind == "Tensor":
        return "ttnn's Tensor (from_ttnn makes one of ours from it)"
    return f"ttnn's {value if isinstance(value, enum.Enum) else kind} (use tt_tensor's own, which has the same name)"


def suggest(name: object, choices: Iterable[str]) -> str:
    """Point to the choice that is nearest to `name`, as the end of a sentence."""
    import difflib

    known = {choice.lower()[:_LONGEST_NAME]: choice for choice in choices}
    wanted = name.lower()[:_LONGEST_NAME] if isinstance(name, str) else ""
    few = len(known) <= _MOST_CHOICES_LISTED
    nearest = difflib.get_close_matches(wanted, known, n=1, cutoff=0.5 if few else 0.3)
    advice = f"; did you mean {show(known[nearest[0]])}?" if nearest else ""
    if few and known:
        advice += f" (choose from {', '.join(known.values())})"
    return advice


def expect(value: object, kind: type[T], name: str) -> T:
    if isinstance(value, kind):
        return value
    hint = f", such as {next(iter(kind))}" if issubclass(kind, enum.Enum) else ""
    raise SpecError(f"{name} must be of type {kind.__name__}{hint}, got {show(value)}")


def call_form(form: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], usage: str) -> T:
    """Call the form of an overloaded function that the arguments seem to mean."""
    try:
        return form(*args, **kwargs)
    except TypeError:
        given = [*map(show, args), *(f"{name}={show(value)}" for name, value in kwargs.items())]
        raise SpecError(f"no form of it takes the arguments ({', '.join(given)}); pass {usage}") from None


def as_flag(value: object, name: str) -> bool:
    if isinstance(value, int | np.bool_) and value in (0, 1):
        return bool(value)
    raise SpecError(f"{name} must be True or False, got {show(value)}")


def as_index(value: Any, name: str) -> int:
    """Return `value` as an int of any size and sign."""
    try:
        return operator.index(value)
    except TypeError:
        raise SpecError(f"{name} must be an integer, got {show(value)}") from None


def as_int(value: Any, name: str, low: int = 0, limit: int = UINT32_LIMIT) -> int:
    """Return `value` as an int in `range(low, limit)`."""
    number = as_index(value, name)
    if not low <= number < limit:
        raise SpecError(f"{name} must be from {low} to {limit - 1}, got {show(number)}")
    return number


def as_device_number(value: object, name: str, low: int = 0, high: int = 2**62) -> int:
    """Return an address, a size or a count from `low` to `high`. A device refuses others with a `DeviceError`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}, below 2**62" if high == 2**62 else f"from {low} to {high}"
        raise DeviceError(f"{name} is {show(value)}; pass a whole number {limits}")
    return int(value)


def as_dimension(value: Any, rank: int, name: str = "dim") -> int:
    """Return one of `rank` dimensions, counted from the front."""
    dim = as_index(value, name)
    if not -rank <= dim < rank:
        way_out = f"use {-rank} to {rank - 1}" if rank else "unsqueeze the tensor first"
        raise SpecError(f"{name} {show(dim)} is out of range for rank {rank}; {way_out}")
    return dim % rank


def as_dimensions(values: Any, rank: int, name: str = "dim") -> list[int]:
    """Return one dimension, or several that differ, as a list."""
    listed = as_indices(values, name) if isinstance(values, Iterable) else [values]
    dims = [as_dimension(value, rank, name) for value in listed]
    if len(set(dims)) < len(dims):
        raise SpecError(f"{name} {show(list(listed))} repeats a dimension; name each once")
    return dims


def as_number(value: Any, name: str) -> float:
    """Return a Python or NumPy scalar as a float, which holds every value of every dtype."""
    plain = value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
    if not isinstance(plain, numbers.Real):
        raise SpecError(f"{name} must be a real number, got {show(value)}")
    try:
        return float(plain)
    except OverflowError:
        raise SpecError(f"{name} is {show(value)}, which no dtype holds; give a smaller number") from None


def as_items(values: Any, name: str) -> tuple[Any, ...]:
    """Return the items of anything that has an order."""
    if isinstance(values, tuple | list):
        return tuple(values)
    if isinstance(values, Iterable) and not isinstance(values, str | bytes | Set | Mapping):
        with contextlib.suppress(TypeError):  # an array of rank 0
            return tuple(values)
    raise SpecError(f"{name} must be a list or tuple, got {show(values)}")


def as_indices(values: Any, name: str, rank: int | None = None) -> tuple[int, ...]:
    """Return ints of any size and sign: one for each dimension, if `rank` is given."""
    try:
        indices = tuple(map(operator.index, as_items(values, name)))
    except (TypeError, SpecError):
        raise SpecError(f"{name} must be a sequence of integers, got {show(values)}") from None
    if rank is not None and len(indices) != rank:
        raise SpecError(f"{name} is {show(list(indices))}; give {rank} entries, one for each dimension")
    return indices


def as_ints(values: Any, name: str, low: int = 0, limit: int = UINT32_LIMIT) -> tuple[int, ...]:
    entry = f"each entry of {name}"
    return tuple([as_int(value, entry, low, limit) for value in as_items(values, name)])


def as_pair(values: Any, name: str, low: int = 0, limit: int = UINT32_LIMIT) -> tuple[int, int]:
    pair = as_ints(values, name, low, limit)
    if len(pair) != 2:
        raise SpecError(f"{name} must have two entries, got {show(list(pair))}")
    return pair[0], pair[1]
