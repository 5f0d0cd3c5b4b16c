"""What every scheme gives: weights that are decoded from codes and scales, a window at a time."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tt_tensor import codec
from tt_tensor.errors import FormatError
from tt_tensor.native import _native
from tt_tensor.threads import share_out, threads_for
from tt_tensor.weights.formats.stored import Array, Stored
from tt_tensor.weights.weight import Box, Weight

Tensors = Mapping[str, Stored]
Settings = Mapping[str, Any]  # the quantization_config


class Quantized(NamedTuple):
    """A weight's key, the keys of the tensors that it is stored as, and a call that checks them and makes it."""

    key: str
    parts: list[str]
    make: Callable[[], Weight]


Scheme = Callable[[Tensors, Settings], Iterator[Quantized]]


def described(tensor: Stored) -> str:
    return f"{tensor.key} is {tensor.dtype.name} of shape {list(tensor.shape)}"


_E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
_WHOLE_ROW = 1 << 32  # as the width of a group, this lets the vector code take rows of any width


class Coding(NamedTuple):
    """What the codes are, and the height and width of the block that shares a scale. Edge blocks may be partial."""

    kind: str  # the name of a dtype of one byte, "e2m1", or "offset" for integers stored plus half their range
    bits: int
    block: tuple[int, int]


class Parts(NamedTuple):
    """A value is (code - zero point) * (scale / global scale). Scales of uint8 are exponents, biased by 127."""

    codes: Weight  # each row holds its codes end to end, from the lowest bit up
    scales: Weight | None = None  # one for each block, and of the codes' rank; a leading size may be 1
    zero_points: Weight | None = None  # as the scales
    global_scale: Weight | None = None
    groups: Weight | None = None  # which of its row's scales each column takes, if not that of its block


class Decoded(Weight):
    _decodes = True

    def __init__(self, shape: tuple[int, ...], coding: Coding, parts: Parts, text: str | None = None) -> None:
        """`text` stands for the steps in a trailer's hash, where a release has already chosen it."""
        super().__init__(shape, np.float32, functools.partial(_read, shape, coding), *parts)
        self._coding, self._parts, self._text = coding, parts, text
        self._window_source: _Mapped | None = None
        powers_of_two = parts.scales is None or parts.scales.dtype in (np.uint8, _E8M0)
        self._exact_in_bfloat16 = powers_of_two and parts.zero_points is parts.global_scale is None

    def _steps(self, typed: bool = False) -> str:
        parts = (part._steps() if part else "None" for part in self._parts)
        return self._text or f"decode({self.shape}, {tuple(self._coding)}, {', '.join(parts)})"

    def _mapped(self) -> Weight:
        mapped = Decoded(self.shape, self._coding, Parts._make(p and p._mapped() for p in self._parts), self._text)
        mapped._window_source = self._window_source or _Mapped(self.shape, self._coding, mapped._parts)
        return mapped

    def _window(self, box: Box, out: Array | None = None) -> Array:
        if out is None:
            out = codec.empty(self._blank()[box].shape, self.dtype)
        (self._window_source or _Mapped(self.shape, self._coding, self._parts)).decode(box, out)
        return out


class _Mapped:
    """The parts as the C++ takes them. None is copied, unless its file stores it in another order."""

    def __init__(self, shape: tuple[int, ...], coding: Coding, parts: Parts) -> None:
        self._added = max(2 - len(shape), 0)
        self._shape, self._kind = (1,) * self._added + shape, coding.kind
        codes = np.atleast_2d(parts.codes.read())
        self._codes = (codes if codes.strides[-1] == codes.itemsize else codes.copy()).view(np.uint8)
        self._values = _code_values(coding.kind, coding.bits)
        scales = np.ones((1, 1), np.float32) if parts.scales is None else parts.scales.read()
        self._scales = self._numbers(scales.view(_E8M0) if scales.dtype == np.uint8 else scales)
        self._zero_points = None if parts.zero_points is None else self._numbers(parts.zero_points.read())
        self._global_scale = 1.0 if parts.global_scale is None else float(parts.global_scale.read().item())
        self._groups = None if parts.groups is None else _groups(parts.groups, scales.shape[-1])
        height, width = coding.block
        self._block = max(height, 1), width if width < self._shape[-1] else _WHOLE_ROW

    def decode(self, box: Box, out: Array) -> None:
        *stack, rows, columns = (slice(None),) * self._added + tuple(box)
        at, zero_points = tuple(stack), self._zero_points
        _native.decode_scaled(
            (self._codes[at], self._values),
            self._kind,
            (self._scales[0][at], self._scales[1]),
            zero_points and (zero_points[0][at], zero_points[1]),
            self._global_scale,
            self._groups,
            self._block,
            (rows.indices(self._shape[-2])[0], columns.indices(self._shape[-1])[0]),
            out[(None,) * self._added],
        )

    def _numbers(self, array: Array) -> tuple[Array, Array]:
        array = array if array.itemsize <= 2 else array.astype(np.float32, copy=False)
        table = _every_value(array.dtype) if array.itemsize <= 2 else np.empty(0, np.float32)
        return np.broadcast_to(array, (*self._shape[:-2], *array.shape[-2:])), table


def _read(shape: tuple[int, ...], coding: Coding, *parts: Any) -> Array:
    mapped, result = _Mapped(shape, coding, Parts(*parts)), codec.empty(shape, np.dtype(np.float32))
    threads, whole = threads_for(result.nbytes), [slice(None)] * len(shape)
    if threads == 1:
        mapped.decode(tuple(whole), result)
        return result
    dim = next((dim for dim, size in enumerate(shape) if size >= 4 * threads), 0)
    step = math.ceil(shape[dim] / threads)
    boxes = [(*whole[:dim], slice(at, at + step), *whole[dim + 1 :]) for at in range(0, shape[dim], step)]
    share_out(lambda box: mapped.decode(box, result[box]), boxes, threads)
    return result


def _groups(weight: Weight, count: int) -> Array | None:
    groups = weight.read()
    if (groups == -1).all():  # as compressed-tensors leaves an order that was never set
        return None
    if groups.min() < 0 or groups.max() >= count:
        raise FormatError(f"{weight._name} names groups {groups.min()} to {groups.max()}, but there are {count}")
    return groups.astype(np.int32)


@functools.cache
def _code_values(kind: str, bits: int) -> Array:
    if kind == "offset":
        return np.arange(1 << bits, dtype=np.float32) - (1 << bits - 1)
    dtype = np.dtype(ml_dtypes.float4_e2m1fn if kind == "e2m1" else getattr(ml_dtypes, kind, kind))
    return _every_value(dtype)[: 1 << bits]


@functools.cache
def _every_value(dtype: np.dtype[Any]) -> Array:
    """The value of each bit pattern of a narrow dtype."""
    with np.errstate(invalid="ignore"):
        values = np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)
    return np.where(np.isnan(values), np.float32("nan"), values)
