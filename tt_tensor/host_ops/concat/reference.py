"""A NumPy model of `concat`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def concat(given: Given) -> Case | None:
    if not (x := given.x).ndim:
        return None
    dim = given.dim()
    if x.shape[dim] % 2 == 0 and given.random.random() < 0.3:
        turns = zip(np.split(x, 2, dim), np.split(x * 0, 2, dim), strict=True)
        return Case(
            np.concatenate([half for turn in turns for half in turn], dim), [x, np.zeros_like(x)], dim, groups=2
        )
    parts = [x, *(np.flip(x).take(range(given.upto(x.shape[dim])), dim) for _ in range(given.random.randint(0, 2)))]
    return Case(np.concatenate(parts, dim), parts, dim)
