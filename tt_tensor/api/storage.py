"""Where a host tensor's bytes are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tt_tensor.codec import Stored as Stored
from tt_tensor.spec import MeshCoordinate, MeshShape

ORIGIN = MeshCoordinate([0, 0])
_ONE_DEVICE = MeshShape(1, 1)


@dataclass(eq=False, slots=True)
class HostStorage:
    """Read-only stored bytes for each coordinate that holds a shard. Replicas are one array object."""

    mesh_shape: MeshShape
    shards: Mapping[MeshCoordinate, Stored]

    @staticmethod
    def single(stored: Stored) -> "HostStorage":
        return HostStorage(_ONE_DEVICE, {ORIGIN: stored})

    def distinct(self) -> list[Stored]:
        """Each buffer once, however many replicas share it."""
        return list({id(stored): stored for stored in self.shards.values()}.values())

    def map(self, change: Callable[[Stored], Stored]) -> "HostStorage":
        """Apply `change` once to each buffer, so that replicas stay replicas."""
        changed = {id(stored): change(stored) for stored in self.distinct()}
        return HostStorage(self.mesh_shape, {at: changed[id(stored)] for at, stored in self.shards.items()})

    def __reduce__(self) -> tuple[Callable[..., "HostStorage"], tuple[object, ...]]:
        return _unpickle, (self.mesh_shape, dict(self.shards))


def _unpickle(mesh_shape: MeshShape, shards: Mapping[MeshCoordinate, Stored]) -> HostStorage:
    for stored in shards.values():
        stored.flags.writeable = False
    return HostStorage(mesh_shape, shards)
