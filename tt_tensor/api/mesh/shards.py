"""A mesh tensor as a list of tensors, one for each device. No data moves."""

from collections.abc import Sequence

from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import as_tt_tensor, as_tt_tensors
from tt_tensor.errors import DeviceError, SpecError
from tt_tensor.spec import MeshCoordinate, MeshCoordinateRange, MeshShape, PlacementShard, TensorTopology
from tt_tensor.spec.mesh import as_mesh_shape


@named
def get_device_tensors(tensor: Tensor) -> list[Tensor]:
    """Return a tensor for each device that holds a shard, row by row. They share the buffers of `tensor`.

    >>> tensor = tt.from_numpy(np.int32([1, 2, 3, 4]), mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=0))
    >>> [tt.to_numpy(shard).tolist() for shard in tt.get_device_tensors(tensor)]
    [[1, 2], [3, 4]]
    """
    storage = as_tt_tensor(tensor)._storage
    if isinstance(storage, HostStorage):
        return [Tensor._of(tensor.spec, HostStorage.single(storage.shards[at])) for at in sorted(storage.shards)]
    storage = tensor._on_device()
    return [Tensor._of(tensor.spec, storage.share([at]), tensor.tensor_topology(), None) for at in storage.coords]


@named
def combine_device_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Return one tensor from some of those that `get_device_tensors` gave for a device tensor."""
    shards = as_tt_tensors(tensors)
    coordinates: set[MeshCoordinate] = set()
    for index, shard in enumerate(shards):
        if isinstance(shard._storage, HostStorage):
            raise DeviceError(f"tensor {index} is on the host; use from_host_shards for host tensors")
        if shard._on_device().buffer is not shards[0]._on_device().buffer or shard.spec != shards[0].spec:
            raise DeviceError(
                f"tensor {index} is not a shard of the same buffer and spec as tensor 0; "
                "take them all from one get_device_tensors"
            )
        if repeated := coordinates.intersection(shard._storage.coords):
            raise SpecError(f"got the shard at {list(min(repeated))} twice; pass each once")
        coordinates.update(shard._storage.coords)
    storage = shards[0]._on_device().share(coordinates)
    return Tensor._of(shards[0].spec, storage, _listed(list(storage.coords)), None)


@named
def from_host_shards(tensors: Sequence[Tensor], mesh_shape: MeshShape) -> Tensor:
    """Return the mesh tensor whose devices hold `tensors`, row by row. Joining it takes a composer.

    >>> halves = [tt.from_numpy(np.int32([1, 2])), tt.from_numpy(np.int32([3, 4]))]
    >>> mesh = tt.MeshShape(1, 2)
    >>> tt.to_numpy(tt.from_host_shards(halves, mesh), mesh_composer=tt.ConcatMeshToTensor(mesh, dim=0)).tolist()
    [1, 2, 3, 4]
    """
    shards, mesh_shape = as_tt_tensors(tensors), as_mesh_shape(mesh_shape)
    if len(shards) != mesh_shape.mesh_size():
        raise SpecError(
            f"got {len(shards)} tensors for a mesh of shape {list(mesh_shape)}; "
            f"pass one for each of its {mesh_shape.mesh_size()} devices"
        )
    stored = []
    for index, shard in enumerate(shards):
        if not isinstance(shard._storage, HostStorage):
            raise DeviceError(f"tensor {index} is on a device; call from_device first")
        if len(shard._storage.shards) != 1:
            raise SpecError(
                f"tensor {index} has {len(shard._storage.shards)} shards; take it apart with get_device_tensors"
            )
        if shard.spec != shards[0].spec:
            raise SpecError(f"tensor {index} has {shard.spec} and tensor 0 {shards[0].spec}; make them the same")
        stored += shard._storage.distinct()
    storage = HostStorage(mesh_shape, dict(zip(MeshCoordinateRange(mesh_shape), stored, strict=True)))
    # ttnn's topology names the devices of a one-axis mesh as if it were one row.
    listed = MeshShape(1, len(shards)) if len(mesh_shape) == 1 else mesh_shape
    return Tensor._of(shards[0].spec, storage, _listed(list(MeshCoordinateRange(listed))), None)


def _listed(coordinates: list[MeshCoordinate]) -> TensorTopology:
    """ttnn calls any list of shards a split of dimension 0, true or not."""
    return TensorTopology(MeshShape([len(coordinates)]), [PlacementShard(0)], coordinates)
