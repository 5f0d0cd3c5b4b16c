"""Composers: where each device's shard goes in the whole tensor."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tt_tensor.arguments import expect, named, naming, show
from tt_tensor.distributed.config import MeshComposerConfig, as_dim, two_dims
from tt_tensor.distributed.grid import Cell, Grid, resolve_dims
from tt_tensor.distributed.region import ConfigOnMesh, MeshLike, as_line
from tt_tensor.errors import SpecError
from tt_tensor.spec import MeshCoordinate, MeshShape
from tt_tensor.spec.mesh import as_mesh_shape


@dataclass(frozen=True)
class Join:
    """Which device's shard fills each cell of the whole tensor."""

    grid: Grid
    sources: dict[Cell, MeshCoordinate]


class MeshToTensor(ConfigOnMesh[MeshComposerConfig]):
    """A composer, as `create_mesh_composer` and its shorthands return it."""

    def __init__(self, mesh: MeshLike, config: MeshComposerConfig, _maker: str = "create_mesh_composer") -> None:
        super().__init__(mesh, expect(config, MeshComposerConfig, "config"), _maker)

    def _plan(self, shard_shape: Sequence[int], mesh_shape: MeshShape, held: Collection[MeshCoordinate]) -> Join:
        region = self._region
        limits = list(mesh_shape)
        # As in ttnn, a lone part is the whole, whatever dim it would be joined along.
        dims = resolve_dims(
            [None] * len(region.sizes) if len(region.coordinates) == 1 else self._config._dims, shard_shape
        )
        # A region's last coordinate is not its farthest on every axis when it wraps around the mesh's rows.
        reach = [max(axis) for axis in zip(*region.coordinates, strict=True)]
        if len(reach) != len(limits) or any(index >= limit for index, limit in zip(reach, limits, strict=True)):
            raise SpecError(
                f"the composer is for a mesh of shape {list(region.mesh_shape)}, but the tensor is on "
                f"one of shape {limits}; make the composer for that mesh"
            )
        found = [at for at in region.coordinates if at in held]
        # A line may have gaps, as a short split leaves them.
        if not found or (len(found) < len(region.coordinates) and len(region.sizes) > 1):
            gap = next(at for at in region.coordinates if at not in held)
            raise SpecError(
                f"the composer reads {len(region.coordinates)} devices, but the tensor has no shard at "
                f"{list(gap)}; give the composer the mesh shape and offset that the mapper had"
            )
        grid = Grid(len(shard_shape), dims, region.sizes if len(region.sizes) > 1 else (len(found),))
        return Join(grid, dict(zip(grid.cells(), found, strict=True)))


CppMeshToTensor = MeshToTensor


def as_composer(composer: object) -> MeshToTensor:
    if not isinstance(composer, MeshToTensor):
        raise SpecError(
            f"got {show(composer)} as the composer; make one with ConcatMeshToTensor, ConcatMesh2dToTensor "
            "or create_mesh_composer"
        )
    return composer


def join_by(
    composer: MeshToTensor, shard_shape: Sequence[int], mesh_shape: MeshShape, held: Collection[MeshCoordinate]
) -> Join:
    """Return how `composer` joins the shards that the coordinates `held` of a mesh have."""
    with naming(as_composer(composer)._maker):
        return composer._plan(shard_shape, mesh_shape, held)


@named
def create_mesh_composer(mesh_device: MeshLike, config: MeshComposerConfig) -> MeshToTensor:
    """Return the composer that applies `config` to a mesh, given as a device or as a shape."""
    return MeshToTensor(mesh_device, config)


@named
def ConcatMeshToTensor(mesh_device: MeshLike, dim: int) -> MeshToTensor:
    """Return the composer that joins the shards of all devices, taken row by row, along `dim`. Replicas repeat.

    >>> mesh = tt.MeshShape(1, 2)
    >>> twice = tt.from_numpy(np.int32([1, 2]), mesh_mapper=tt.ReplicateTensorToMesh(mesh))
    >>> tt.to_numpy(twice, mesh_composer=tt.ConcatMeshToTensor(mesh, dim=0)).tolist()
    [1, 2, 1, 2]
    """
    return _concat_on_line(mesh_device, dim, "ConcatMeshToTensor")


@named
def concat_mesh_to_tensor_composer(mesh_device: MeshLike, dim: int) -> MeshToTensor:
    """The same as `ConcatMeshToTensor`."""
    return _concat_on_line(mesh_device, dim, "concat_mesh_to_tensor_composer")


@named
def ConcatMesh2dToTensor(mesh_device: MeshLike, mesh_shape: MeshLike, dims: Sequence[int]) -> MeshToTensor:
    """Return the composer that joins the rows of `mesh_shape` along `dims[0]` and its columns along `dims[1]`."""
    config = MeshComposerConfig(two_dims(dims), as_mesh_shape(mesh_shape))
    return MeshToTensor(mesh_device, config, "ConcatMesh2dToTensor")


def _concat_on_line(mesh: MeshLike, dim: int, maker: str) -> MeshToTensor:
    return MeshToTensor(mesh, MeshComposerConfig([as_dim(dim)], as_line(mesh)), maker)
