"""Files that `torch.save` wrote. torch finds the tensors, weights only, and they are then mapped like any others."""

import argparse
import contextlib
import io
import pickle
import struct
import warnings
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tt_tensor.arguments import naming, show
from tt_tensor.errors import Error, FormatError
from tt_tensor.extras import require
from tt_tensor.weights.formats.stored import AnyFile, StoredTensor, check_shape

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a signature, and the lengths of the name and the extra field
_LARGEST_PICKLE = 256 << 20
_WRAPPERS = ("state_dict", "model_state_dict", "model")
_MOST_CONTAINERS = 1 << 20  # a small pickle can hold each list twice in the next


def read_torch_file(file: AnyFile) -> dict[str, StoredTensor]:
    torch = require("torch", extra="torch")
    storages = None
    if skeleton := skeleton_of(file):
        with contextlib.suppress(FormatError):  # the meta device lacks some kinds of tensor
            model, rest = _load(torch, skeleton.data, "meta")
            # Old releases of torch note no offsets.
            if all(offset_in_file(tensor) is not None for tensor in model.values() if not _flaw(torch, tensor)):
                storages = skeleton.storages
    if storages is None:
        file.map()  # which downloads it, if need be
        model, rest = _load(torch, file.path, "cpu")
    tensors = {key: _describe(torch, key, tensor, file, storages) for key, tensor in model.items()}
    for key, tensor in rest.items():
        while key in tensors:
            key = f"../{key}"
        tensors[key] = _describe(torch, key, tensor, file, storages)._replace(beside_model=True)
    return tensors


def _load(torch: Any, source: object, device: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the tensors of the model, and those that stand beside it, such as an optimizer's."""
    try:
        with warnings.catch_warnings(), _allowing_namespaces(torch):
            warnings.simplefilter("ignore")
            state = torch.load(source, map_location=device, weights_only=True)
    except pickle.UnpicklingError:
        objects = "it is damaged, or holds objects"
        with contextlib.suppress(Exception), _allowing_namespaces(torch):  # only newer files and torches tell which
            if names := torch.serialization.get_unsafe_globals_in_checkpoint(source):
                objects = f"it holds objects, such as {show(min(names))},"
        raise FormatError(f"{objects} that only running its code could load; save the state_dict alone") from None
    except Exception as error:  # the unpickler raises all kinds on a damaged file
        raise FormatError(f"torch cannot load it: {show(error)}") from None
    if isinstance(state, Mapping):
        for name in _WRAPPERS:
            if isinstance(state.get(name), Mapping) and (model := _tensors_in(torch, state[name])):
                return model, _tensors_in(torch, {key: value for key, value in state.items() if key != name})
    if model := _tensors_in(torch, state):
        return model, {}
    raise FormatError("it holds no dictionary of tensors; save the model's state_dict")


def _allowing_namespaces(torch: Any) -> contextlib.AbstractContextManager[object]:
    """Many trainers save their arguments, which are plain data, beside the model."""
    serialization = torch.serialization
    if not hasattr(serialization, "safe_globals") or argparse.Namespace in serialization.get_safe_globals():
        return contextlib.nullcontext()
    return serialization.safe_globals([argparse.Namespace])  # type: ignore[no-any-return]


def _tensors_in(torch: Any, state: object) -> dict[str, Any]:
    """Join the keys of dictionaries and the positions in lists with dots."""
    found: dict[str, Any] = {}
    waiting = [("", state)]
    visited = 0
    while waiting:
        prefix, container = waiting.pop()
        visited += 1
        if visited > _MOST_CONTAINERS or prefix.count(".") > 100:
            raise FormatError("its lists and dictionaries are too many or too deep; save the state_dict alone")
        for name, value in _items(container):
            if isinstance(value, torch.Tensor):
                if f"{prefix}{name}" in found:
                    raise FormatError(
                        f"two of its tensors have the key {show(f'{prefix}{name}')}; save a flat state_dict"
                    )
                found[f"{prefix}{name}"] = value
            elif isinstance(value, Mapping | list | tuple | set | argparse.Namespace):
                waiting.append((f"{prefix}{name}.", value))
    return found


def _items(container: object) -> Any:
    if isinstance(container, argparse.Namespace):
        return vars(container).items()
    if isinstance(container, Mapping):
        return container.items()
    return enumerate(container) if isinstance(container, list | tuple | set) else ()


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
    return ""


def _describe(torch: Any, key: str, tensor: Any, file: AnyFile, storages: dict[int, range] | None) -> StoredTensor:
    with naming(show(key)):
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
