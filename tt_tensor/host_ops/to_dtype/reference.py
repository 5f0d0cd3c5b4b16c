"""A NumPy model of changing the dtype."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given
from tt_tensor.spec import DataType


def to_dtype(given: Given) -> Case:
    return Case(given.x.astype(np.float32), given.x, DataType.FLOAT32)


typecast = to_dtype
