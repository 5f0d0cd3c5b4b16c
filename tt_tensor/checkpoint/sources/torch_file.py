"""Files that `torch.save` wrote. torch finds the tensors, weights only, and they are then mapped like any others."""

import pickle
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from tt_tensor.arguments import naming, show
from tt_tensor.checkpoint.sources.stored import File, Stored, check_shape
from tt_tensor.errors import FormatError
from tt_tensor.extras import require

_WRAPPERS = ("state_dict", "model_state_dict", "model")


def read_torch_file(file: File) -> dict[str, Stored]:
    torch = require("torch", extra="torch")
    if can_be_mapped(file.path):
        # On the meta device, torch reads no values and notes where each storage lies. Old releases do not.
        tensors = _load(torch, file.path, "meta")
        if all(offset_in_file(tensor) is not None for tensor in tensors.values()):
            return {key: _describe(torch, key, tensor, file) for key, tensor in tensors.items()}
    return {key: _describe(torch, key, tensor, file) for key, tensor in _load(torch, file.path, "cpu").items()}


def can_be_mapped(path: str) -> bool:
    """Whether this is the zip format of torch 1.6 and later, little-endian and not compressed since."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                return False
            return all(archive.read(name) == b"little" for name in archive.namelist() if name.endswith("/byteorder"))
    except Exception:  # torch will say what is wrong with it
        return False


def _load(torch: Any, path: str, device: str) -> dict[str, Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            state = torch.load(path, map_location=device, weights_only=True)
        if isinstance(state, Mapping):
            state = next((state[name] for name in _WRAPPERS if isinstance(state.get(name), Mapping)), state)
        found = list(_tensors_in(torch, state, ""))
    except pickle.UnpicklingError:
        raise FormatError(
            "it is damaged, or holds objects that only running its code could load; save the state_dict alone"
        ) from None
    except Exception as error:  # the unpickler raises all kinds on a damaged file
        raise FormatError(f"torch cannot load it: {show(error)}") from None
    if not found:
        raise FormatError("it holds no dictionary of tensors; save the model's state_dict")
    if len(dict(found)) < len(found):
        raise FormatError("its nested dictionaries give two tensors the same dotted key; save a flat state_dict")
    return dict(found)


def _tensors_in(torch: Any, state: object, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in state.items() if isinstance(state, Mapping) else ():
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{name}", value
        else:
            yield from _tensors_in(torch, value, f"{prefix}{name}.")


def offset_in_file(tensor: Any) -> Any:
    try:
        return None if tensor.is_neg() else tensor.untyped_storage()._checkpoint_offset
    except (AttributeError, RuntimeError):
        return None


def _describe(torch: Any, key: str, tensor: Any, file: File) -> Stored:
    with naming(show(key)):
        name = str(tensor.dtype).removeprefix("torch.")
        if (
            tensor.layout != torch.strided
            or tensor.is_complex()
            or not (name in np.sctypeDict or name in dir(ml_dtypes))
        ):
            raise FormatError(f"it is a {tensor.layout} tensor of {name}; only dense, real ones can be converted")
        shape, dtype = tuple(tensor.shape), np.dtype(getattr(ml_dtypes, name, name))
        check_shape(shape)
        if 0 in shape:
            return Stored(key, shape, dtype, file, 0)
        if not tensor.is_meta:
            raw = tensor.detach().resolve_neg().contiguous().reshape(-1).view(torch.uint8).numpy()
            return Stored(key, shape, dtype, file, 0, values=raw.view(dtype).reshape(shape))
        if offset_in_file(tensor) is None:
            raise FormatError("it was saved from the meta device, and has no values")
        start = offset_in_file(tensor) + tensor.storage_offset() * dtype.itemsize
        return Stored(key, shape, dtype, file, start, tuple(step * dtype.itemsize for step in tensor.stride()))
