"""A NumPy model of `concat`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def concat(given: Given) -> Case | None:
    if not (x := given.x).ndim:
        return None
    dim = given.dim()
    parts = [x, *(np.flip(x).take(range(given.upto(x.shape[dim])), dim) for _ in range(given.random.randint(0, 2)))]
    return Case(np.concatenate(parts, dim), parts, dim)
