"""Only exact values reach a file, and weights that are in a file stay there."""

import errno
import functools
import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tt_tensor import activity
from tt_tensor.errors import CacheError
from tt_tensor.mock.bindings import set_function
from tt_tensor.mock.findings import place_in_program
from tt_tensor.mock.hooks import Hooks
from tt_tensor.mock.memory import Grade
from tt_tensor.serialization.paths import access_error

_is_vouched_for: ContextVar[bool] = ContextVar("vouched for", default=False)
_last_file: ContextVar[str | None] = ContextVar("last file", default=None)


class Files:
    """Wraps ttnn's functions for files as `accelerate` has left them. Making one changes ttnn for good."""

    def __init__(self, hooks: Hooks) -> None:
        self._shadow, self._lock = hooks.shadow, hooks.lock
        self._withheld: dict[str, str] = {}  # why, by real path
        ttnn = hooks.shadow.ttnn
        native = ttnn._ttnn.tensor
        native.dump_tensor_flatbuffer = _wrapped(native.dump_tensor_flatbuffer, self._dump)
        native.load_tensor_flatbuffer = _wrapped(native.load_tensor_flatbuffer, self._load)
        set_function(ttnn.load_tensor, _wrapped(ttnn.load_tensor.function, self._load))
        set_function(ttnn.as_tensor, _wrapped(ttnn.as_tensor.function, self._as_tensor))
        activity.guards.append(self._guard)
        activity.listeners.append(self._hear)

    def _dump(self, dump: Callable[..., None], filename: str, tensor: Any, *args: Any, **keywords: Any) -> None:
        if why := self._why_inexact(tensor):
            self._withhold(filename, why)
            return
        token = _is_vouched_for.set(True)
        try:
            dump(filename, tensor, *args, **keywords)
        finally:
            _is_vouched_for.reset(token)
        self._withheld.pop(os.path.realpath(filename), None)
        self._lean_on(tensor, filename)

    def _why_inexact(self, tensor: Any) -> str:
        if not isinstance(tensor, self._shadow.ttnn.Tensor):
            return ""  # the dump refuses it, as it does a freed tensor
        if not self._shadow.is_on_device(tensor):
            return _after(self._shadow.doubt.cause())
        if not self._shadow.memory.is_live(tensor):
            return ""
        with self._lock:
            worst = max(self._shadow.operand(tensor).shards().values(), key=lambda shard: shard.grade)
        if worst.grade < Grade.APPROXIMATE:
            return ""
        if worst.cause == self._shadow.doubt.cause():
            return _after(worst.cause)
        return f"its values are {worst.grade.name.lower()}: they come from {worst.cause}"

    def _load(self, load: Callable[..., Any], file_name: Any, *args: Any, **keywords: Any) -> Any:
        if self._withheld and (why := self._withheld.get(os.path.realpath(file_name))):
            raise CacheError(f"{file_name} cannot be loaded. It was not written, since {why}")
        tensor = load(file_name, *args, **keywords)
        if not os.fspath(file_name).startswith("/proc/self/"):  # which is how the bridge hands a tensor over
            self._lean_on(tensor, os.fspath(file_name))
        return tensor

    def _as_tensor(self, as_tensor: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        _last_file.set(None)
        tensor = as_tensor(*args, **keywords)
        if keywords.get("cache_file_name") is not None and (path := _last_file.get()):
            self._lean_on(tensor, path)
        return tensor

    def _hear(self, kind: str, fields: dict[str, Any]) -> None:
        if kind == "file":
            _last_file.set(fields["path"])

    def _guard(self, path: str) -> None:
        """To the checked cache this is a folder that it cannot write, so it goes on with the converted weight."""
        if not _is_vouched_for.get() and (why := _after(self._shadow.doubt.cause())):
            self._withhold(path, why)
            raise access_error("write", path, OSError(errno.EPERM, f"It is withheld, since {why}"))

    def _withhold(self, path: str, why: str) -> None:
        self._withheld[os.path.realpath(path)] = why
        activity.note("withheld", path=os.path.abspath(path), place=place_in_program(), why=why)

    def _lean_on(self, tensor: Any, path: str) -> None:
        with self._lock:
            self._shadow.lean_on(tensor, path)


def _after(doubt: str) -> str:
    return doubt and f"its values came through the host after {doubt}"


def _wrapped(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return wrapper(function, *args, **keywords)

    return call
