"""Between tensors and the arrays of NumPy and PyTorch."""

from tt_tensor.api.conversion.exporting import to_numpy, to_torch
from tt_tensor.api.conversion.importing import from_numpy, from_torch

__all__ = ["from_numpy", "from_torch", "to_numpy", "to_torch"]
