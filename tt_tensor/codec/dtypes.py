"""NumPy's dtypes: how the C++ core reads each, what ttnn makes of each, and what a conversion loses."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tt_tensor.arguments import show
from tt_tensor.codec import boxes
from tt_tensor.errors import ConversionError
from tt_tensor.flattening import report_loss
from tt_tensor.native import _native
from tt_tensor.spec import DataType, TensorSpec
from tt_tensor.spec.dtype import is_block_float, is_float, numpy_dtype

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

WRITABLE: dict[np.dtype[Any], int] = {np.dtype(name): number for number, name in enumerate(_native.ELEMENTS)}
_READABLE = {dtype.newbyteorder(">"): number for dtype, number in WRITABLE.items()} | WRITABLE
_WIDENED_AT_ONCE = 1 << 18

_INTEGERS = [np.dtype(name) for name in ("uint8", "int8", "uint16", "int32", "uint32")]
_WIDEST_INTEGERS = _INTEGERS[-2:]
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
BFLOAT16_MAX = 255 * 2.0**120
_OWN_ROUTES = {dtype: dtype for dtype in _OWN} | {np.dtype(np.bool_): np.dtype(np.uint8)}

_Piece = tuple[NDArray[Any], int | bytes, NDArray[Any]]


def readable(
    array: NDArray[Any], out: NDArray[Any], target: np.dtype[Any], tile_shape: tuple[int, ...] = ()
) -> Iterable[_Piece]:
    """Return `array` in pieces that the core can read, each with the way to read it and its part of `out`.

    `target` is the first dtype that the values are rounded to. A long double is narrowed band by band.
    With `tile_shape`, `out` is `[..., tiles down, tiles across, bytes]`.
    """
    if is_coded(array.dtype) and array.dtype != target:
        return ((array, _table(array.dtype, target == BFLOAT16), out),)
    if (number := _READABLE.get(array.dtype)) is not None:
        return ((array, number, out),)
    wider = widened(array.dtype)
    unit = (1,) * (array.ndim - len(tile_shape)) + tile_shape

    def piece(band: boxes.Box) -> _Piece:
        under = tuple(range(span.start * size, span.stop * size) for span, size in zip(band, unit, strict=True))
        return _narrowed(_part(array, under), wider), WRITABLE[wider], _part(out, band)

    grid = boxes.box_of(out.shape[: array.ndim])
    return map(piece, boxes.bands(grid, (1,) * array.ndim, _WIDENED_AT_ONCE // math.prod(unit)))


def _narrowed(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Keep a long double finite that float64 cannot hold, so that the kernels still see it overflow."""
    if values.itemsize > dtype.itemsize:
        largest = np.finfo(dtype).max
        values = np.where(np.isinf(values), values, values.clip(-largest, largest))
    return values.astype(dtype)


def is_coded(dtype: np.dtype[Any]) -> bool:
    """Say whether `dtype` is one of the one-byte types of ml_dtypes, such as an fp8. A bfloat16 holds their values."""
    return dtype.itemsize == 1 and dtype.type.__module__ == "ml_dtypes"


@functools.cache
def _table(dtype: np.dtype[Any], one_nan: bool) -> bytes:
    """Return the bfloat16 of each byte. Rounding to bfloat16 makes all NaNs one, and `one_nan` does the same."""
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    bits = np.where(np.isnan(values) & one_nan, 0x7FC0, values.view(np.uint32) >> 16)
    return bits.astype(np.uint16).tobytes()


