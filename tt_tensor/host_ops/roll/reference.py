"""A NumPy model of `roll`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def roll(given: Given) -> Case:
    dims = [given.dim() for _ in range(given.random.randint(0, 3))] if given.x.ndim else []
    shifts = [given.upto(100) - 48 for _ in dims]
    if not dims:
        shift = given.upto(100) - 48
        return Case(np.roll(given.x, shift), given.x, shift)
    return Case(np.roll(given.x, shifts, dims), given.x, shifts, dims)
