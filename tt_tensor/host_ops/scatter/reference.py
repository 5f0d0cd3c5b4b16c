"""A NumPy model of `scatter`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def scatter(given: Given) -> Case | None:
    if not (x := given.x).size:
        return None
    if not x.ndim:
        return Case(x, np.zeros_like(x), given.dim(1), np.zeros((), np.int64), x)
    dim = given.dim()
    shape = [given.upto(size) or size for size in x.shape]
    index = given.indices(x.shape[dim], shape)
    src = np.roll(x, 1, 0) if x.ndim > 2 else x
    expected = x.copy()
    for position in np.ndindex(*shape):
        at = list(position)
        at[dim] = index[position]
        expected[tuple(at)] = src[position]
    return Case(expected, x, dim, index, src)
