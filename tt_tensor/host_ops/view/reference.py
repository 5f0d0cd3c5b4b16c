"""A NumPy model of `view`."""

import math

from tt_tensor.host_ops.cases import Case, Given


def view(given: Given) -> Case:
    shape = [math.prod(given.x.shape[:-1]), *given.x.shape[-1:]]
    return Case(given.x.reshape(shape), given.x, shape)
