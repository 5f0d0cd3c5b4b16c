"""Random values that crowd the edges of a format, which is where a packer goes wrong.

They come in groups of sixteen, as block floats do. Each is built from its bits, so that a tie is exactly a tie.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS, is_float, numpy_dtype
from tt_tensor.spec.tile import FACE_SIZE

Integers = NDArray[np.int64]

GROUPS = 256
_SHAPE = (GROUPS, FACE_SIZE)

# A float32 is a sign, an exponent with this bias, and a fraction.
_BIAS = 127
_FRACTION_BITS = 23
_TOP_EXPONENT = 254

# How many bits of the fraction a format rounds away. float32 loses none, so it gets bfloat16's ties.
_DROPPED_BITS = {DataType.FLOAT32: 16, DataType.BFLOAT16: 16, DataType.FP8_E4M3: 20}
# The bits of the largest float32 that converts without overflow. A block float may pass through bfloat16.
_LARGEST = {DataType.FLOAT32: 0x7F7FFFFF, DataType.FP8_E4M3: 0x43E00000}
_LARGEST_FOR_BFLOAT16 = 0x7F7F7FFF
# The float32 exponent of a format's smallest normal value, where that is not float32's own.
_LEAST_NORMAL = {DataType.FP8_E4M3: _BIAS - 6}


@functools.lru_cache(maxsize=16)  # shrinking asks for the same groups many times
def groups(dtype: DataType, seed: int, reach: int, limit: float) -> NDArray[Any]:
    """Return `GROUPS` rows of sixteen values, none of a magnitude past `limit`.

    A group's largest float is within `reach` powers of two of 1, as far as the limit allows.
    """
    random = np.random.default_rng(seed)
    values = _floats(random, dtype, reach, limit) if is_float(dtype) else _integers(random, numpy_dtype(dtype), limit)
    values.setflags(write=False)
    return values


def _integers(random: np.random.Generator, dtype: np.dtype[Any], limit: float) -> NDArray[Any]:
    least = int(max(np.iinfo(dtype).min, -limit))
    most = int(min(np.iinfo(dtype).max, limit))
    bits = max(-least, most, 1).bit_length()
    power = _mix(random, [(1, 1), (1, -1 if least else 1)]) << random.integers(0, bits, _SHAPE)
    edge = _mix(random, [(1, 0), (1, least), (1, most), (3, power)]) + random.integers(-1, 2, _SHAPE)
    anything = random.integers(least, most, _SHAPE, endpoint=True)
    return np.clip(_mix(random, [(1, edge), (1, anything)]), least, most).astype(dtype)


def _floats(random: np.random.Generator, dtype: DataType, reach: int, limit: float) -> NDArray[np.float32]:
    largest = min(_LARGEST.get(dtype, _LARGEST_FOR_BFLOAT16), _bits_up_to(limit))
    highest = largest >> _FRACTION_BITS
    top = _top_exponents(random, _LEAST_NORMAL.get(dtype, 1), highest)
    top = np.minimum(np.clip(top, _BIAS - reach, _BIAS + reach), highest)
    code_bits = BLOCK_FLOAT_BITS.get(dtype, 8)
    exponent = np.maximum(top - _depths(random, code_bits), 0)
    if dtype in BLOCK_FLOAT_BITS:
        # The further a value lies below the top of its group, the more bits it loses.
        own = _FRACTION_BITS + 2 - code_bits + top - exponent
        dropped = _mix(random, [(7, own), (1, _DROPPED_BITS[DataType.BFLOAT16])])
    else:
        dropped = np.full(_SHAPE, _DROPPED_BITS[dtype])
    magnitude = np.minimum(exponent << _FRACTION_BITS | _fractions(random, dropped), largest)

    share_of_zeros = random.choice([0, 0.1, 0.8, 1], (GROUPS, 1), p=[0.45, 0.45, 0.07, 0.03])
    magnitude[random.random(_SHAPE) < share_of_zeros] = 0
    share_of_negatives = random.choice([0, 0.5, 1], (GROUPS, 1), p=[0.1, 0.8, 0.1])
    sign = (random.random(_SHAPE) < share_of_negatives).astype(np.uint32) << 31
    return np.asarray(magnitude.astype(np.uint32) | sign).view(np.float32)


def _bits_up_to(limit: float) -> int:
    """The bits of the largest float32 that is not past `limit`."""
    nearest = np.float32(min(limit, float(np.finfo(np.float32).max)))
    bits = int(np.abs(nearest).view(np.uint32))
    return bits - 1 if float(nearest) > limit else bits


def _top_exponents(random: np.random.Generator, least_normal: int, highest: int) -> Integers:
    """The exponent of each group's largest value: ordinary, anything, or at either end of the format's range."""
    shape = (GROUPS, 1)
    choices = [
        (8, _BIAS + random.integers(-8, 9, shape)),
        (4, random.integers(least_normal, max(highest, least_normal + 1), shape)),
        (2, least_normal + random.integers(-1, 2, shape)),
        (2, least_normal + random.integers(-4, 9, shape)),
        (2, highest - random.integers(0, 2, shape)),
    ]
    return np.clip(_mix(random, choices, shape), 0, highest)


def _depths(random: np.random.Generator, code_bits: int) -> Integers:
    """How many powers of two each value lies below the top of its group."""
    # A processor takes a shift's length modulo 32 or 64, so a careless packer brings these values back.
    wrapped = 32 * random.choice([1, 1, 2, 4], _SHAPE) + random.integers(-1, code_bits, _SHAPE)
    choices: list[tuple[float, Integers | int]] = [
        (5, 0),
        (10, random.integers(1, code_bits + 1, _SHAPE)),
        (1, random.integers(code_bits, 32, _SHAPE)),
        (1, wrapped),
        (0.5, random.integers(0, _TOP_EXPONENT + 1, _SHAPE)),
    ]
    depths = _mix(random, choices)
    # In some groups one value stands alone at the top, by a little or as an outlier.
    lead = _mix(random, [(5, 0), (2, 1), (1, random.integers(2, 2 * code_bits, (GROUPS, 1)))], (GROUPS, 1))
    depths = np.maximum(depths, lead)
    depths[np.arange(GROUPS), random.integers(0, FACE_SIZE, GROUPS)] = 0
    return depths


def _fractions(random: np.random.Generator, dropped: Integers) -> Integers:
    """Fractions whose lowest `dropped` bits are at the edges of rounding, below bits at the edges of their range."""
    dropped = np.minimum(dropped, _FRACTION_BITS + 1)  # here the hidden bit is the tie
    half = 1 << (dropped - 1)
    one_bit = 1 << random.integers(0, dropped - 1)
    nudge = _mix(random, [(4, 0), (1, 1), (1, -1), (1, one_bit), (1, -one_bit)])
    rest = _mix(random, [(8, half + nudge), (3, 0), (1, 1), (2, 2 * half - 1), (4, random.integers(0, 2 * half))])
    # -1 is all ones, which rounding carries into the exponent.
    kept = _mix(random, [(3, 0), (1, 1), (3, -1), (1, -2), (6, random.integers(0, 1 << _FRACTION_BITS, _SHAPE))])
    return (kept << dropped | rest) & ((1 << _FRACTION_BITS) - 1)


def _mix(
    random: np.random.Generator, choices: Sequence[tuple[float, Integers | int]], shape: tuple[int, int] = _SHAPE
) -> Integers:
    """Take each element from one of the (weight, values) pairs."""
    weights, values = zip(*choices, strict=True)
    picks = random.choice(len(choices), shape, p=np.divide(weights, sum(weights)))
    return np.asarray(np.choose(picks, values), np.int64)
