"""A NumPy model of `narrow`."""

from tt_tensor.host_ops.cases import Case, Given


def narrow(given: Given) -> Case | None:
    if not given.x.ndim:
        return None
    dim = given.dim()
    end = given.upto(given.x.shape[dim])
    start = given.upto(end)
    return Case(given.x.take(range(start, end), dim), given.x, dim, start, end - start)
