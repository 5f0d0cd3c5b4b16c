"""A NumPy model of `mesh_partition` on one device, which keeps all."""

from tt_tensor.host_ops.cases import Case, Given


def mesh_partition(given: Given) -> Case | None:
    return Case(given.x, given.x, given.dim()) if given.x.ndim else None
