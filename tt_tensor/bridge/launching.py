"""Accelerating ttnn at the moment that a program imports it, for `tt-tensor run --real`.

A program may set ttnn's variables before it imports it, and choose its chips after. So nothing is imported ahead of it,
and the comparison, which makes ttnn look for chips, waits for the first call that could be taken over.
"""

import contextlib
import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tt_tensor import activity
from tt_tensor.bridge.accelerating import Acceleration
from tt_tensor.extras import MissingExtraError
from tt_tensor.serialization.paths import SUFFIX

_FILE_FUNCTIONS: dict[str, activity.Outcome] = {"dump_tensor_flatbuffer": "written", "load_tensor_flatbuffer": "hit"}


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, acceleration: Acceleration) -> None:
        self._acceleration, self._searching = acceleration, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "ttnn" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_accelerate(module: ModuleType) -> None:
                del loader.exec_module
                execute(module)
                _install(self._acceleration, module)

            loader.exec_module = execute_and_accelerate
        return spec


@contextlib.contextmanager
def accelerating_on_import() -> Iterator[Acceleration]:
    if importlib.util.find_spec("ttnn") is None:
        raise MissingExtraError(
            f"--real needs ttnn, which {sys.executable} lacks; install tt_tensor beside it, or leave out --real"
        )
    with Acceleration() as acceleration:
        if "ttnn" in sys.modules:
            _install(acceleration, sys.modules["ttnn"])
        finder = _Finder(acceleration)
        sys.meta_path.insert(0, finder)
        try:
            yield acceleration
        finally:
            sys.meta_path.remove(finder)


def _install(acceleration: Acceleration, ttnn: ModuleType) -> None:
    acceleration._install(ttnn, compare_now=False, cache_mode=None, cache_overlay=None)
    files = ttnn._ttnn.tensor
    for name, outcome in _FILE_FUNCTIONS.items():
        if theirs := getattr(files, name, None):
            acceleration._undoing.callback(setattr, files, name, theirs)
            setattr(files, name, _noting(theirs, outcome))


def _noting(function: Callable[..., Any], outcome: activity.Outcome) -> Callable[..., Any]:
    """The report must know the files that ttnn handles by itself too, or `prune` would take them for unused."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        path = args[0] if args else options.get("file_name")
        if isinstance(path, str) and path.endswith(SUFFIX):
            activity.note_file(path, outcome)
        return result

    return call
