"""A file's bytes, mapped or read.

Python's `mmap` keeps a descriptor for each mapping, and a model can have more weights than a process has descriptors.
Ours hold none, and say which file it was when one is cut short under them: see watch.hpp.
"""

import contextlib
import errno
import os
import stat
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tt_tensor.errors import FormatError
from tt_tensor.native import _native
from tt_tensor.serialization.paths import access_error

Bytes = NDArray[np.uint8]

_LOST = "was cut short, written again or lost by its server while it was being read"


class _Guarded(NamedTuple):
    path: str
    watch: _native.Watch
    check: Callable[[], None] | None


_guarded: ContextVar[list[_Guarded] | None] = ContextVar("guarded", default=None)
_mappings: weakref.WeakValueDictionary[int, Bytes] = weakref.WeakValueDictionary()


def map_file(path: str, *, check: Callable[[], None] | None = None) -> Bytes:
    """Return the file's bytes without reading them. On a local disk they outlast its replacement or deletion.

    `guarded` refuses a page that cannot be read. It also calls `check`, which raises if the file was written to.
    """
    with _opened(path) as (descriptor, status):
        if not status.st_size:
            return np.frombuffer(b"", np.uint8)
        watch = _native.Watch(f"tt_tensor: fatal: {path!a} {_LOST}\n")
        if (files := _guarded.get()) is not None:
            watch.guarded = True
            files.append(_Guarded(path, watch, check))
        data = _native.map_file(descriptor, status.st_size, watch)
        _mappings[id(data)] = data
        return data


def is_mapped(view: Bytes) -> bool:
    """Whether this is a view of what `map_file` returned, so that holding it takes no memory of the process's own."""
    return id(view.base) in _mappings


def read_whole_file(path: str) -> Bytes:
    """Return a read-only copy of the file's bytes, which nothing that befalls the file can change."""
    with _opened(path) as (descriptor, status), open(descriptor, "rb", closefd=False) as file:
        try:
            data = file.read(status.st_size)
        except MemoryError:
            raise OSError(errno.ENOMEM, f"Its {status.st_size} bytes do not fit in memory") from None
        if len(data) != status.st_size or _stamp(os.fstat(descriptor)) != _stamp(status):
            raise FormatError(f"{path} {_LOST}; start again")
        return np.frombuffer(data, np.uint8)


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Raise a `FormatError`, and keep the process alive, if a file that the block maps changes under it.

    Such a file reads as zeros until the block ends, so call `require_unchanged` before storing anything made from it.
    """
    files: list[_Guarded] = []
    token = _guarded.set(files)
    try:
        yield
    except Exception:  # which the zeros may have caused
        require_unchanged()
        raise
    else:
        require_unchanged()
    finally:
        _guarded.reset(token)
        for file in files:
            file.watch.guarded = False


def require_unchanged() -> None:
    """Raise now what the enclosing `guarded` would raise at its end."""
    for file in _guarded.get() or ():
        if file.check is not None:
            file.check()
        if file.watch.failed:
            raise FormatError(f"{file.path} {_LOST}; start again") from None


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[int, os.stat_result]]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe would wait for a writer
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "Not a regular file")
            yield descriptor, status
        finally:
            os.close(descriptor)
    except OSError as error:
        raise access_error("read", path, error) from None


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
