"""Everything that the library raises or warns about on purpose."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

__all__ = [
    "CacheError",
    "ConversionError",
    "DeviceError",
    "Error",
    "FormatError",
    "OutOfMemoryError",
    "PrecisionWarning",
    "SpecError",
]


class Error(RuntimeError):
    """The base of every error that tt_tensor raises on purpose.

    It is raised itself for a missing extra. For a file that cannot be reached it is also an `OSError`, with its
    `errno`.
    """

    def __str__(self) -> str:
        return printable(super().__str__(), but="\n")


class SpecError(Error, ValueError):
    """A shape, tile, memory config or other argument describes no valid tensor."""


class ConversionError(Error, ValueError):
    """Values cannot be stored in, or read from, the form that was asked for."""


class FormatError(Error):
    """A file or text is cut short, damaged or of another format."""


class CacheError(Error):
    """A cache file is missing, damaged, or not what was asked for."""


class DeviceError(Error):
    """The emulated device cannot do what was asked."""


class OutOfMemoryError(DeviceError):
    """No free block of the device's memory is large enough."""


class PrecisionWarning(UserWarning):
    """A conversion went through, but lost more than one rounding does."""


def printable(text: str, but: str = "") -> str:
    """Spell out terminal escapes and whatever else does not print, since a key or a file's name can hold anything."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in but else ascii(c)[1:-1] for c in text)


_collected: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("collected", default=None)
_precision_warnings = ContextVar("precision_warnings", default=0)


@contextmanager
def collected_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Gather this thread's warnings instead of showing them. `warnings.catch_warnings` is not thread-safe."""
    gathered: list[tuple[str, type[Warning]]] = []
    token = _collected.set(gathered)
    try:
        yield gathered
    finally:
        _collected.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line of the stack that is outside this package."""
    message = printable(message, but="\n")
    if category is PrecisionWarning:
        _precision_warnings.set(_precision_warnings.get() + 1)
    if (gathered := _collected.get()) is not None:
        gathered.append((message, category))
        return
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "tt_tensor":
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def count_precision_warnings() -> int:
    """Return how many this thread has given. That tells whether a call gave one, at far less cost than collecting."""
    return _precision_warnings.get()


def warn_precision(message: str) -> None:
    warn(message, PrecisionWarning)