def _part(array: NDArray[Any], box: boxes.Box) -> NDArray[Any]:
    return array[boxes.slices(box)] if box else array  # at rank 0, an index would give a scalar


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return `dtype` in native order, or for a rare one such as int4 or float8_e5m2, a common one that holds it."""
    if dtype in _READABLE:
        return dtype.newbyteorder("=") if dtype.byteorder == ">" else dtype
    if dtype.kind == "f" and dtype.itemsize >= 8:
        return np.dtype(np.float64)
    if dtype.type.__module__ == "ml_dtypes" and "complex" not in dtype.name:
        return np.dtype(np.int8 if "int" in dtype.name else np.float32)
    raise ConversionError(f"a tensor cannot hold values of dtype {dtype}; pass real numbers or booleans")


def writable(dtype: np.dtype[Any]) -> int:
    if (number := WRITABLE.get(dtype)) is None:
        raise ConversionError(f"cannot convert to dtype {dtype}; choose one of {', '.join(_native.ELEMENTS)}")
    return number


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
    if via == BFLOAT16 and abs(value) < BFLOAT16_MAX:
        return float(np.float32(value).astype(BFLOAT16))
    if via.kind in "iu" and holds(via, value) and int(value) != value:
        what = "a source of integers drops the fraction of its pad_value"
        report_loss(what, f"{value} would become {int(value)}", "pass floats")
        return int(value)
    return value


def report_losses(losses: int, source: Callable[[], NDArray[Any]], target: np.dtype[Any], pad_value: float = 0) -> None:
    """Report the values that did not fit, by the flags in `losses`, met while `source()` became `target`."""
    if losses & _native.OUT_OF_RANGE:
        raise out_of_range(source(), target, "the value")
    if losses & _native.OVERFLOW:
        saturates = target.itemsize == 1
        largest = _largest(source(), counting_infinity=saturates)
        example = f"the pad_value is {pad_value:g}" if abs(pad_value) > abs(largest) else f"the largest is {largest:g}"
        what = f"values too large for their new dtype {'are saturated at 448' if saturates else 'become infinite'}"
        report_loss(what, example, "scale them down or choose a wider dtype")


def check_magnitudes(array: NDArray[Any], limit: float, target: str) -> None:
    """Report finite values past `limit`, for a conversion to the float dtype `target` that the kernels do not make."""
    if abs(largest := _largest(array, counting_infinity=False)) > limit:
        what = f"values too large for {target} are saturated or lost"
        report_loss(what, f"the largest is {largest:g}", "scale them down or choose a wider dtype")


def _largest(array: NDArray[Any], *, counting_infinity: bool) -> float:
    largest = 0.0
    for band in boxes.bands(boxes.box_of(array.shape), (1,) * array.ndim, _WIDENED_AT_ONCE):
        with np.errstate(all="ignore"):
            values = _part(array, band).astype(np.float64).ravel()
        values = values[~np.isnan(values) if counting_infinity else np.isfinite(values)]
        largest = max(largest, values.min(initial=0), values.max(initial=0), key=abs)
    return float(largest)


def out_of_range(array: NDArray[Any], target: np.dtype[Any], what: str) -> ConversionError:
    ends = _ends(array)
    unfit = dict.fromkeys(str(end) for end in ends if not holds(target, end))
    # The narrowest dtype that holds these values may not hold the next batch.
    roomy = [array.dtype, *_WIDEST_INTEGERS] if array.dtype in _INTEGERS else _WIDEST_INTEGERS
    holder = next((dtype for dtype in roomy if all(holds(dtype, end) for end in ends)), None)
    if holder is not None:
        way_out = f"use dtype={holder}, which holds every value"
    elif widened(array.dtype).kind in "iu":
        way_out = f"no integer dtype holds {ends[0]} to {ends[1]}, so clip or shift the values"
    else:
        way_out = "no integer dtype holds every value, so clip them or use dtype=float32"
    return ConversionError(f"{target} cannot hold {what} {' or '.join(unfit)}; {way_out}")


def check_range(array: NDArray[Any], target: np.dtype[Any]) -> None:
    """Raise if `target` is an integer dtype that cannot hold all of `array`."""
    if target in _INTEGERS and array.size and not all(holds(target, end) for end in _ends(array)):
        raise out_of_range(array, target, "the value") from None


def _ends(array: NDArray[Any]) -> list[Any]:
    wider = widened(array.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        return [np.asarray(end).astype(wider).item() for end in (array.min(), array.max())]


def holds(integer: np.dtype[Any], value: float) -> bool:
    """Say whether `value`, cut toward zero, fits an integer dtype."""
    limits = np.iinfo(integer)
    return (isinstance(value, int) or math.isfinite(value)) and limits.min <= int(value) <= limits.max
