"""A NumPy model of repeating a tensor."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def repeat(given: Given) -> Case:
    choices = [0, 1, 1, 1, 1, 2, 2, 2, 3] if given.x.size > 40 else [1, 2, 20]
    counts = [given.random.choice(choices) for _ in range(min(given.x.ndim + given.random.randint(-1, 1), 3))]
    return Case(np.tile(given.x, counts), given.x, counts)


def expand(given: Given) -> Case:
    shape = [2, *(given.random.choice([1, 3]) if size == 1 else size for size in given.x.shape)]
    return Case(
        np.broadcast_to(given.x, shape), given.x, [*shape[:-1], -1 if given.x.shape[-1:] == (5,) else shape[-1]]
    )
