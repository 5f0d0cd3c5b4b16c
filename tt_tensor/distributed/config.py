"""What a mapper or a composer is asked to do, before it meets a mesh."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

from tt_tensor.arguments import as_int, as_items, named, show
from tt_tensor.errors import SpecError
from tt_tensor.spec import MeshCoordinate, MeshShape, PlacementReplicate, PlacementShard
from tt_tensor.spec.mesh import as_mesh_shape
from tt_tensor.spec.topology import Placement


@dataclass(frozen=True)
class Overrides:
    """The part of a mesh that a config uses: by default, all of it."""

    shape: MeshShape | None
    offset: tuple[int, ...]

    def __str__(self) -> str:
        shape = "" if self.shape is None else f", mesh_shape_override={self.shape!r}"
        return shape + (f", mesh_offset_override={MeshCoordinate(self.offset)!r}" if self.offset else "")


@dataclass(frozen=True, init=False, repr=False)
class MeshMapperConfig:
    """One placement for each axis of a mesh, or of the `mesh_shape_override` at `mesh_offset_override` in it.

    A negative `dim` counts from the end, and no two axes may split the same one. An override that fits the mesh axis by
    axis is a submesh, which the offset can move. Any other, such as [4, 2] or [8] on a 2x4 mesh, takes the first
    devices row by row and allows no offset. The other devices hold no shard.

    >>> tt.MeshMapperConfig(row_dim=None, col_dim=-1)
    MeshMapperConfig(placements: [PlacementReplicate(), PlacementShard(-1)])
    """

    _dims: tuple[int | None, ...]
    _overrides: Overrides

    @overload
    def __init__(
        self,
        placements: Sequence[Placement],
        mesh_shape_override: MeshShape | None = None,
        mesh_offset_override: MeshCoordinate | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        row_dim: int | None = None,
        col_dim: int | None = None,
        mesh_shape_override: MeshShape | None = None,
        mesh_offset_override: MeshCoordinate | None = None,
    ) -> None: ...

    @named
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given, overrides = _bind("placements", args, kwargs)
        if "placements" in given:
            dims = [_split_dim(placement) for placement in as_items(given["placements"], "placements")]
        else:
            pair = given.get("row_dim"), given.get("col_dim")
            dims = [None if dim is None else as_dim(dim) for dim in pair]
        self.__dict__.update(_dims=tuple(dims), _overrides=overrides)

    @property
    def placements(self) -> list[Placement]:
        return [PlacementReplicate() if dim is None else PlacementShard(dim) for dim in self._dims]

    def __repr__(self) -> str:
        return f"MeshMapperConfig(placements: {self.placements}{self._overrides})"


@dataclass(frozen=True, init=False, repr=False)
class MeshComposerConfig:
    """The dimension to join along for each axis of a mesh, or of the `mesh_shape_override` in it.

    >>> tt.MeshComposerConfig([0, -1], tt.MeshShape(1, 4))
    MeshComposerConfig(dims: [0, -1], mesh_shape_override=MeshShape([1, 4]))
    """

    _dims: tuple[int, ...]
    _overrides: Overrides

    @overload
    def __init__(
        self,
        dims: Sequence[int],
        mesh_shape_override: MeshShape | None = None,
        mesh_offset_override: MeshCoordinate | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        row_dim: int,
        col_dim: int,
        mesh_shape_override: MeshShape | None = None,
        mesh_offset_override: MeshCoordinate | None = None,
    ) -> None: ...

    @named
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given, overrides = _bind("dims", args, kwargs)
        dims = as_items(given.get("dims", [given.get("row_dim"), given.get("col_dim")]), "dims")
        if any(dim is None for dim in dims):
            raise SpecError(
                f"got the dims {show(list(dims))}, but a composer needs one for each mesh axis; "
                "to take replicas once, leave the composer out, or give their axis a spare dim and a size of 1"
            )
        self.__dict__.update(_dims=tuple(as_dim(dim) for dim in dims), _overrides=overrides)

    def __repr__(self) -> str:
        return f"MeshComposerConfig(dims: {list(self._dims)}{self._overrides})"


def as_dim(dim: object) -> int:
    return as_int(dim, "a dim", -(2**31), 2**31)


def two_dims(dims: object) -> tuple[Any, ...]:
    pair = as_items(dims, "dims")
    if len(pair) != 2:
        raise SpecError(f"got dims={show(dims)}; pass two, for the mesh's rows and for its columns")
    return pair


def _split_dim(placement: object) -> int | None:
    if not isinstance(placement, Placement):
        raise SpecError(f"got the placement {show(placement)}; pass PlacementShard(dim) or PlacementReplicate()")
    return placement.dim if isinstance(placement, PlacementShard) else None


def _bind(listed: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Overrides]:
    """Name the arguments of either form of a config: a list called `listed`, or `row_dim` and `col_dim`."""
    is_listed = listed in kwargs or (args and not isinstance(args[0], numbers.Number | None))
    names = [*([listed] if is_listed else ["row_dim", "col_dim"]), "mesh_shape_override", "mesh_offset_override"]
    if len(args) > len(names) or not set(kwargs) <= set(names[len(args) :]):
        raise SpecError(f"got {len(args)} arguments and the keywords {list(kwargs)}; pass {', '.join(names)}")
    given = dict(zip(names, args, strict=False), **kwargs)
    shape = given.get("mesh_shape_override")
    offset = given.get("mesh_offset_override")
    offset = () if offset is None else tuple(MeshCoordinate(offset))
    return given, Overrides(None if shape is None else as_mesh_shape(shape), offset if any(offset) else ())
