"""DLPack arrays of the dtypes that NumPy lacks. They are handed to it as integers of the same width."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_UNSIGNED = 1
_DTYPES = {4: "bfloat16", 10: "float8_e4m3fn", 11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz"}
# A DLTensor starts with a pointer and three 32-bit fields, and then has its dtype's code.
_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def from_dlpack(value: Any) -> NDArray[Any]:
    try:
        return np.from_dlpack(value)
    except (RuntimeError, BufferError):
        capsule = value.__dlpack__()
        code = ctypes.c_uint8.from_address(_address_in(capsule, b"dltensor") + _CODE_OFFSET)
        if (dtype := _DTYPES.get(code.value)) is None:
            raise
    code.value = _UNSIGNED
    disguised: Any = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=value.__dlpack_device__)
    return np.from_dlpack(disguised).view(dtype)
