"""A NumPy model of `flip`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def flip(given: Given) -> Case:
    dims = given.random.sample(range(given.x.ndim), given.random.randint(0, given.x.ndim))
    return Case(np.flip(given.x, tuple(dims)), given.x, dims)
