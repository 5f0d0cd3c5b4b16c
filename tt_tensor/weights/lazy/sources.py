"""The files that lazy tensors read from, which stay as they were for as long as a tensor needs them.

An ordinary tensor outlives its file, and programs count on that: they load a model, and save over it. So a file is held
open, which outlasts a rename, a deletion or a replacement. Before this process writes into it, its bytes are set aside.
"""

import contextlib
import fcntl
import functools
import os
import resource
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tt_tensor.errors import FormatError
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import access_error
from tt_tensor.weights.formats.stored import AnyFile, Array, File, StoredTensor

_SHARE_OF_DESCRIPTORS = 4  # files past a quarter of the process's limit are found by their paths
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC

_held: "weakref.WeakValueDictionary[AnyFile, HeldFile]" = weakref.WeakValueDictionary()
_lock = threading.RLock()  # the collector may end a file's life anywhere, even under this lock


class Source:
    """A tensor of a checkpoint, which is hashed once however many files are made from it."""

    def __init__(self, stored: StoredTensor) -> None:
        self.key = stored.key
        self.file = stored.file
        self._stored = stored._replace(file=hold(stored.file))

    def read(self) -> Array:
        return self._stored.read()

    def fingerprint(self) -> str:
        known = _fingerprints_in(self.file)
        if self.key not in known:
            with guarded():
                fingerprint = self._stored.fingerprint()
            known[self.key] = fingerprint
        return known[self.key]


@functools.lru_cache(maxsize=1024)
def _fingerprints_in(file: AnyFile) -> dict[str, str]:
    """They outlive the tensors, since a program may open a file again for each expert of a stack."""
    return {}


class _OpenFile:
    """A local file, under a name that stays whatever becomes of its own."""

    def __init__(self, file: File, descriptor: int | None) -> None:
        self.file = file
        self.route = file.path if descriptor is None else f"/dev/fd/{descriptor}"
        if descriptor is not None:
            weakref.finalize(self, os.close, descriptor).atexit = False

    def map(self) -> NDArray[np.uint8]:
        return self.file.map(self.route)

    def copy(self) -> "_OpenFile":
        """Copy it to a file with no name, on the same disk if possible."""
        folder = os.path.dirname(os.path.realpath(self.file.path))
        with tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None) as copy:
            with open(self.route, "rb") as original:
                original.seek(0)  # on macOS it shares the descriptor's position
                shutil.copyfileobj(original, copy)
            copy.flush()
            self.file.require_unchanged(self.route)
            descriptor = os.dup(copy.fileno())
        return _OpenFile(File.at(f"/dev/fd/{descriptor}"), descriptor)


class HeldFile:
    """Gives the bytes that a file had when its header was read, or else a `FormatError`."""

    def __init__(self, file: AnyFile) -> None:
        self.path = file.path
        self.size = file.size
        self._file = file
        self._opened = _open(file) if isinstance(file, File) else None
        self._status = os.stat(self._opened.route) if self._opened else None
        self._left: _OpenFile | None = None

    def map(self) -> NDArray[np.uint8]:
        return (self._opened or self._file).map()

    def read(self, start: int, size: int) -> bytes:
        return self.map()[start : start + size].tobytes()

    def leave(self, target: os.stat_result) -> None:
        """If this is the file that is about to be written to, read from a copy from now on."""
        if not (self._opened and self._status and os.path.samestat(self._status, target)):
            return
        try:
            copy = self._opened.copy()
        except OSError as error:
            raise access_error("keep for its lazy tensors a copy of", self.path, error) from None
        except FormatError:  # A save would empty the file, and only then find that it has nothing to put there.
            raise FormatError(
                f"{self.path} was not written, since it changed after lazy tensors were loaded from it, and they can "
                "no longer be read; delete those tensors, and load it again"
            ) from None
        self._status = None
        self._left, self._opened = self._opened, copy  # a read that is under way still needs its descriptor


def hold(file: AnyFile) -> HeldFile:
    """Keep a file as it is, for as long as the result lives."""
    with _lock:
        if (held := _held.get(file)) is None:
            held = HeldFile(file)
            for target in _open_for_writing():
                held.leave(target)
            _held[file] = held
            _writes.watch_for(held)
        return held


def _open(file: File) -> _OpenFile:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if len(_held) >= limit // _SHARE_OF_DESCRIPTORS:
        opened = _OpenFile(file, None)
    else:
        try:
            opened = _OpenFile(file, os.open(file.path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            raise access_error("read", file.path, error) from None
    file.require_unchanged(opened.route)
    return opened


def _open_for_writing() -> list[os.stat_result]:
    """The files that this process can write to with no further notice, as after `open(path, "r+b")`."""
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # it has been closed since
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & _WRITING:
                found.append(os.fstat(descriptor))
    return found


class _Writes:
    """Learns of each file that this process is about to write to.

    Python tells an audit hook. But `torch.save` empties a file from C++ before it asks a tensor for its values, so its
    opener is wrapped, and put back once no file is held.
    """

    def __init__(self) -> None:
        self._files = 0
        self._opener: Callable[[Any], Any] = torch.serialization._open_zipfile_writer
        self._is_hooked = False

    def watch_for(self, held: HeldFile) -> None:
        if not self._is_hooked:
            sys.addaudithook(self._on_event)
            self._is_hooked = True
        self._count(1)
        weakref.finalize(held, self._count, -1).atexit = False

    def _count(self, change: int) -> None:
        with _lock:
            self._files += change
            vars(torch.serialization)["_open_zipfile_writer"] = self._open_for_torch if self._files else self._opener

    def _open_for_torch(self, target: Any) -> Any:
        if isinstance(target, str | os.PathLike):
            _before_writing(target)
        return self._opener(target)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.truncate":
            _before_writing(arguments[0])
        elif event == "open" and arguments[2] & _WRITING:
            path, mode, _ = arguments
            _before_writing(path)
            if mode is None:  # `os.open` does not tell of its `dir_fd`, so a bare name may be in any folder
                for namesake in _held_with_name(os.fsdecode(path)):
                    _before_writing(namesake)


def _held_with_name(name: str) -> list[str]:
    with _lock:
        return [held.path for held in _held.values() if os.path.basename(held.path) == name]


def _before_writing(path: Any) -> None:
    if not _held:
        return
    try:
        target = os.stat(path)
    except (OSError, ValueError):  # a new file, or else the writer will say what is wrong
        return
    with _lock:
        for held in list(_held.values()):
            held.leave(target)


_writes = _Writes()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
