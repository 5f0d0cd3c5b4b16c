"""The ten element types."""

from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np

from tt_tensor.arguments import named, show
from tt_tensor.errors import SpecError
from tt_tensor.spec.value import Choice


class DataType(Choice):
    """How one value is stored. The numbers are ttnn's, and not the codes in a file."""

    BFLOAT16 = 0
    FLOAT32 = 1
    UINT32 = 2
    BFLOAT8_B = 3
    BFLOAT4_B = 4
    UINT8 = 5
    UINT16 = 6
    INT32 = 7
    FP8_E4M3 = 8
    INT8 = 9


bfloat16 = DataType.BFLOAT16
float32 = DataType.FLOAT32
uint32 = DataType.UINT32
bfloat8_b = DataType.BFLOAT8_B
bfloat4_b = DataType.BFLOAT4_B
uint8 = DataType.UINT8
uint16 = DataType.UINT16
int32 = DataType.INT32
fp8_e4m3 = DataType.FP8_E4M3
int8 = DataType.INT8

# The bits of one value, sign included, beside the exponent that a group shares.
BLOCK_FLOAT_BITS = {bfloat8_b: 8, bfloat4_b: 4}

_NUMPY_DTYPES: dict[DataType, np.dtype[Any]] = {
    bfloat16: np.dtype(ml_dtypes.bfloat16),
    float32: np.dtype(np.float32),
    uint32: np.dtype(np.uint32),
    bfloat8_b: np.dtype(np.float32),
    bfloat4_b: np.dtype(np.float32),
    uint8: np.dtype(np.uint8),
    uint16: np.dtype(np.uint16),
    int32: np.dtype(np.int32),
    fp8_e4m3: np.dtype(ml_dtypes.float8_e4m3fn),
    int8: np.dtype(np.int8),
}
_FLOATS = frozenset({bfloat16, float32, bfloat8_b, bfloat4_b, fp8_e4m3})
_BY_NAME = {dtype.name.lower(): dtype for dtype in DataType} | {"float8_e4m3fn": fp8_e4m3}


class _TorchDtype(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


DataTypeLike: TypeAlias = DataType | str | np.dtype[Any] | type[np.generic] | _TorchDtype


def as_dtype(value: object, name: str = "dtype") -> DataType:
    """Return the dtype that `value` is or names. One of NumPy's or torch's must hold the very same values as ours."""
    if (dtype := dtype_named(value)) is not None:
        return dtype
    choices = ", ".join(dtype.name.lower() for dtype in DataType)
    raise SpecError(
        f"{name} must be a DataType, or NumPy's or torch's dtype or name for one of {choices}; got {show(value)}"
    )


def dtype_named(value: object) -> DataType | None:
    """As `as_dtype`, but return None for what is none of ours."""
    return value if isinstance(value, DataType) else _BY_NAME.get(name_of(value))


def name_of(value: object) -> str:
    """Return the plain name of a dtype of NumPy or torch, or of a text such as "torch.int32". Others have none."""
    if isinstance(value, str) or (type(value).__module__, type(value).__name__) == ("torch", "dtype"):
        return str(value).lower().removeprefix("torch.")
    if isinstance(value, np.dtype):
        return value.name
    return value.__name__ if isinstance(value, type) and issubclass(value, np.generic) else ""


def is_block_float(dtype: DataType) -> bool:
    return dtype in BLOCK_FLOAT_BITS


def is_float(dtype: DataType) -> bool:
    return dtype in _FLOATS


def plain_dtype(dtype: DataType) -> DataType:
    """Return the narrowest dtype that is no block float and holds every value of `dtype`."""
    return bfloat16 if is_block_float(dtype) else dtype


def numpy_dtype(dtype: DataType) -> np.dtype[Any]:
    """Return what a plain dtype stores, or what a block float decodes to."""
    return _NUMPY_DTYPES[dtype]


def item_size(dtype: DataType) -> int:
    """Return the item size of `numpy_dtype(dtype)`."""
    return _NUMPY_DTYPES[dtype].itemsize


@named
def element_size(dtype: DataTypeLike) -> int:
    """Return the bytes of one value. Block floats have no such size.

    >>> tt.element_size(tt.bfloat16)
    2
    """
    dtype = as_dtype(dtype)
    if is_block_float(dtype):
        raise SpecError(f"the values of {dtype} share their exponents; ask tile_size instead")
    return item_size(dtype)
