"""A NumPy model of `gather`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def gather(given: Given) -> Case | None:
    if not (x := given.x).size:
        return None
    if not x.ndim:
        return Case(x, x, given.dim(1), np.zeros((), np.int64))
    dim = given.dim()
    shape = [given.upto(size) or size for size in x.shape]
    shape[dim] = given.upto(80)
    index = given.indices(x.shape[dim], shape)
    at = list(np.indices(shape))
    at[dim] = index
    return Case(x[tuple(at)], x, dim, index)
