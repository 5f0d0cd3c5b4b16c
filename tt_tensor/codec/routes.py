"""What ttnn makes of a source's dtype."""

import numbers
from typing import Any

import numpy as np

from tt_tensor.arguments import in_call, show
from tt_tensor.codec.elements import BFLOAT16, widened
from tt_tensor.codec.losses import holds
from tt_tensor.errors import ConversionError, warn_precision
from tt_tensor.spec import DataType, TensorSpec
from tt_tensor.spec.dtype import is_block_float, is_float, numpy_dtype

_OWN = {numpy_dtype(dtype): dtype for dtype in DataType if not is_block_float(dtype)}
_DEFAULTS = _OWN | {
    np.dtype(np.bool_): DataType.UINT8,
    np.dtype(np.int16): DataType.UINT16,
    np.dtype(np.int64): DataType.UINT32,
    np.dtype(np.uint64): DataType.UINT32,
    np.dtype(np.float16): DataType.BFLOAT16,
    np.dtype(np.float64): DataType.FLOAT32,
}
_FLOAT32 = np.dtype(np.float32)
_BFLOAT16_MAX = 255 * 2.0**120
_OWN_ROUTES = {dtype: dtype for dtype in _OWN} | {np.dtype(np.bool_): np.dtype(np.uint8)}


def default_dtype(source: np.dtype[Any]) -> DataType:
    """Return the dtype that an array gets when none is given."""
    return _DEFAULTS[widened(source)]


def route(source: np.dtype[Any], spec: TensorSpec, col_tilize: bool) -> np.dtype[Any]:
    """Return the dtype in which ttnn pads a source and makes block floats of it. Each rounding shows in the bytes."""
    if col_tilize:
        return _FLOAT32
    own = _OWN_ROUTES.get(widened(source))
    target = BFLOAT16 if is_block_float(spec.dtype) else numpy_dtype(spec.dtype)
    if own is not None and (not spec.memory_config.is_sharded() or own.itemsize == target.itemsize == 4):
        return own
    return target


def as_pad_value(pad_value: Any) -> float:
    try:
        if isinstance(pad_value, str | bytes | np.complexfloating):
            raise TypeError
        as_float = float(pad_value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise ConversionError(f"pad_value must be a real number, got {show(pad_value)}") from None
    return int(pad_value) if isinstance(pad_value, numbers.Integral) else as_float


def routed_pad_value(value: float, via: np.dtype[Any], dtype: DataType) -> float:
    """Return what is left of a pad value after its way through `via`."""
    if not is_float(dtype):
        return value
    if via == BFLOAT16 and abs(value) < _BFLOAT16_MAX:
        return float(np.float32(value).astype(BFLOAT16))
    if via.kind in "iu" and holds(via, value) and int(value) != value:
        warn_precision(in_call(f"pad_value {value} became {int(value)}, as the source is of integers; pass floats"))
        return int(value)
    return value
