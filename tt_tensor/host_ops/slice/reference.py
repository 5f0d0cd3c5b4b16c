"""A NumPy model of `slice`."""

import numpy as np

from tt_tensor.host_ops.cases import Case, Given


def slice(given: Given) -> Case:
    ends = [given.upto(size) for size in given.x.shape]
    starts = [given.upto(end) for end in ends]
    steps = [given.random.choice([1, 1, 2, 40]) for _ in ends]
    key = tuple(np.s_[start:end:step] for start, end, step in zip(starts, ends, steps, strict=True))
    return Case(np.asarray(given.x[key]), given.x, starts, ends, steps)
