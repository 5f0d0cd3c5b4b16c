"""The bytes of a `.tensorbin` file as a ttnn tensor, with one copy and no file.

ttnn has no constructor from bytes, but it maps the files that it loads:

1. It loads a file in memory that has the header, and a hole for the payload.
2. Ordinary memory takes the place of that mapping. ttnn unmaps it when the tensor dies.
3. The payload is copied there.

ttnn's own mapping would not do. It is read-only, so `copy_device_to_host_tensor` into the tensor would kill the
process, and filling a file's small pages takes longer than the conversion.
"""

import ctypes
import mmap
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tt_tensor import codec
from tt_tensor.errors import ConversionError
from tt_tensor.serialization.atomic import Part
from tt_tensor.serialization.header import read_header

_MFD_CLOEXEC, _MAP_FIXED, _MADV_HUGEPAGE = 1, 0x10, 14  # ttnn runs on Linux only
_NAME = "tt_tensor"

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.mmap.restype = ctypes.c_void_p
_libc.madvise.argtypes = _libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def load_file(ttnn: Any, path: str) -> Any:
    """Have ttnn map a file of any name."""
    return ttnn._ttnn.tensor.load_tensor_flatbuffer(path, None)


def shard_of(ttnn: Any, buffer: Any, at: Sequence[int]) -> codec.Stored | None:
    """Return a view of what a ttnn host buffer stores for one device."""
    shard = buffer.get_shard(ttnn.MeshCoordinate(list(at)))
    return None if shard is None else np.from_dlpack(shard).view(np.uint8)


def hand_over(ttnn: Any, parts: Sequence[Part]) -> Any:
    """Return the ttnn tensor that a file of these parts holds. The first is the header."""
    size = sum(map(len, parts))
    try:
        descriptor = _libc.memfd_create(_NAME.encode(), _MFD_CLOEXEC)  # some builds of Python lack os.memfd_create
        if descriptor < 0:
            raise _last_error()
        path = f"/proc/self/fd/{descriptor}"
        with open(descriptor, "wb") as file:
            file.write(parts[0])
            file.truncate(size)
            tensor = load_file(ttnn, path)
            if address := _mapping_of(ttnn, tensor, parts[0], size):
                _fill(_replace_mapping(address, size), parts)
                return tensor
            file.writelines(parts[1:])
            file.flush()
            return load_file(ttnn, path)
    except OSError as error:
        raise ConversionError(f"cannot hand {size:,} bytes to ttnn: {error.strerror}") from None


def _mapping_of(ttnn: Any, tensor: Any, first: Part, size: int) -> int | None:
    """Return where ttnn has mapped the file, if the kernel confirms one mapping of all of it, and of no more."""
    header, start = read_header(memoryview(first))
    at, offset = header.offsets[0]
    shard = shard_of(ttnn, tensor.host_buffer(), at) if header.spec.nbytes else None
    if shard is None:
        return None
    address: int = shard.ctypes.data - start - offset
    try:
        mapped = os.readlink(f"/proc/self/map_files/{address:x}-{address + size + -size % mmap.PAGESIZE:x}")
    except OSError:
        return None
    return address if mapped.startswith(f"/memfd:{_NAME} ") else None


def _replace_mapping(address: int, size: int) -> codec.Stored:
    # Only writable memory counts against a limit. An `mmap` that is refused may leave a hole, which ttnn would
    # unmap once it belongs to someone else. An `mprotect` that is refused changes nothing.
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    if _libc.mmap(address, size, mmap.PROT_READ, flags, -1, 0) != address:
        raise _last_error()
    if _libc.mprotect(address, size, mmap.PROT_READ | mmap.PROT_WRITE):
        raise _last_error()
    _libc.madvise(address, size, _MADV_HUGEPAGE)
    return np.asarray((ctypes.c_uint8 * size).from_address(address), np.uint8)


def _fill(memory: codec.Stored, parts: Sequence[Part]) -> None:
    start = 0
    for part in filter(len, parts):
        codec.copy(np.frombuffer(part, np.uint8), memory[start : start + len(part)])
        start += len(part)


def _last_error() -> OSError:
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
