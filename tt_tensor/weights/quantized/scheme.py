"""What every scheme gives: weights that are decoded from codes and scales, a window at a time."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tt_tensor import codec
from tt_tensor.cached import cached_property
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.dtypes import BFLOAT16
from tt_tensor.errors import FormatError
from tt_tensor.native import _native
from tt_tensor.threads import share_out, threads_for
from tt_tensor.weights.formats.stored import Array, StoredTensor
from tt_tensor.weights.nodes import Load, Node, Reader, Tiles, part_of
from tt_tensor.weights.weight import Weight

WHOLE = 1 << 32  # as a side of a block, all of that dimension; the vector code then takes rows of any width
_E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)

Tensors = Mapping[str, StoredTensor]
Settings = Mapping[str, Any]  # the quantization_config
_Coded = tuple[Array, Array]  # an array, and the value of each of its bit patterns
# As the C++ takes it: codes, their kind, scales, zero points, the global scale, groups, a block's size, and a corner.
_Window = tuple[_Coded, str, _Coded, _Coded | None, float, Array | None, tuple[int, int], tuple[int, int]]


class Quantized(NamedTuple):
    """A weight's key, the keys of the tensors that it is stored as, and a call that checks them and makes it."""

    key: str
    parts: list[str]
    make: Callable[[], Weight]


Scheme = Callable[[Tensors, Settings], Iterator[Quantized]]


def described(tensor: StoredTensor) -> str:
    return f"{tensor.key} is {tensor.dtype.name} of shape {list(tensor.shape)}"


class Coding(NamedTuple):
    """What the codes are, and the height and width of the block that shares a scale. Edge blocks may be partial."""

    kind: str  # the name of a dtype of one byte, "e2m1", or "offset" for integers stored plus half their range
    bits: int
    block: tuple[int, int]


def decoded(
    shape: tuple[int, ...],
    coding: Coding,
    codes: Weight,
    scales: Weight | None = None,
    *,
    zero_points: Weight | None = None,
    global_scale: Weight | None = None,
    factor: Weight | None = None,
    groups: Weight | None = None,
) -> Weight:
    """A weight whose values are (code - zero point) * (scale / global scale), or * (scale * factor).

    Each row of `codes` holds them end to end, from the lowest bit up. `scales` and `zero_points` have one value for
    each block, at the codes' rank, though a leading size may be 1. Scales of uint8 are exponents, biased by 127.
    `groups` says which of its row's scales each column takes, if not that of its block. A `factor` is one number, and
    goes with scales of one byte.
    """
    given = {
        "codes": codes,
        "scales": scales,
        "zeros": zero_points,
        "global": global_scale,
        "factor": factor,
        "groups": groups,
    }
    parts = {role: weight.node for role, weight in given.items() if weight is not None}
    return Weight(Decode(shape, np.dtype(np.float32), tuple(parts.values()), coding, parts))


@dataclass(frozen=True, eq=False)
class Decode(Node):
    coding: Coding
    parts: Mapping[str, Node]  # the inputs, by their roles

    decodes = True

    def read(self, load: Load = StoredTensor.read) -> Array:
        decoder = Decoder(self, load)
        result = codec.empty(self.shape, self.dtype)
        whole = boxes.box_of(self.shape)
        threads = threads_for(result.nbytes)
        if threads == 1:
            decoder.decode(whole, result)
            return result
        dim = next((dim for dim, size in enumerate(self.shape) if size >= 4 * threads), 0)
        step = math.ceil(self.shape[dim] / threads)
        shares = [boxes.replaced(whole, dim, whole[dim][at : at + step]) for at in whole[dim][::step]]
        share_out(lambda box: decoder.decode(box, part_of(result, box)), shares, threads)
        return result

    def window(self, box: Box, reader: Reader) -> Array:
        result = reader.scratch(box, BFLOAT16 if reader.narrow and self._fits_bfloat16 else self.dtype)
        reader.kept(self, lambda: Decoder(self, reader.load)).decode(box, result)
        return result

    def pack(self, box: Box, reader: Reader, tiles: Tiles, *, transposed: bool = False) -> bool:
        if not transposed:
            return False
        return reader.kept(self, lambda: Decoder(self, reader.load)).pack_transposed(box, tiles, self._fits_bfloat16)

    def steps(self) -> str:
        parts = ", ".join(f"{role}={node.steps()}" for role, node in self.parts.items())
        return f"decode({self.shape}, {tuple(self.coding)}, {parts})"

    @cached_property
    def _fits_bfloat16(self) -> bool:
        if self.parts.keys() & {"zeros", "global", "factor"}:
            return False
        return "scales" not in self.parts or self.parts["scales"].dtype in (np.uint8, _E8M0)


