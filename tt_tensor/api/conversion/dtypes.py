"""What ttnn makes of a source's dtype."""

import numbers
from typing import Any

import numpy as np

from tt_tensor.errors import ConversionError, warn_precision
from tt_tensor.host_ops.codec.elements import BFLOAT16, widened
from tt_tensor.host_ops.codec.losses import holds
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import is_block_float, is_float, numpy_dtype
from tt_tensor.spec.value import show

_OWN = {numpy_dtype(dtype): dtype for dtype in DataType if not is_block_float(dtype)}
_DEFAULTS = _OWN | {
    np.dtype(np.bool_): DataType.UINT8,
    np.dtype(np.int16): DataType.UINT16,
    np.dtype(np.int64): DataType.UINT32,
    np.dtype(np.uint64): DataType.UINT32,
    np.dtype(np.float16): DataType.BFLOAT16,
    np.dtype(np.float64): DataType.FLOAT32,
}


def default_dtype(source: np.dtype[Any]) -> DataType:
    """Return the dtype that an array gets when none is given."""
    return _DEFAULTS.get(source) or _DEFAULTS[widened(source)]


def effective_pad_value(pad_value: Any, source: np.dtype[Any], dtype: DataType, call: str) -> float:
    """Return `pad_value` as ttnn stores it: a source of one of its own dtypes is padded before it is converted."""
    if pad_value is None:
        return 0
    try:
        if isinstance(pad_value, str | bytes):
            raise TypeError
        value = int(pad_value) if isinstance(pad_value, numbers.Integral) else float(pad_value)
        float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise ConversionError(f"{call}: pad_value must be a real number, got {show(pad_value)}") from None
    if not is_float(dtype):
        return value
    if source == BFLOAT16 and abs(value) < 3e38:
        return float(np.float32(value).astype(BFLOAT16))
    if source.kind in "iu" and widened(source) in _OWN and holds(source, value) and int(value) != value:
        warn_precision(f"{call}: pad_value {value} became {int(value)}, as the source is {source}; pass floats")
        return int(value)
    return value
