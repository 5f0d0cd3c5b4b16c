"""A NumPy model of filling."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given
from tt_tensor.spec.dtype import is_block_float


def fill(given: Given) -> Case:
    return Case(np.full_like(given.x, 3), given.x, 3)


def fill_implicit_tile_padding(given: Given) -> Case:
    return Case(given.x, given.x, 0 if is_block_float(given.spec.dtype) else 3)
