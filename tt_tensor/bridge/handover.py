"""Host tensors from one library to the other, with one copy and no file.

ttnn has no constructor from bytes, but it maps the files that it loads:

1. It loads a file in memory that has the header, and a hole for the payload.
2. Ordinary memory takes the place of that mapping. ttnn unmaps it when the tensor dies.
3. The payload is copied there.

ttnn's own mapping would not do. It is read-only, so `copy_device_to_host_tensor` into the tensor would kill the
process, and filling a file's small pages takes longer than the conversion.
"""

import ctypes
import inspect
import mmap
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tt_tensor import codec
from tt_tensor.api.files import parts_of
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import expect, named, show
from tt_tensor.bridge.peer import import_ttnn, is_stand_in, our_spec, our_topology
from tt_tensor.core import specs, windows
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import (
    assemble,
    host_storage,
)
from tt_tensor.errors import ConversionError, DeviceError, SpecError
from tt_tensor.serialization.atomic import Part
from tt_tensor.serialization.header import read_header
from tt_tensor.serialization.replicas import believable_axes, merge_replicas
from tt_tensor.serialization.writer import file_parts
from tt_tensor.spec import DataType, MeshCoordinate, MeshCoordinateRange, MeshShape
from tt_tensor.spec.memory_config import fields_of
from tt_tensor.spec.value import round_up

# Linux's values: ttnn runs nowhere else.
_MFD_CLOEXEC = 1
_MAP_FIXED = 0x10
_MADV_HUGEPAGE = 14
_NAME = "tt_tensor"

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.mmap.restype = ctypes.c_void_p
_libc.madvise.argtypes = _libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


@named
def to_ttnn(tensor: Tensor) -> Any:
    """Return a copy of a host tensor as a `ttnn.Tensor`, with the same bytes, spec and places on a mesh.

    fp8 takes longer, since ttnn can make it only from float32.
    """
    host_storage(expect(tensor, Tensor, "the tensor"))  # refuses a tensor on a device
    ttnn = import_ttnn()
    if is_stand_in(ttnn):
        return tensor
    if fields_of(tensor.memory_config()).given_as_nd and tensor.shape[-1] == 0:
        raise ConversionError("ttnn dies on an ND-sharded tensor whose last dimension is 0; make it interleaved")
    try:
        return _fp8_to_ttnn(ttnn, tensor) if tensor.dtype is DataType.FP8_E4M3 else hand_over(ttnn, parts_of(tensor))
    except ConversionError:
        raise
    except (RuntimeError, AttributeError) as error:
        raise ConversionError(f"the installed ttnn cannot hold {tensor.spec}: {error}") from None


@named
def from_ttnn(tensor: Any) -> Tensor:
    """Return a copy of a `ttnn.Tensor` that is on the host, with the same bytes, spec and places on a mesh."""
    ttnn = import_ttnn()
    if not isinstance(tensor, ttnn.Tensor):
        raise SpecError(f"the tensor must be a ttnn.Tensor, got {show(tensor)}")
    if tensor.storage_type().name == "DEVICE":
        raise DeviceError(f"the tensor of shape {list(tensor.shape)} is on a device; call ttnn.from_device first")
    if is_stand_in(ttnn):
        return expect(tensor, Tensor, "the tensor")
    spec = our_spec(tensor.spec, tensor.padded_shape)
    topology = our_topology(tensor.tensor_topology())
    buffer = tensor.host_buffer()
    mesh_shape = MeshShape(list(buffer.shape()))
    views = {at: view for at in MeshCoordinateRange(mesh_shape) if (view := shard_of(ttnn, buffer, at)) is not None}
    if not views or any(view.nbytes != spec.nbytes for view in views.values()):
        sizes = sorted({view.nbytes for view in views.values()})
        raise ConversionError(f"its shards have {sizes} bytes, where {spec} takes {spec.nbytes}; convert it again")
    shards = merge_replicas(topology, _copied(views))
    return assemble(Tensor, spec, HostStorage(mesh_shape, shards), topology, believable_axes(spec, topology, shards))


def _copied(views: dict[MeshCoordinate, codec.Stored]) -> dict[MeshCoordinate, codec.Stored]:
    """Copy each buffer once. ttnn may write to its own, and ours never change."""
    distinct = {view.ctypes.data: view for view in views.values()}
    copies = {address: windows.copied(view) for address, view in distinct.items()}
    return {at: copies[view.ctypes.data] for at, view in views.items()}


def _fp8_to_ttnn(ttnn: Any, tensor: Tensor) -> Any:
    """No file can hold fp8, and ttnn's conversion drops subnormals. So it converts a twin, which we overwrite."""
    storage = host_storage(tensor)
    spec = specs.retyped(tensor.spec, DataType.FLOAT32)
    wide = storage.map(lambda stored: stored.astype(np.float32).view(np.uint8))
    twin = hand_over(ttnn, file_parts(spec, wide.mesh_shape, tensor.tensor_topology(), wide.shards))
    result = ttnn.to_dtype(twin, ttnn.DataType.FP8_E4M3)
    for at, stored in storage.shards.items():
        shard = shard_of(ttnn, result.host_buffer(), at)
        if shard is None or shard.size != stored.size:
            raise RuntimeError("it pads fp8 otherwise")
        ctypes.memmove(shard.ctypes.data, stored.ctypes.data, stored.size)
    return result


def load_file(ttnn: Any, path: str) -> Any:
    """Have ttnn map a file of any name, past any wrapper that checks or reports a load."""
    return inspect.unwrap(ttnn._ttnn.tensor.load_tensor_flatbuffer)(path, None)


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
    end = address + round_up(size, mmap.PAGESIZE)
    try:
        mapped = os.readlink(f"/proc/self/map_files/{address:x}-{end:x}")
    except OSError:
        return None
    return address if mapped.startswith(f"/memfd:{_NAME} ") else None


def _replace_mapping(address: int, size: int) -> codec.Stored:
    # Map it read-only first, which no memory limit refuses. A refused `mmap` may leave a hole, and ttnn would later
    # unmap whatever had moved in. A refused `mprotect` changes nothing.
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
