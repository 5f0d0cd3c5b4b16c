"""A NumPy model of `repeat_interleave`."""

from tt_tensor.host_ops.cases import Case, Given


def repeat_interleave(given: Given) -> Case | None:
    if not given.x.ndim:
        return None
    repeats = given.random.choice([0, 1, 2, 3, 3, 17])
    dim = given.dim()
    return Case(given.x.repeat(repeats, dim), given.x, repeats, dim)
