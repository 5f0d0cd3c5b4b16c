"""The names that ttnn has and the stand-in cannot honour. They may be stored, and stop the program when called."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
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


# Each hears of a stop first, and may raise something else in place of the `StandInError`.
handlers: list[Callable[[Stop], None]] = []


def stop(name: str, *, is_kernel: bool) -> NoReturn:
    frame = sys._getframe()
    while frame.f_back and (package_of(frame) == "tt_tensor" or package_of(frame) in sys.stdlib_module_names):
        frame = frame.f_back
    where = Stop(name, is_kernel, frame.f_code.co_filename, frame.f_lineno)
    for handler in handlers:
        handler(where)
    raise StandInError(str(where))


def current_test() -> str:
    """Each test of pytest is a fresh start. Any other program has only one."""
    return os.environ.get("PYTEST_CURRENT_TEST", "")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class _UnknownText:
    """The docstring of something absent. Decorators may copy it, but programs that read it choose layouts by it."""

    def __init__(self, owner: str) -> None:
        self.owner = owner

    def __getattribute__(self, *_: object) -> NoReturn:
        stop(f"reading {object.__getattribute__(self, 'owner')}.__doc__", is_kernel=False)

    __add__ = __radd__ = __bool__ = __contains__ = __getitem__ = __iter__ = __len__ = __str__ = __getattribute__


@dataclass(frozen=True)
class Absent:
    """A kernel or another function. It is no Python function, so a class that stores it does not bind it."""

    python_fully_qualified_name: str
    is_kernel: bool

    def __getattribute__(self, name: str) -> Any:
        if name == "__doc__":
            return _UnknownText(self.python_fully_qualified_name)
        return super().__getattribute__(name)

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
    members = {"__module__": module, "__new__": Absent(path, is_kernel=False), "__doc__": _Docstring(path)}
    return type(name, (), members)


@dataclass(frozen=True)
class _Docstring:
    """Makes the unknown text only when it is asked for, so that whoever walks over all objects meets none."""

    owner: str

    def __get__(self, *_: object) -> _UnknownText:
        return _UnknownText(self.owner)
