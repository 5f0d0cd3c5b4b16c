"""A NumPy model of `untilize_with_unpadding`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def untilize_with_unpadding(given: Given) -> Case:
    shape = [given.upto(size) for size in given.x.shape]
    return Case(np.asarray(given.x[tuple(map(slice, shape))]), given.x, [size - 1 for size in shape])
