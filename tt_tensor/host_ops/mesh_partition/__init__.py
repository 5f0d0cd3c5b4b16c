"""Each device keeps its own part of its tensor."""

import numpy as np
from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension
from tt_tensor.codec import Stored
from tt_tensor.core.op import Options, apply, op, relabel, run
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import Axes, T, as_tt_tensor, assemble, axes_of, host_storage, is_whole, storage_of
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.narrow import plan_narrow
from tt_tensor.spec import MeshShape, PlacementReplicate, PlacementShard, TensorTopology

__all__ = ["mesh_partition"]


@op
def mesh_partition(input_tensor: T, dim: int, cluster_axis: int | None = None, **options: Unpack[Options]) -> T:
    """Cut `dim` into a part for each device, or for each along `cluster_axis`, and let each device keep its own.

    >>> twice = tt.from_numpy(np.int32([1, 2, 3, 4]), mesh_mapper=tt.ReplicateTensorToMesh(tt.MeshShape(1, 2)))
    >>> [shard.to_list() for shard in tt.get_device_tensors(tt.mesh_partition(twice, 0))]
    [[1, 2], [3, 4]]
    """
    spec = as_tt_tensor(input_tensor).spec
    mesh = storage_of(input_tensor).mesh_shape
    dim = as_dimension(dim, len(spec.shape))
    axis = None if cluster_axis is None else as_dimension(cluster_axis, len(mesh), "cluster_axis")
    devices = mesh.mesh_size() if axis is None else mesh[axis]
    size, rest = divmod(spec.shape[dim], devices)
    if rest:
        raise SpecError(
            f"dim {dim} has size {spec.shape[dim]}, which {devices} devices do not divide; "
            f"pad it to {(size + 1) * devices}"
        )
    if devices == 1:
        return apply(relabel, input_tensor, **options)
    steps = [plan_narrow(spec, dim, range(at * size, (at + 1) * size)) for at in range(devices)]

    def compute(host: T) -> list[T]:
        made: dict[tuple[int, int], Stored] = {}  # so that replicas stay one buffer
        shards = {}
        for at, stored in host_storage(host).shards.items():
            part = int(np.ravel_multi_index(tuple(at), tuple(mesh))) if axis is None else at[axis]
            if (id(stored), part) not in made:
                made[id(stored), part] = steps[part].run(stored)
            shards[at] = made[id(stored), part]
        return [assemble(type(host), steps[0].spec, HostStorage(mesh, shards), *_placed(host, dim, axis))]

    return run(compute, [input_tensor], **options)[0]


def _placed(host: T, dim: int, axis: int | None) -> tuple[TensorTopology, Axes]:
    """How the parts lie on the mesh. That is known where the devices that share the work had replicas."""
    mesh = host_storage(host).mesh_shape
    coords = sorted(host_storage(host).shards)
    topology = host.tensor_topology()
    dims: list[int | None] = [None] * (1 if axis is None else len(mesh))
    known = is_whole(host)
    axes = axes_of(host)
    if axis is not None and axes is not None and topology.distribution_shape() == mesh:
        dims = list(axes)
        known = dims[axis] is None and dim not in dims
    if len(coords) != mesh.mesh_size():
        return topology, None
    dims[axis or 0] = dim
    placements = [PlacementReplicate() if each is None else PlacementShard(each) for each in dims]
    shape = MeshShape([len(coords)]) if axis is None else mesh
    return TensorTopology(shape, placements, coords), tuple(dims) if known else None
