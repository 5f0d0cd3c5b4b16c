"""The shared codec: strided arrays to stored bytes and back, in one pass."""

from tt_tensor.codec.buffers import Stored, allocate, drop_spare, empty, freeze
from tt_tensor.codec.coding import ROUNDINGS, Rounding, as_rounding, copy, decode, decode_window, encode, recode, values

__all__ = [
    "ROUNDINGS",
    "Rounding",
    "Stored",
    "allocate",
    "as_rounding",
    "copy",
    "decode",
    "decode_window",
    "drop_spare",
    "empty",
    "encode",
    "freeze",
    "recode",
    "values",
]
