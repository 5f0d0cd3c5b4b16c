"""A NumPy model of `clone`."""

from tt_tensor.host_ops.cases import Case, Given


def clone(given: Given) -> Case:
    return Case(given.x, given.x)
