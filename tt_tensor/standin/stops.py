"""The names that ttnn has and the stand-in cannot honour. They may be stored, and stop the program when called."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from tt_tensor.errors import Error


class StandInError(Error):
    """A kernel was called, or something else that only the real ttnn can do."""


@dataclass(frozen=True)
class Stop:
    """One such call, and the line that made it."""

    name: str
    is_kernel: bool
    file: str
    line: int

    def __str__(self) -> str:
        what = "is a kernel, and the stand-in runs none" if self.is_kernel else "needs the real ttnn"
        return f"{self.name} {what}; it was called at {self.file}:{self.line}"


_handlers: list[Callable[[Stop], None]] = []


@contextlib.contextmanager
def handling_stops(handler: Callable[[Stop], None]) -> Iterator[None]:
    """Let `handler` raise something else in place of the `StandInError`."""
    _handlers.append(handler)
    try:
        yield
    finally:
        _handlers.remove(handler)


def stop(name: str, *, is_kernel: bool) -> NoReturn:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "tt_tensor":
        frame = frame.f_back
    where = Stop(name, is_kernel, frame.f_code.co_filename, frame.f_lineno)
    for handler in _handlers:
        handler(where)
    raise StandInError(str(where))


@dataclass(frozen=True)
class Absent:
    """A kernel or another function. It is no Python function, so a class that stores it does not bind it."""

    python_fully_qualified_name: str
    is_kernel: bool

    @property
    def __name__(self) -> str:
        return self.python_fully_qualified_name.rpartition(".")[2]

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        stop(self.python_fully_qualified_name, is_kernel=self.is_kernel)

    def __deepcopy__(self, memo: object) -> "Absent":
        return self

    def __repr__(self) -> str:
        return self.python_fully_qualified_name


def absent_class(path: str) -> type[Any]:
    """A class for annotations and `isinstance`, of which nothing can be made."""
    module, _, name = path.rpartition(".")
    return type(name, (), {"__module__": module, "__new__": Absent(path, is_kernel=False)})
