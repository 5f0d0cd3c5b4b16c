"""A NumPy model of `bitcast`."""

from tt_tensor.host_ops.cases import Case, Given
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import is_block_float, numpy_dtype


def bitcast(given: Given) -> Case | None:
    dtype = {1: DataType.UINT8, 2: DataType.UINT16, 4: DataType.INT32}[given.x.itemsize]
    return None if is_block_float(given.spec.dtype) else Case(given.x.view(numpy_dtype(dtype)), given.x, dtype)
