"""Making tensors from numbers."""

from tt_tensor.api.creation.constructor import construct as construct
from tt_tensor.api.creation.filled import empty, empty_like, full, full_like, ones, ones_like, zeros, zeros_like
from tt_tensor.api.creation.from_values import arange, from_buffer

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "from_buffer",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]
