"""A NumPy model of copying."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given
from tt_tensor.spec import DataType


def copy(given: Given) -> Case:
    return Case(given.x, given.x, np.zeros_like(given.x))


def assign(given: Given) -> Case:
    return Case(given.x.astype(np.float32), given.x, dtype=DataType.FLOAT32)
