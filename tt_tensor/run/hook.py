"""Accelerating ttnn at the moment that a program imports it, for `tt-tensor run --real`.

A program may set ttnn's variables before it imports it, and choose its chips after. So nothing is imported ahead of it,
and the comparison, which makes ttnn look for chips, waits for the first call that could be taken over.
"""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import wrapt

from tt_tensor import activity
from tt_tensor.bridge.acceleration import Acceleration, install_at_import
from tt_tensor.extras import MissingExtraError
from tt_tensor.serialization.paths import SUFFIX

_FILE_FUNCTIONS: dict[str, activity.Outcome] = {"dump_tensor_flatbuffer": "written", "load_tensor_flatbuffer": "hit"}


@contextlib.contextmanager
def accelerating_on_import() -> Iterator[Acceleration]:
    if importlib.util.find_spec("ttnn") is None:
        raise MissingExtraError(
            f"--real needs ttnn, which {sys.executable} lacks; install tt_tensor beside it, or leave out --real"
        )
    with Acceleration() as acceleration, contextlib.ExitStack() as undoing:
        wrapt.register_post_import_hook(functools.partial(_install, acceleration, undoing), "ttnn")
        yield acceleration


def _install(acceleration: Acceleration, undoing: contextlib.ExitStack, ttnn: ModuleType) -> None:
    if not install_at_import(acceleration, ttnn):  # a hook cannot be taken back, and the run is over
        return
    files = ttnn._ttnn.tensor
    for name, outcome in _FILE_FUNCTIONS.items():
        if theirs := getattr(files, name, None):
            undoing.callback(setattr, files, name, theirs)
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
