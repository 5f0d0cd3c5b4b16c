"""tt-mlir's tensor types: read them as specs, and write specs as them."""

from tt_tensor.mlir.parser import TensorType, argument_types, parse_type
from tt_tensor.mlir.printer import format_type

__all__ = ["TensorType", "argument_types", "format_type", "parse_type"]
