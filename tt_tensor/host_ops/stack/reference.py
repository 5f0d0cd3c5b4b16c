"""A NumPy model of `stack`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def stack(given: Given) -> Case:
    parts = [given.x, given.x * 0, given.x][: given.random.randint(1, 3)]
    dim = given.dim(extra=1)
    return Case(np.stack(parts, dim), [np.asarray(part, given.x.dtype) for part in parts], dim)
