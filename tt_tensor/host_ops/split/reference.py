"""A NumPy model of splitting."""

import math

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def split(given: Given) -> Case | None:
    if not (x := given.x).ndim:
        return None
    dim = given.dim()
    if given.random.random() < 0.5:
        size = given.upto(x.shape[dim]) or 7
        return Case(np.split(x, range(size, x.shape[dim], size), dim), x, size, dim)
    cuts = sorted(given.upto(x.shape[dim]) for _ in range(2))
    return Case(np.split(x, cuts, dim), x, np.diff([0, *cuts, x.shape[dim]]).tolist(), dim)


def chunk(given: Given) -> Case | None:
    if not (x := given.x).ndim:
        return None
    dim = given.dim()
    chunks = given.random.randint(1, 4)
    size = math.ceil(x.shape[dim] / chunks) or 1
    return Case(np.split(x, range(size, x.shape[dim], size), dim), x, chunks, dim)
