"""Whether two tensors or arrays hold the same values, as nearly as their dtypes allow."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tt_tensor.api import Tensor
from tt_tensor.api.arrays import as_array
from tt_tensor.arguments import in_call, named, show
from tt_tensor.errors import SpecError
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS, DataTypeLike, as_dtype
from tt_tensor.spec.tile import FACE_SIZE

Floats = NDArray[np.float64]

# A share of the value's magnitude, and a floor for the values that are too small for that share to hold.
_BOUNDS = {
    DataType.FLOAT32: (2.0**-24, 2.0**-150),
    DataType.BFLOAT16: (2.0**-8, 2.0**-134),
    DataType.FP8_E4M3: (2.0**-4, 2.0**-6),
    # A block float's largest code is a whole step below the next power of two, so rounding can cost a step.
    DataType.BFLOAT8_B: (2.0**-6, 2.0**-125),
    DataType.BFLOAT4_B: (2.0**-2, 2.0**-125),
}

# The dtype that each kind of array is judged as. Any other is compared exactly.
_JUDGED_AS: dict[np.dtype[Any], DataType] = {
    np.dtype(np.float64): DataType.FLOAT32,
    np.dtype(np.float32): DataType.FLOAT32,
    np.dtype(np.float16): DataType.BFLOAT16,
    np.dtype(ml_dtypes.bfloat16): DataType.BFLOAT16,
    np.dtype(ml_dtypes.float8_e4m3fn): DataType.FP8_E4M3,
}


@named
def assert_close(actual: Any, expected: Any, *, dtype: DataTypeLike | None = None, steps: float = 1) -> None:
    """Raise `AssertionError` unless each value of `actual` is within `steps` roundings of its value in `expected`.

    Both may be tensors, NumPy arrays, torch tensors or lists. A rounding is the most that storing a value in `dtype`
    can change it; by default, the most for either side's dtype. NaN equals NaN, and integers must be equal.

    One rounding is:

    - for `float32`, 2**-24 of the value, but at least 2**-150;
    - for `bfloat16`, 2**-8 of the value, but at least 2**-134;
    - for `fp8_e4m3`, 2**-4 of the value, but at least 2**-6;
    - for `bfloat8_b` and `bfloat4_b`, 2**-6 and 2**-2 of the group's largest value, but at least 2**-125.

    A float64 array counts as `float32`, and a float16 one as `bfloat16`. A decoded block float is a float32 array, so
    compare the tensor itself or pass `dtype`. A value past a dtype's range is not close to what it becomes.

    >>> weights = np.linspace(-1, 1, 64, dtype=np.float32)
    >>> tt.testing.assert_close(tt.from_numpy(weights, tt.bfloat8_b), weights)
    """
    if not (isinstance(steps, numbers.Real) and 0 <= float(steps) < math.inf):
        raise SpecError(f"got steps={show(steps)}; pass a finite number, 0 or more")
    got, wanted = _values(actual, expected, _assertion)
    allowed = _allowed(dtype, wanted, (actual, got), (expected, wanted)) * steps
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(_floats(got) - _floats(wanted))
    wrong = ~(_same(got, wanted) | ((error <= allowed) & (allowed > 0)))
    if wrong.any():
        at = np.unravel_index(np.argmax(np.where(wrong, np.nan_to_num(error, nan=np.inf), -1.0)), wrong.shape)
        raise AssertionError(
            f"assert_close: {np.count_nonzero(wrong)} of {wrong.size} values differ; the farthest, at "
            f"{list(map(int, at))}, is {got[at]} and should be within {allowed[at]:.3g} of {wanted[at]}"
        )


@named
def pcc(actual: Any, expected: Any) -> float:
    """Return the Pearson correlation of two tensors or arrays of one shape. It ignores a common scale and offset.

    Equal values give 1. Otherwise the result is 0 if a side is constant, or has a NaN or infinity that the other lacks.

    >>> round(tt.testing.pcc([1.0, 2.0, 3.0], [1.0, 2.0, 4.0]), 3)
    0.982
    """
    return _correlation(*_values(actual, expected, SpecError))


@named
def assert_pcc(actual: Any, expected: Any, minimum: float | None = None, *, dtype: DataTypeLike | None = None) -> None:
    """Raise `AssertionError` if `pcc(actual, expected)` is below `minimum`.

    The default is the lowest correlation that rounding `expected` to `dtype` can cause, with `dtype` as in
    `assert_close`. Where rounding could wipe out all that `expected` varies by, it is `assert_close` that judges.

    That default is `sqrt(1 - (e / s)**2)`, where `e` is the norm of the tolerances of `assert_close`, and `s` is that
    of `expected` less its mean.

    >>> weights = np.linspace(-1, 1, 64, dtype=np.float32)
    >>> tt.testing.assert_pcc(tt.from_numpy(weights, tt.bfloat4_b), weights)
    """
    got, wanted = _values(actual, expected, _assertion)
    if minimum is None:
        minimum = _least_correlation(wanted, _allowed(dtype, wanted, (actual, got), (expected, wanted)))
        if minimum is None:
            assert_close(actual, expected, dtype=dtype)
            return
    elif not (isinstance(minimum, numbers.Real) and -1 <= float(minimum) <= 1):
        raise SpecError(f"got minimum={show(minimum)}; pass a number from -1 to 1, or None")
    found = _correlation(got, wanted)
    if found < minimum:
        raise _assertion(f"the correlation is {found:.9g}, and should be at least {minimum:.9g}")


def _assertion(message: str) -> AssertionError:
    return AssertionError(in_call(message))


def _values(actual: Any, expected: Any, failure: Callable[[str], Exception]) -> tuple[NDArray[Any], NDArray[Any]]:
    got, wanted = (side.to_numpy() if isinstance(side, Tensor) else as_array(side) for side in (actual, expected))
    if "c" in (got.dtype.kind, wanted.dtype.kind):
        raise SpecError(f"got {got.dtype} and {wanted.dtype}; compare real and imaginary parts one by one")
    if got.shape != wanted.shape:
        raise failure(f"the shape is {list(got.shape)}, and should be {list(wanted.shape)}")
    return got, wanted


def _floats(values: NDArray[Any]) -> Floats:
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN raises the flag.
        return values.astype(np.float64)


def _same(got: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    # float64 cannot tell large 64-bit integers apart.
    if not (got.dtype.kind in "iu" and wanted.dtype.kind in "iu"):
        got, wanted = _floats(got), _floats(wanted)
    return np.asarray((got == wanted) | (np.isnan(got) & np.isnan(wanted)))


def _allowed(dtype: DataTypeLike | None, wanted: NDArray[Any], *sides: tuple[Any, NDArray[Any]]) -> Floats:
    """The tolerance of each value. A side that is a tensor also knows how its block floats are grouped."""
    if dtype is not None:
        dtype = as_dtype(dtype)
    expected = _floats(wanted)
    allowed = np.zeros_like(expected)
    got = sides[0][1]
    if dtype is None and got.dtype.kind in "biu":
        return allowed
    for side, values in sides:
        if isinstance(side, Tensor):
            axis = -2 if side.tile.transpose_within_face else -1
            shard_size = side.shape[axis] if len(side.shape) >= -axis else None
            own = _tolerance(expected, side.dtype if dtype is None else dtype, axis, shard_size)
        else:
            own = _tolerance(expected, _JUDGED_AS.get(values.dtype, DataType.INT32) if dtype is None else dtype)
        np.maximum(allowed, own, out=allowed)
    return allowed


def _tolerance(expected: Floats, dtype: DataType, axis: int = -1, shard_size: int | None = None) -> Floats:
    """Block floats group their values along `axis`, and start a new group with each shard of `shard_size`."""
    share, floor = _BOUNDS.get(dtype, (0.0, 0.0))
    magnitude: NDArray[Any] = np.where(np.isfinite(expected), np.abs(expected), 0.0)
    if dtype in BLOCK_FLOAT_BITS and magnitude.size > 1 and magnitude.ndim >= -axis:
        size = magnitude.shape[axis]
        starts_group = np.arange(size) % (shard_size or size) % FACE_SIZE == 0
        largest = np.maximum.reduceat(magnitude, np.flatnonzero(starts_group), axis)
        magnitude = largest.take(np.cumsum(starts_group) - 1, axis)
    return np.asarray(np.maximum(magnitude * share, floor))


def _correlation(got: NDArray[Any], wanted: NDArray[Any]) -> float:
    same = _same(got, wanted)
    sides = _floats(got), _floats(wanted)
    finite = np.isfinite(sides[0]) & np.isfinite(sides[1])
    if same.all():
        return 1.0
    if not (same | finite).all() or any(side[finite].min() == side[finite].max() for side in sides):
        return 0.0
    # Scaled first, so that the squares of very large or small values stay in range.
    return float(np.corrcoef([side[finite] / np.abs(side[finite]).max() for side in sides])[0, 1])


def _least_correlation(wanted: NDArray[Any], allowed: Floats) -> float | None:
    """An error of length e turns a centred vector of length s by an angle whose sine is at most e / s."""
    finite = np.isfinite(_floats(wanted))
    values = _floats(wanted)[finite]
    scale = np.abs(values).max(initial=0)
    if not scale or allowed.max() >= scale:
        return None
    spread = np.linalg.norm(values / scale - (values / scale).mean())
    error = np.linalg.norm(allowed[finite] / scale)
    # The last term leaves room for float64's own rounding in the correlation.
    return math.sqrt(1 - (error / spread) ** 2) - 1e-12 if error < spread else None
