"""The ways to round, and what each asks of the kernels.

The host has two, which users choose from. A chip has three, each named after an op that takes it. They differ because
those ops set the chip's packer up differently:

- `typecast` rounds with the vector unit, and asks for a precise packing of `bfloat8_b`.
- `tilize` keeps float32 in 32-bit registers, and leaves the rounding to the packer.
- `copy` has 16-bit registers, and float32 is truncated on its way into them.
"""

from typing import Any, Literal, get_args

import ml_dtypes
import numpy as np

from tt_tensor.arguments import show
from tt_tensor.errors import SpecError
from tt_tensor.native import _native
from tt_tensor.spec import DataType

Rounding = Literal["ttnn", "search"]
ChipRounding = Literal["typecast", "tilize", "copy"]
AnyRounding = Rounding | ChipRounding

ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)


def as_rounding(value: object) -> Rounding:
    if isinstance(value, str) and value in ROUNDINGS:
        return value
    raise SpecError(f"rounding must be {' or '.join(map(repr, ROUNDINGS))}, got {show(value)}")


def narrowing_for(rounding: AnyRounding, source: np.dtype[Any], target: np.dtype[Any]) -> int:
    """Return how a value of `source` becomes one of the plain dtype `target`."""
    if rounding in ROUNDINGS:
        return _native.NARROW_AS_HOST
    if source == np.float32 and rounding == "copy" and target != np.uint16:
        return _native.TRUNCATE
    if source == np.float32 and rounding == "typecast" and target == ml_dtypes.bfloat16:
        return _native.NARROW_AS_HOST
    return _native.NARROW_AWAY


def packing_for(rounding: AnyRounding, dtype: DataType) -> int:
    """Return how the groups of the block float `dtype` get their exponents and codes."""
    if rounding in ROUNDINGS:
        return _native.PACK_BY_SEARCH if rounding == "search" else _native.PACK_AS_HOST
    return _native.PACK_ONCE if rounding == "typecast" and dtype is DataType.BFLOAT8_B else _native.PACK_TWICE


def narrows_before_packing(rounding: AnyRounding, source: np.dtype[Any]) -> bool:
    """Tell whether a chip makes bfloat16 of `source` before its packer sees it. That truncates float32 by itself."""
    return rounding not in ROUNDINGS and source != np.float32
