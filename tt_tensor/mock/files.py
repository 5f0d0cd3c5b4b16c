"""Only exact values reach a file, and weights that are in a file stay there."""

import errno
import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tt_tensor import activity
from tt_tensor.bridge.acceleration import wrappers
from tt_tensor.bridge.calls import AS_TENSOR
from tt_tensor.bridge.files import DUMP, LOAD
from tt_tensor.errors import CacheError
from tt_tensor.mock.bindings import Args, Binding, Keywords
from tt_tensor.mock.findings import Doubt, place_in_program
from tt_tensor.mock.memory import Grade
from tt_tensor.mock.shadow import Shadow, file_in_use
from tt_tensor.serialization.paths import access_error

_FIELDS_OF_A_VIEW = (
    "tensor_shape",
    "shard_shape",
    "core_range_set",
    "dtype",
    "tile_shape",
    "byte_offset",
    "total_size",
)

_is_vouched_for: ContextVar[bool] = ContextVar("vouched for", default=False)
_withheld: dict[str, str] = {}  # why, by real path


def guard(doubt: Doubt, path: str) -> None:
    """To the checked cache this is a folder that it cannot write, so it goes on with the converted weight."""
    if not _is_vouched_for.get() and (why := _after(doubt.cause())):
        _withhold(path, why)
        raise access_error("write", path, OSError(errno.EPERM, f"It is withheld, since {why}"))


class Files:
    """Wraps the functions that `accelerate` gives ttnn, now or later. Making one changes ttnn for good."""

    def __init__(self, shadow: Shadow, lock: "threading.RLock") -> None:
        self._shadow = shadow
        self._lock = lock
        wrappers.update({DUMP: self._dump, LOAD: self._load, AS_TENSOR: self._using_file})
        activity.listeners.append(self._hear)

    def _dump(self, dump: Callable[..., None], filename: str, tensor: Any, *args: Any, **keywords: Any) -> None:
        if why := self._why_inexact(tensor):
            _withhold(filename, why)
            return
        token = _is_vouched_for.set(True)
        try:
            dump(filename, tensor, *args, **keywords)
        finally:
            _is_vouched_for.reset(token)
        _withheld.pop(os.path.realpath(filename), None)
        with self._lock:
            self._shadow.lean_on(tensor, os.fspath(filename))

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
        _refuse_withheld(file_name)
        return self._using_file(load, file_name, *args, **keywords)

    def _using_file(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Call a function that gives a file's tensor. Which file that is, it tells the report before any upload."""
        token = file_in_use.set("")
        try:
            tensor = function(*args, **keywords)
            if (path := file_in_use.get()) and not self._shadow.is_on_device(tensor):
                self._shadow.lean_on(tensor, path)
            return tensor
        finally:
            file_in_use.reset(token)

    def _hear(self, kind: str, fields: dict[str, Any]) -> None:
        if kind == "file" and file_in_use.get() is not None:
            file_in_use.set(fields["path"])

    def dump_overlapped(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> None:
        """ttnn would fetch the one tensor that all the views share by itself, and get zeros."""
        given = dict(zip(("file_name", "views"), args, strict=False)) | keywords
        path, views = given["file_name"], given["views"]
        fused = {view.fused_tensor.tensor_id: view.fused_tensor for view in views.values()}
        if len(fused) == 1:  # or else ttnn refuses them
            (tensor,) = fused.values()
            if why := self._why_inexact(tensor):
                _withhold(path, why)
                return
            views = _views_of(tensor.cpu(), views)
        binding.real(path, views)
        _withheld.pop(os.path.realpath(path), None)

    def load_overlapped(self, binding: Binding, args: Args, keywords: Keywords, place: str) -> Any:
        given = dict(zip(("file_name", "device"), args, strict=False)) | keywords
        _refuse_withheld(given["file_name"])
        views = binding.real(given["file_name"])
        if given.get("device") is None:
            return views
        host = next(iter(views.values())).fused_tensor
        return _views_of(host.to(given["device"], host.memory_config()), views)


def _views_of(fused: Any, views: dict[str, Any]) -> dict[str, Any]:
    """Return the same views of another tensor."""
    return {
        name: type(view)(fused, **{field: getattr(view, field) for field in _FIELDS_OF_A_VIEW})
        for name, view in views.items()
    }


def _withhold(path: str, why: str) -> None:
    _withheld[os.path.realpath(path)] = why
    activity.note("withheld", path=os.path.abspath(path), place=place_in_program(), why=why)


def _refuse_withheld(path: str) -> None:
    if _withheld and (why := _withheld.get(os.path.realpath(path))):
        raise CacheError(f"{path} cannot be loaded. It was not written, since {why}")


def _after(doubt: str) -> str:
    return doubt and f"its values came through the host after {doubt}"
