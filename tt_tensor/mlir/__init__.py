"""tt-mlir's tensor types: read them as specs, and write specs as them."""

from tt_tensor.mlir.formatting import format_type
from tt_tensor.mlir.functions import argument_types
from tt_tensor.mlir.parsing import TensorType, parse_type

__all__ = ["TensorType", "argument_types", "format_type", "parse_type"]
