"""A NumPy model of moving, which changes no value."""

from tt_tensor.host_ops.cases import Case, Given


def move(given: Given) -> Case:
    return Case(given.x, given.x)


reallocate = move
