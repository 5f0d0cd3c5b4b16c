"""A NumPy model of dropping and adding dimensions."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def squeeze(given: Given) -> Case:
    return Case(given.x.squeeze(), given.x)


def unsqueeze(given: Given) -> Case:
    dim = given.dim(extra=1)
    return Case(np.expand_dims(given.x, dim), given.x, dim)


def unsqueeze_to_4D(given: Given) -> Case | None:
    return Case(np.array(given.x, ndmin=4), given.x) if given.x.ndim <= 4 else None
