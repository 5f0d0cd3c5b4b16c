"""Making tensors from numbers and arrays."""

from tt_tensor.api.creation.filled import empty, empty_like, full, full_like, ones, ones_like, zeros, zeros_like
from tt_tensor.api.creation.from_arrays import from_numpy, from_torch
from tt_tensor.api.creation.from_values import arange, from_buffer

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "from_buffer",
    "from_numpy",
    "from_torch",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]