class Decoder:
    """The parts of a weight as the C++ takes them. None is copied, unless its file stores it in another order."""

    def __init__(self, node: Decode, load: Load = StoredTensor.read) -> None:
        parts = {role: part.read(load) for role, part in node.parts.items()}
        self._added = max(2 - len(node.shape), 0)
        self._shape = (1,) * self._added + node.shape
        self._kind = node.coding.kind
        codes = np.atleast_2d(parts["codes"])
        self._codes = (codes if codes.strides[-1] == codes.itemsize else codes.copy()).view(np.uint8)
        self._values = _code_values(node.coding.kind, node.coding.bits)
        scales = parts.get("scales", np.ones((1, 1), np.float32))
        self._scales = self._numbers(scales.view(_E8M0) if scales.dtype == np.uint8 else scales)
        if "factor" in parts:
            patterns, table = self._scales
            with np.errstate(over="ignore", invalid="ignore"):  # the table also has scales that no block uses
                self._scales = patterns, table * parts["factor"].astype(np.float32).reshape(())
        self._zero_points = self._numbers(parts["zeros"]) if "zeros" in parts else None
        self._global_scale = float(parts["global"].item()) if "global" in parts else 1.0
        self._groups = None
        if "groups" in parts:
            self._groups = _groups(parts["groups"], scales.shape[-1], node.parts["groups"].name)
        height, width = node.coding.block
        self._block = max(height, 1), width if width < self._shape[-1] else WHOLE

    def decode(self, box: Box, out: Array) -> None:
        """Write the values of `box` into `out`, which is of float32 or bfloat16."""
        _native.decode_scaled(*self._window(boxes.widened(box, 2)), out[(None,) * self._added])

    def pack_transposed(self, box: Box, tiles: Tiles, as_bfloat16: bool) -> bool:
        """Try to fill `tiles` with the transpose of `box`. It gives up at NaN or infinity."""
        search = tiles.rounding == "search"
        return _native.pack_scaled_transposed(*self._window(box), tiles.out, tiles.code_bits, as_bfloat16, search)

    def _window(self, box: Box) -> _Window:
        stack = boxes.slices(box[:-2])
        zero_points = self._zero_points
        return (
            (self._codes[stack], self._values),
            self._kind,
            (self._scales[0][stack], self._scales[1]),
            zero_points and (zero_points[0][stack], zero_points[1]),
            self._global_scale,
            self._groups,
            self._block,
            (box[-2].start, box[-1].start),
        )

    def _numbers(self, array: Array) -> _Coded:
        """The array at the weight's rank and, if its dtype is narrow, the value of each bit pattern."""
        array = array if array.itemsize <= 2 else array.astype(np.float32, copy=False)
        table = _every_value(array.dtype) if array.itemsize <= 2 else np.empty(0, np.float32)
        return np.broadcast_to(array, (*self._shape[:-2], *array.shape[-2:])), table


def _groups(groups: Array, count: int, name: str) -> Array | None:
    if (groups == -1).all():  # as compressed-tensors leaves an order that was never set
        return None
    if groups.min() < 0 or groups.max() >= count:
        raise FormatError(f"{name} names groups {groups.min()} to {groups.max()}, but there are {count}")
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
