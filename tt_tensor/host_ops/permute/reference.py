"""A NumPy model of reordering dimensions."""

from tt_tensor.host_ops.cases import Case, Given


def permute(given: Given) -> Case:
    order = given.random.sample(range(given.x.ndim), given.x.ndim)
    return Case(given.x.transpose(order), given.x, order)


def transpose(given: Given) -> Case | None:
    if not given.x.ndim:
        return None
    first, second = given.dim(), given.dim()
    return Case(given.x.swapaxes(first, second), given.x, first, second)
