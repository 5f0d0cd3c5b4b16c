"""The shared codec: strided arrays to stored bytes and back, in one pass."""

from tt_tensor.codec.buffers import Stored, allocate, drop_spare, empty, freeze
from tt_tensor.codec.coding import check_neighbours, copy, decode, decode_window, encode, recode, regroup, values
from tt_tensor.codec.roundings import ROUNDINGS, AnyRounding, Rounding, as_rounding

__all__ = [
    "ROUNDINGS",
    "AnyRounding",
    "Rounding",
    "Stored",
    "allocate",
    "as_rounding",
    "check_neighbours",
    "copy",
    "decode",
    "decode_window",
    "drop_spare",
    "empty",
    "encode",
    "freeze",
    "recode",
    "regroup",
    "values",
]
