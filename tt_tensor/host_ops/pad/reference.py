"""A NumPy model of padding."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given
from tt_tensor.spec.dtype import is_block_float


def pad(given: Given) -> Case:
    x = given.x
    value = 0 if is_block_float(given.spec.dtype) else 3
    padding = [(given.upto(most), given.upto(most)) for most in [*[1] * x.ndim, 40, 40][2:]]
    return Case(np.pad(x, padding, constant_values=value) if x.ndim else x, x, padding, value)


def Tensor_pad(given: Given) -> Case | None:
    *outer, width = given.spec.padded_shape
    return Case(given.x, given.x, [*outer, width + 32], [0] * (len(outer) + 1), 0) if given.x.size else None


def Tensor_pad_to_tile(given: Given) -> Case:
    return Case(given.x, given.x, 0)
