"""A NumPy model of tilizing with padding, which changes no value."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import is_block_float


def tilize_with_val_padding(given: Given) -> Case | None:
    if not given.x.size or given.spec.dtype is DataType.FP8_E4M3:
        return None
    *outer, rows, columns = np.atleast_2d(given.x).shape
    padded_shape = [*outer, rows + -rows % 32, columns + -columns % 32 + 32]
    return Case(given.x, given.x, padded_shape, 0 if is_block_float(given.spec.dtype) else 3)


def tilize_with_zero_padding(given: Given) -> Case:
    return Case(given.x.astype(np.float32), given.x, output_dtype=DataType.FLOAT32)
