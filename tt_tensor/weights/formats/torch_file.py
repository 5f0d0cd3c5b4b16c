"""Files that `torch.save` wrote. torch finds the tensors, weights only, and they are then mapped like any others."""

import contextlib
import io
import struct
import zipfile
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tt_tensor.arguments import naming, show
from tt_tensor.errors import Error, FormatError
from tt_tensor.extras import require
from tt_tensor.weights.formats import pickled
from tt_tensor.weights.formats.stored import AnyFile, Array, StoredTensor, check_shape

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a signature, and the lengths of the name and the extra field
_LARGEST_PICKLE = 256 << 20


def read_torch_file(file: AnyFile) -> dict[str, StoredTensor]:
    torch = require("torch", extra="torch")
    storages = None
    if skeleton := skeleton_of(file):
        with contextlib.suppress(FormatError):  # the meta device lacks some kinds of tensor
            model, rest = pickled.load(torch, skeleton.data, "meta")
            # Old releases of torch note no offsets.
            in_storages = (each for each in model.values() if torch.is_tensor(each) and not _flaw(torch, each))
            if all(offset_in_file(tensor) is not None for tensor in in_storages):
                storages = skeleton.storages
    if storages is None:
        file.map()  # which downloads it, if need be
        model, rest = pickled.load(torch, file.path, "cpu")
        file.map()  # which refuses a file that changed meanwhile
    tensors = {key: _describe(torch, key, tensor, file, storages) for key, tensor in model.items()}
    for key, tensor in rest.items():
        while key in tensors:
            key = f"../{key}"
        tensors[key] = _describe(torch, key, tensor, file, storages)._replace(beside_model=True)
    return tensors


def offset_in_file(tensor: Any) -> Any:
    try:
        return None if tensor.is_neg() else tensor.untyped_storage()._checkpoint_offset
    except (AttributeError, RuntimeError):
        return None


def _flaw(torch: Any, tensor: Any) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    is_known = name in np.sctypeDict or name in dir(ml_dtypes)
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_complex() or not is_known:
        return f"it is a {tensor.layout} tensor of {name}, and only dense, real ones can be converted"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"it is a {type(tensor).__name__}, whose values only its own code can give"
    return ""


def _describe(torch: Any, key: str, tensor: Any, file: AnyFile, storages: dict[int, range] | None) -> StoredTensor:
    with naming(show(key)):
        if isinstance(tensor, np.ndarray):
            return _describe_array(key, tensor, file)
        shape = () if tensor.is_nested else tuple(tensor.shape)
        name = str(tensor.dtype).removeprefix("torch.")
        check_shape(shape)
        if flaw := _flaw(torch, tensor):
            return StoredTensor.unreadable(key, shape, file, flaw)
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        if 0 in shape:
            return StoredTensor(key, shape, dtype, file, 0)
        if not tensor.is_meta:
            raw = tensor.detach().resolve_neg().contiguous().reshape(-1).view(torch.uint8).numpy()
            return StoredTensor(key, shape, dtype, file, 0, values=raw.view(dtype).reshape(shape))
        if storages is None or offset_in_file(tensor) not in storages:
            return StoredTensor.unreadable(key, shape, file, "it was saved from the meta device, and has no values")
        storage = storages[offset_in_file(tensor)]
        strides = tuple(step * dtype.itemsize for step in tensor.stride())
        start = storage.start + tensor.storage_offset() * dtype.itemsize
        last = start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if min(strides, default=0) < 0 or start < storage.start or last + dtype.itemsize > storage.stop:
            raise FormatError("it reaches past its storage; the file is damaged")
        return StoredTensor(key, shape, dtype, file, start, strides)


def _describe_array(key: str, array: Array, file: AnyFile) -> StoredTensor:
    check_shape(array.shape)
    if array.dtype.kind == "c" or array.itemsize > 8:
        return StoredTensor.unreadable(key, array.shape, file, f"it is an array of {array.dtype}, which is not read")
    return StoredTensor(key, array.shape, array.dtype, file, 0, values=array)


class Skeleton(NamedTuple):
    """A copy of the zip that `torch.save` writes, with one byte for each storage.

    On the meta device torch reads no values, but it computes offsets from how its own writer pads, which is wrong for a
    file that was zipped again. In the skeleton, an offset only tells which member is meant.
    """

    data: io.BytesIO
    storages: dict[int, range]  # the bytes of the real file, by offset in the skeleton


def skeleton_of(file: AnyFile) -> Skeleton | None:
    """Return None unless this is the format of torch 1.6 and later, little-endian and not compressed since."""
    try:
        with zipfile.ZipFile(_Reader(file)) as archive:
            return _skeleton(file, archive) if file.read(0, 2) == b"PK" else None
    except Error:
        raise
    except Exception:  # torch will say what is wrong with it
        return None


def _skeleton(file: AnyFile, archive: zipfile.ZipFile) -> Skeleton | None:
    data = io.BytesIO()
    storages = {}
    with zipfile.ZipFile(data, "w") as skeleton:
        for member in archive.infolist():
            name = member.filename.partition("/")[2]
            if name.startswith("data/") and not member.is_dir():
                if member.compress_type != zipfile.ZIP_STORED:
                    return None
                skeleton.writestr(member.filename, b"\0")
                storages[data.tell() - 1] = _extent(file, member)
            elif name in ("data.pkl", "version", ".data/version", "byteorder", "constants.pkl"):
                if member.file_size > _LARGEST_PICKLE or (name == "byteorder" and archive.read(member) != b"little"):
                    return None
                skeleton.writestr(member.filename, archive.read(member))
    data.seek(0)
    return Skeleton(data, storages)


def _extent(file: AnyFile, member: zipfile.ZipInfo) -> range:
    signature, *lengths = _LOCAL_HEADER.unpack(file.read(member.header_offset, _LOCAL_HEADER.size))
    start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
    if signature != b"PK\3\4" or start + member.file_size > file.size:
        raise zipfile.BadZipFile(member.filename)
    return range(start, start + member.file_size)


class _Reader(io.RawIOBase):
    def __init__(self, file: AnyFile) -> None:
        self._file = file
        self._at = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(offset + (0, self._at, self._file.size)[whence], 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._at, self._file.size if size < 0 else size)
        self._at += len(data)
        return data
