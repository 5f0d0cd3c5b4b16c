"""How a tensor lies on a mesh."""

from collections.abc import Sequence

from tt_tensor.arguments import as_int, as_items, expect, named, show
from tt_tensor.errors import SpecError
from tt_tensor.spec.mesh import MeshCoordinate, MeshShape
from tt_tensor.spec.value import Value


class PlacementShard(Value):
    """Split dimension `dim` of the tensor along one axis of the mesh."""

    dim: int

    @named
    def __init__(self, dim: int) -> None:
        self._freeze(dim=as_int(dim, "dim", -(2**31), 2**31))


class PlacementReplicate(Value):
    """Give the same data to every device along one axis of the mesh."""

    def __init__(self) -> None:
        self._freeze()


Placement = PlacementShard | PlacementReplicate


class TensorTopology(Value):
    """A distribution's shape, a placement for each of its axes, and the device of each of its positions, row by row."""

    _shape: MeshShape
    _placements: tuple[Placement, ...]
    _coords: tuple[MeshCoordinate, ...]

    @named
    def __init__(
        self, distribution_shape: MeshShape, placements: Sequence[Placement], mesh_coords: Sequence[MeshCoordinate]
    ) -> None:
        placements = as_items(placements, "placements")
        coords = as_items(mesh_coords, "mesh_coords")
        for placement in placements:
            if not isinstance(placement, Placement):
                raise SpecError(f"a placement is a PlacementShard or PlacementReplicate, got {show(placement)}")
        self._freeze(
            _shape=expect(distribution_shape, MeshShape, "distribution_shape"),
            _placements=placements,
            _coords=tuple(expect(at, MeshCoordinate, "each entry of mesh_coords") for at in coords),
        )

    def distribution_shape(self) -> MeshShape:
        return self._shape

    def placements(self) -> list[Placement]:
        return list(self._placements)

    def mesh_coords(self) -> list[MeshCoordinate]:
        return list(self._coords)

    def __repr__(self) -> str:
        return f"TensorTopology({self._shape}, {self.placements()}, {self.mesh_coords()})"


SINGLE_DEVICE = TensorTopology(MeshShape([1]), [PlacementReplicate()], [MeshCoordinate(0, 0)])
