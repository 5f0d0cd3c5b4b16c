"""Read-only file mappings that hold no file descriptor.

Python's `mmap` keeps a descriptor for each mapping, and a model can have more weights than a process has descriptors.
"""

import ctypes
import errno
import mmap
import os
import stat
import weakref

import numpy as np
from numpy.typing import NDArray

from tt_tensor.serialization.paths import access_error

Bytes = NDArray[np.uint8]

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.mmap.restype = ctypes.c_void_p
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value


class _Mapping:
    """Is the base of every array over the mapping, and unmaps it after the last."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == _MAP_FAILED:
            code = ctypes.get_errno()
            raise OSError(code, f"{os.strerror(code)} (mapping {size} bytes)")
        # Not at exit, when other threads and exit handlers may still read it.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}


def map_file(path: str) -> Bytes:
    """Return the file's bytes without reading them. They stay valid if it is replaced or deleted."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # opening a pipe would wait for a writer
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "Not a regular file")
            return np.asarray(_Mapping(descriptor, status.st_size)) if status.st_size else np.frombuffer(b"", np.uint8)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise access_error("read", path, error) from None
