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

from tt_tensor import codec
from tt_tensor.errors import ConversionError, FormatError
from tt_tensor.native import _native
from tt_tensor.serialization.paths import access_error
from tt_tensor.threads import run_on_threads, threads_for

Bytes = NDArray[np.uint8]

_LOST = "was cut short, written again or lost by its server while it was being read"
_READ_AT_ONCE = 1 << 21  # a huge page, so that two threads seldom fault on the same one
_MOST_READERS = 4  # more would wait for the one thread that hashes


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


def map_with_zeros_for_lost_pages(path: str) -> Bytes:
    """As `map_file`, for a reader that checks all that it reads. A lost page never ends the process."""
    with _opened(path) as (descriptor, status):
        watch = _native.Watch("")
        watch.guarded = True
        return _native.map_file(descriptor, status.st_size, watch) if status.st_size else np.frombuffer(b"", np.uint8)


def is_mapped(view: Bytes) -> bool:
    """Whether this is a view of what `map_file` returned, so that holding it takes no memory of the process's own."""
    return id(view.base) in _mappings


class OpenFile(NamedTuple):
    """A file that is being copied into memory, where nothing that befalls it can change its bytes."""

    path: str
    descriptor: int
    size: int

    def start(self, size: int) -> memoryview:
        """Return the first `size` bytes, or all if there are fewer."""
        return memoryview(os.pread(self.descriptor, size, 0))

    def whole(self, watched: int, watch: Callable[[memoryview], object]) -> Bytes:
        """Return all the bytes. `watch` gets the first `watched` of them in order, while they are in the cache."""
        try:
            data = codec.allocate(self.size)
        except (ConversionError, MemoryError):
            raise OSError(errno.ENOMEM, f"Its {self.size} bytes do not fit in memory") from None
        view = data.data
        arrived = set()
        shown = 0

        def read(start: int) -> int:
            self._fill(view[start : start + _READ_AT_ONCE], start)
            return start

        def show_in_order(start: int) -> None:
            nonlocal shown
            arrived.add(start)
            while shown in arrived:
                watch(view[shown : min(shown + _READ_AT_ONCE, watched)])
                shown += _READ_AT_ONCE

        threads = min(threads_for(self.size), _MOST_READERS)
        run_on_threads(read, range(0, self.size, _READ_AT_ONCE), threads, show_in_order)
        return codec.freeze(data)

    def _fill(self, piece: memoryview, start: int) -> None:
        done = 0
        while done < len(piece):
            count = os.preadv(self.descriptor, [piece[done:]], start + done)
            if not count:
                raise FormatError(f"{self.path} {_LOST}; start again")
            done += count


@contextlib.contextmanager
def reading(path: str) -> Iterator[OpenFile]:
    """Open a file, and raise a `FormatError` at the end if it was written to meanwhile."""
    with _opened(path) as (descriptor, status):
        yield OpenFile(path, descriptor, status.st_size)
        if _stamp(os.fstat(descriptor)) != _stamp(status):
            raise FormatError(f"{path} {_LOST}; start again")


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
