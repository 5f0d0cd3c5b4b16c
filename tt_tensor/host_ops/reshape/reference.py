"""A NumPy model of `reshape`."""

import math

from tt_tensor.host_ops.cases import Case, Given


def reshape(given: Given) -> Case:
    sizes = given.random.sample(given.x.shape, given.x.ndim)
    cut = given.random.randint(0, given.x.ndim)
    shape = [math.prod(sizes[:cut]), *sizes[cut:]]
    return Case(given.x.reshape(shape), given.x, shape)


Tensor_reshape = reshape
