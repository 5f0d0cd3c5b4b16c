"""A NumPy model of `reshape`."""

import math

from tt_tensor.host_ops.cases import Case, Given


def reshape(given: Given) -> Case:
    sizes, cut = given.random.sample(given.x.shape, given.x.ndim), given.random.randint(0, given.x.ndim)
    shape = [math.prod(sizes[:cut]), *sizes[cut:]]
    return Case(given.x.reshape(shape), given.x, shape)


Tensor_reshape = reshape
