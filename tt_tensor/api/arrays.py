"""Other libraries' arrays as NumPy views, and NumPy's as torch's or DLPack's."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.arguments import show
from tt_tensor.errors import ConversionError

if TYPE_CHECKING:
    import torch

# torch hands only NumPy's own dtypes to NumPy, so those of ml_dtypes cross as integers of the same width.
_CARRIERS = {1: "int8", 2: "int16"}
_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")

DLPACK_CPU = (1, 0)
# From this release on, NumPy exports DLPack 1.0, which can say whether the memory is read-only.
HAS_DLPACK_1 = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
# DLPack's codes: for an unsigned integer, and for the dtypes that NumPy refuses.
_DLPACK_UNSIGNED = 1
_DLPACK_DTYPES = {4: "bfloat16", 10: "float8_e4m3fn", 11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz"}
_DLPACK_CODES = {name: code for code, name in _DLPACK_DTYPES.items()}
# A DLTensor starts with a pointer and three 32-bit fields, and then has its dtype's code.
_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def as_array(value: Any) -> NDArray[Any]:
    """Return a torch tensor, a DLPack object, an array or nested lists as an array, sharing memory where it can."""
    if type(value) is np.ndarray:
        return value
    loaded_torch = sys.modules.get("torch")
    is_plain = loaded_torch is not None and type(value) is loaded_torch.Tensor
    if not is_plain and hasattr(type(value), "_tt_values"):  # a lazy tensor, whose `numpy` would keep the values
        value = value._tt_values()
    try:
        if is_plain and value.is_cpu and not (value.requires_grad or value.is_neg()):
            return _from_torch(value)
        if loaded_torch is not None and isinstance(value, loaded_torch.Tensor):
            return _from_torch(_readable(value))
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return _from_dlpack(value)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        reason = str(error).partition("\n")[0]
        raise ConversionError(
            f"cannot read this {type(value).__name__} ({reason}); pass a dense array of real numbers"
        ) from error
    if array.dtype.kind in "OSU":
        raise ConversionError(f"{show(value)} is no array of numbers; pass a NumPy array or a torch tensor")
    if isinstance(value, np.ndarray) and np.any(getattr(value, "_mask", False)):  # np.ma is slow to import
        raise ConversionError("a tensor cannot keep the mask of a masked array; pass array.filled(value)")
    return array


def borrowed(value: Any) -> contextlib.AbstractContextManager[Any]:
    """Lend `value` for a block. A lazy tensor lends its values with no copy, and raises if its file changes."""
    if hasattr(type(value), "_tt_borrowed"):
        loan: contextlib.AbstractContextManager[Any] = value._tt_borrowed()
        return loan
    return contextlib.nullcontext(value)


def _from_dlpack(value: Any) -> NDArray[Any]:
    """Import a dtype that NumPy refuses as unsigned integers of its width, and view those as the dtype."""
    try:
        return np.from_dlpack(value)
    except (RuntimeError, BufferError):
        capsule = value.__dlpack__()
        code = _dtype_code(capsule)
        if (dtype := _DLPACK_DTYPES.get(code.value)) is None:
            raise
    code.value = _DLPACK_UNSIGNED
    disguised: Any = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=value.__dlpack_device__)
    return np.from_dlpack(disguised).view(dtype)


def as_capsule(array: NDArray[Any], max_version: tuple[int, int] | None) -> Any:
    """Export an array through DLPack. A dtype that NumPy refuses leaves it as integers, and then gets its own code."""
    if (code := _DLPACK_CODES.get(array.dtype.name)) is None:
        return array.__dlpack__(max_version=max_version) if HAS_DLPACK_1 else array.__dlpack__()
    capsule = array.view(_CARRIERS[array.itemsize]).__dlpack__()
    _dtype_code(capsule).value = code
    return capsule


def _dtype_code(capsule: Any) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_address(_address_in(capsule, b"dltensor") + _CODE_OFFSET)


def as_bytes(data: Any) -> NDArray[np.uint8]:
    """Return a bytes-like object, or the memory of an array in row-major order, as a flat array of bytes."""
    if isinstance(data, str | list | tuple | range | int | float):  # their numbers have no size
        raise ConversionError(f"got {show(data)}; pass bytes, or an array such as np.array(words, np.uint32)")
    array = as_array(memoryview(data) if isinstance(data, bytes) else data)
    if not array.dtype.isnative:
        raise ConversionError(
            f"a chip's words are little-endian, and got an array of {array.dtype}; "
            f"pass array.astype('{array.dtype.newbyteorder().name}') for its numbers, or array.tobytes() for its memory"
        )
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.requires_grad or not tensor.is_cpu or tensor.is_neg():
        tensor = tensor.detach().cpu().resolve_neg()
    loaded_torch = sys.modules["torch"]
    kind = type(tensor)
    plain = loaded_torch.Tensor
    if kind.__torch_dispatch__ is not plain.__torch_dispatch__ and kind.numpy is plain.numpy:
        # The memory of such a subclass need not hold its values, so torch refuses `numpy`. Copying gets them.
        tensor = loaded_torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
    return tensor


def _from_torch(tensor: torch.Tensor) -> NDArray[Any]:
    disguise = _disguises().get(tensor.dtype)
    if disguise is None:
        return tensor.numpy()
    carrier, dtype = disguise
    return tensor.view(carrier).numpy().view(dtype)


@functools.cache
def _disguises() -> dict[torch.dtype, tuple[torch.dtype, np.dtype[Any]]]:
    """For each torch dtype that NumPy lacks, the integer that carries it and its dtype in ml_dtypes."""
    loaded_torch = sys.modules["torch"]
    return {
        getattr(loaded_torch, name): (getattr(loaded_torch, _CARRIERS[np.dtype(name).itemsize]), np.dtype(name))
        for name in _ML_DTYPES
        if hasattr(loaded_torch, name)
    }


def as_torch(array: NDArray[Any]) -> torch.Tensor:
    """Return a torch tensor on the memory of a writable array. torch must have been imported."""
    loaded_torch = sys.modules["torch"]
    disguised = array.dtype.type.__module__ == "ml_dtypes"
    tensor: torch.Tensor = loaded_torch.from_numpy(array.view(_CARRIERS[array.itemsize]) if disguised else array)
    if not disguised:
        return tensor
    dtype: torch.dtype = getattr(loaded_torch, array.dtype.name)
    return tensor.view(dtype)
