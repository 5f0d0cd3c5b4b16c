"""Where each shard of a host tensor belongs, by a composer's word or by the tensor's own."""

import math

from tt_tensor.codec import Stored
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import BaseTensor, axes_of, host_storage, storage_of
from tt_tensor.distributed.composer import MeshToTensor, join_by
from tt_tensor.distributed.grid import Cell, Grid
from tt_tensor.errors import SpecError
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.spec import MeshCoordinate


def plan_join(tensor: BaseTensor, composer: MeshToTensor | None) -> tuple[Grid, dict[Cell, Stored]]:
    """Return how the whole tensor is cut, and the stored bytes of each cell."""
    storage = host_storage(tensor)
    rank = len(tensor.shape)
    if composer is not None:
        join = join_by(composer, tensor.shape, storage.mesh_shape, storage.shards)
        return join.grid, {cell: storage.shards[at] for cell, at in join.sources.items()}
    if len(storage.shards) == 1:
        return Grid(rank, (), ()), {(0,) * rank: storage.distinct()[0]}

    grid = true_grid(tensor)
    if grid is None:
        raise _in_doubt(tensor, "nothing says for certain how they fit together")
    shards: dict[Cell, Stored] = {}
    for cell, at in zip(grid.cells(), tensor.tensor_topology().mesh_coords(), strict=True):
        if not same_bytes(shards.setdefault(cell, storage.shards[at]), storage.shards[at]):
            raise _in_doubt(tensor, f"the one at {list(at)} is called a replica but differs from the others")
    return grid, shards


def held_coordinates(tensor: BaseTensor) -> list[MeshCoordinate]:
    """Return where on its mesh a tensor has shards, row by row, whether on the host or on a device."""
    storage = storage_of(tensor)
    return sorted(storage.shards if isinstance(storage, HostStorage) else storage.coords)


def true_grid(tensor: BaseTensor) -> Grid | None:
    """The grid that the tensor's true axes describe, if they account for each of its shards."""
    topology = tensor.tensor_topology()
    held = held_coordinates(tensor)
    sizes = tuple(topology.distribution_shape())
    coordinates = topology.mesh_coords()
    rank = len(tensor.shape)
    axes = axes_of(tensor)
    if axes is None or len(axes) != len(sizes):
        return None
    if not math.prod(sizes) == len(coordinates) == len(held) or set(coordinates) != set(held):
        return None
    dims = tuple(dim if size > 1 else None for dim, size in zip(axes, sizes, strict=True))
    split = [dim for dim in dims if dim is not None]
    return Grid(rank, dims, sizes) if len(set(split) & set(range(rank))) == len(split) else None


def _in_doubt(tensor: BaseTensor, reason: str) -> SpecError:
    storage = host_storage(tensor)
    return SpecError(
        f"the tensor has {len(storage.shards)} shards of shape {list(tensor.shape)} on a mesh of shape "
        f"{list(storage.mesh_shape)}, and {reason}; pass a composer, such as "
        "mesh_composer=ConcatMeshToTensor(mesh, dim), or take them one by one with get_device_tensors"
    )
