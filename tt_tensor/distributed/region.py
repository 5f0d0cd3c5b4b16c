"""The devices that a mapper or a composer uses."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from tt_tensor.arguments import named
from tt_tensor.distributed.config import MeshComposerConfig, MeshMapperConfig, Overrides
from tt_tensor.errors import SpecError
from tt_tensor.spec import MeshCoordinate, MeshShape
from tt_tensor.spec.mesh import as_mesh_shape


class _Device(Protocol):
    @property
    def shape(self) -> MeshShape: ...


MeshLike = MeshShape | Sequence[int] | _Device
Config = TypeVar("Config", bound=MeshMapperConfig | MeshComposerConfig)


@dataclass(frozen=True)
class Region:
    """A distribution of shape `sizes`, whose positions lie, row by row, at `coordinates` of a mesh."""

    mesh_shape: MeshShape
    sizes: tuple[int, ...]
    coordinates: tuple[MeshCoordinate, ...]


class ConfigOnMesh(Generic[Config]):
    """What mappers and composers share. `maker` is the function that made it, the subject of its later errors."""

    def __init__(self, mesh: MeshLike, config: Config, maker: str) -> None:
        self._config = config
        self._maker = maker
        self._region = find_region(mesh, config._overrides, len(config._dims))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (self._config, self._region) == (other._config, other._region)

    def __hash__(self) -> int:
        return hash((self._config, self._region.mesh_shape))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._region.mesh_shape!r}, {self._config!r})"


def region_of(mapper_or_composer: ConfigOnMesh[Config]) -> Region:
    return mapper_or_composer._region


def find_region(mesh: MeshLike, overrides: Overrides, axis_count: int) -> Region:
    """A distribution that fits the mesh axis by axis is a submesh; any other takes the first devices, row by row."""
    mesh_shape = as_mesh_shape(mesh)
    limits = list(mesh_shape)
    sizes = limits if overrides.shape is None else list(overrides.shape)
    if math.prod(sizes) > math.prod(limits):
        raise SpecError(
            f"the mesh shape {sizes} has {math.prod(sizes)} devices; "
            f"on a mesh of shape {limits}, pass one with at most {math.prod(limits)}"
        )
    if axis_count != len(sizes):
        raise SpecError(
            f"the config describes {axis_count} axes, but the mesh shape {sizes} has {len(sizes)}; "
            "give one entry for each axis, or a mesh_shape_override that has as many"
        )

    offset = list(overrides.offset) or [0] * len(limits)
    if len(sizes) == len(offset) == len(limits) and all(
        start + size <= limit for start, size, limit in zip(offset, sizes, limits, strict=True)
    ):
        ranges = [range(start, start + size) for start, size in zip(offset, sizes, strict=True)]
    elif any(offset):
        raise SpecError(
            f"a submesh of shape {sizes} at offset {offset} does not fit in the mesh of shape {limits}; "
            "give all three the same number of axes, and keep offset plus size within the mesh on each"
        )
    else:
        ranges = [range(limit) for limit in limits]
    used = itertools.islice(itertools.product(*ranges), math.prod(sizes))
    return Region(mesh_shape, tuple(sizes), tuple(map(MeshCoordinate, used)))


def as_line(mesh: MeshLike) -> MeshShape:
    """The shape that treats all of a mesh's devices as one axis."""
    return MeshShape([math.prod(as_mesh_shape(mesh))])


@named
def compute_distribution_to_mesh_mapping(distribution_shape: MeshShape, mesh_shape: MeshShape) -> list[MeshCoordinate]:
    """Return the mesh coordinate of each position of a distribution, row by row.

    >>> [tuple(at) for at in tt.compute_distribution_to_mesh_mapping(tt.MeshShape([3]), tt.MeshShape(2, 2))]
    [(0, 0), (0, 1), (1, 0)]
    """
    shape = as_mesh_shape(distribution_shape)
    region = find_region(mesh_shape, Overrides(shape, ()), len(shape))
    return list(region.coordinates)
