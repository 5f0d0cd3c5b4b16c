"""Mappers: which slice of a tensor each device gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tt_tensor.arguments import expect, named, naming, show
from tt_tensor.distributed.config import MeshMapperConfig, as_dim, two_dims
from tt_tensor.distributed.grid import Cell, Grid, resolve_dims
from tt_tensor.distributed.region import ConfigOnMesh, MeshLike, as_line
from tt_tensor.errors import SpecError, warn
from tt_tensor.spec import MeshCoordinate, MeshShape, PlacementReplicate, PlacementShard, TensorTopology
from tt_tensor.spec.mesh import as_mesh_shape
from tt_tensor.spec.value import ceil_div


@dataclass(frozen=True)
class Split:
    """What a mapper does with a tensor of one shape. Replicas have the same cell."""

    mesh_shape: MeshShape
    topology: TensorTopology
    grid: Grid
    cells: dict[MeshCoordinate, Cell]


class TensorToMesh(ConfigOnMesh[MeshMapperConfig]):
    """A mapper, as `create_mesh_mapper` and its shorthands return it.

    The shards of one conversion lie in one block of memory, which lives as long as any of them.
    """

    def __init__(self, mesh: MeshLike, config: MeshMapperConfig, _maker: str = "create_mesh_mapper") -> None:
        super().__init__(mesh, expect(config, MeshMapperConfig, "config"), _maker)

    def config(self) -> MeshMapperConfig:
        return self._config

    def _split(self, shape: Sequence[int]) -> Split:
        with naming(self._maker):
            dims = resolve_dims(self._config._dims, shape)
            sizes = tuple(
                devices if dim is None else self._devices_filled(shape, dim, devices)
                for dim, devices in zip(dims, self._region.sizes, strict=True)
            )
        grid = Grid(len(shape), dims, sizes)
        cells = dict(zip(self._region.coordinates, grid.cells(), strict=False))
        topology = TensorTopology(MeshShape(sizes), self._config.placements, list(cells))
        return Split(self._region.mesh_shape, topology, grid, cells)

    def _devices_filled(self, shape: Sequence[int], dim: int, devices: int) -> int:
        size = shape[dim]
        if size % devices == 0:
            return devices
        share = ceil_div(size, devices)
        uneven = f"dim {dim} of shape {list(shape)} has size {size}, which {devices} devices do not divide"
        # On a line of devices, ttnn deals out equal shares until none is left.
        if size % share or len(self._region.sizes) > 1:
            raise SpecError(f"{uneven}; pad it to {share * devices}")
        way_out = f"pad it to {share * devices} to use them all"
        warn(f"{self._maker}: {uneven}, so only {size // share} get a shard; {way_out}", UserWarning)
        return size // share


class ReplicateTensorToMeshWrapper(TensorToMesh):
    """The mapper that `ReplicateTensorToMesh` returns. `as_tensor` caches its tensors as one plain copy."""

    def unwrap(self) -> TensorToMesh:
        """Return the same mapper without its special meaning to `as_tensor`."""
        return TensorToMesh(self._region.mesh_shape, self._config, self._maker)


CppTensorToMesh = TensorToMesh


def as_mapper(mapper: object) -> TensorToMesh:
    if not isinstance(mapper, TensorToMesh):
        raise SpecError(
            f"got {show(mapper)} as the mapper; make one with ShardTensorToMesh, ShardTensor2dMesh, "
            "ReplicateTensorToMesh or create_mesh_mapper"
        )
    return mapper


def split_by(mapper: TensorToMesh, shape: Sequence[int]) -> Split:
    """Return what `mapper` does with a tensor of `shape`, and refuse what is no mapper."""
    return as_mapper(mapper)._split(shape)


def dims_of(mapper: TensorToMesh) -> tuple[int | None, ...]:
    """Return the dimension that each axis of the mapper splits, as it was given, or None where it replicates."""
    return mapper._config._dims


@named
def create_mesh_mapper(
    mesh_device: MeshLike | None = None, config: MeshMapperConfig | None = None, *, mesh_shape: MeshLike | None = None
) -> TensorToMesh:
    """Return the mapper that applies `config` to a mesh, given as a device or as a shape.

    >>> config = tt.MeshMapperConfig([tt.PlacementReplicate(), tt.PlacementShard(0)])
    >>> tt.from_numpy(np.ones((8, 3)), mesh_mapper=tt.create_mesh_mapper(tt.MeshShape(2, 4), config)).shape
    Shape([2, 3])
    """
    mesh = mesh_shape if mesh_device is None else mesh_device
    if mesh is None or config is None or (mesh_device is not None and mesh_shape is not None):
        raise SpecError(
            f"got mesh_device={mesh_device!r}, mesh_shape={mesh_shape!r} and config={config!r}; "
            "pass one mesh and a MeshMapperConfig"
        )
    return TensorToMesh(mesh, config)


@named
def ShardTensorToMesh(mesh_device: MeshLike, dim: int) -> TensorToMesh:
    """Return the mapper that splits `dim` over all devices, taken row by row.

    >>> tt.from_numpy(np.ones((3, 64)), mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(2, 4), dim=-1)).shape
    Shape([3, 8])
    """
    return _shard_on_line(mesh_device, dim, "ShardTensorToMesh")


@named
def shard_tensor_to_mesh_mapper(mesh_device: MeshLike, dim: int) -> TensorToMesh:
    """The same as `ShardTensorToMesh`."""
    return _shard_on_line(mesh_device, dim, "shard_tensor_to_mesh_mapper")


@named
def ReplicateTensorToMesh(mesh_device: MeshLike) -> ReplicateTensorToMeshWrapper:
    """Return the mapper that gives every device the whole tensor. On the host, the replicas share one buffer."""
    config = MeshMapperConfig([PlacementReplicate()], as_line(mesh_device))
    return ReplicateTensorToMeshWrapper(mesh_device, config, "ReplicateTensorToMesh")


@named
def replicate_tensor_to_mesh_mapper(mesh_device: MeshLike) -> TensorToMesh:
    """As `ReplicateTensorToMesh`, except that `as_tensor` caches the result as a mesh tensor."""
    return ReplicateTensorToMesh(mesh_device).unwrap()


@named
def ShardTensor2dMesh(mesh_device: MeshLike, mesh_shape: MeshLike, dims: Sequence[int | None]) -> TensorToMesh:
    """Return the mapper that splits `dims[0]` over the rows of `mesh_shape` and `dims[1]` over its columns.

    A dim of None replicates along that axis.

    >>> mapper = tt.ShardTensor2dMesh(tt.MeshShape(2, 4), mesh_shape=(2, 4), dims=(1, 0))
    >>> tt.from_numpy(np.ones((8, 6)), mesh_mapper=mapper).shape
    Shape([2, 3])
    """
    row_dim, col_dim = (None if dim is None else as_dim(dim) for dim in two_dims(dims))
    return TensorToMesh(mesh_device, MeshMapperConfig(row_dim, col_dim, as_mesh_shape(mesh_shape)), "ShardTensor2dMesh")


def _shard_on_line(mesh: MeshLike, dim: int, maker: str) -> TensorToMesh:
    return TensorToMesh(mesh, MeshMapperConfig([PlacementShard(as_dim(dim))], as_line(mesh)), maker)
