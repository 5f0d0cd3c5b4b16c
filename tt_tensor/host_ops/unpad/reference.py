"""A NumPy model of unpadding."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def Tensor_unpad(given: Given) -> Case:
    ends = [given.upto(size) for size in given.x.shape]
    starts = [given.upto(end) for end in ends]
    return Case(np.asarray(given.x[tuple(map(slice, starts, ends))]), given.x, starts, ends)


def Tensor_unpad_from_tile(given: Given) -> Case:
    shape = [given.upto(size) for size in given.x.shape]
    return Case(np.asarray(given.x[tuple(map(slice, shape))]), given.x, shape)
