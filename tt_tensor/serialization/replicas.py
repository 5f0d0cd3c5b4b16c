"""Which shards are replicas. A topology's word is never taken for it: the bytes must agree."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from tt_tensor.serialization.mapping import Bytes
from tt_tensor.spec.mesh import MeshCoordinate, MeshShape
from tt_tensor.spec.tensor_spec import TensorSpec
from tt_tensor.spec.topology import PlacementReplicate, PlacementShard, TensorTopology

Shards = Mapping[MeshCoordinate, Bytes]

_COMPARED_AT_ONCE = 1 << 18


def same_bytes(first: Bytes, second: Bytes) -> bool:
    """Compare piece by piece, so as to stop early and to need no array of the full size."""
    if first is second:
        return True
    pieces = (slice(start, start + _COMPARED_AT_ONCE) for start in range(0, first.size, _COMPARED_AT_ONCE))
    return first.size == second.size and all(np.array_equal(first[piece], second[piece]) for piece in pieces)


def merge_replicas(topology: TensorTopology, shards: Shards) -> dict[MeshCoordinate, Bytes]:
    """Return `shards` in the topology's order, with one array for those that it rightly calls replicas."""
    if len(shards) == 1:
        return dict(shards)
    merged: dict[MeshCoordinate, Bytes] = {}
    firsts: dict[tuple[int, ...], Bytes] = {}
    chosen: dict[int, Bytes] = {}  # by id, so that no array is compared twice
    for at, part in _parts(topology).items():
        if (stored := shards.get(at)) is not None:
            first = firsts.setdefault(part, chosen.get(id(stored), stored))
            if id(stored) not in chosen:
                chosen[id(stored)] = first if same_bytes(first, stored) else stored
            merged[at] = chosen[id(stored)]
    return merged | {at: chosen.get(id(shards[at]), shards[at]) for at in sorted(shards) if at not in merged}


def loadable_topology(spec: TensorSpec, topology: TensorTopology, shards: Shards) -> TensorTopology:
    """Return `topology`, unless it leaves out one of the merged `shards` or calls different ones replicas.

    The ttnn after 0.81.1 refuses such a file as corrupt. Its substitute lists the shards, as copies if they are, and
    otherwise as a split of a dimension that they lack: ttnn keeps every shard, and no reader joins them unasked.
    """
    coordinates = sorted(shards)
    buffers: dict[tuple[int, ...], set[int]] = {}
    for at, part in _positions(topology):
        if at in shards:
            buffers.setdefault(part, set()).add(id(shards[at]))
    if shards.keys() <= set(topology.mesh_coords()) and all(len(group) == 1 for group in buffers.values()):
        return topology
    copies = len(set(map(id, shards.values()))) == 1
    placement = PlacementReplicate() if copies else PlacementShard(len(spec.shape))
    return TensorTopology(MeshShape([len(coordinates)]), [placement], coordinates)


def believable_axes(spec: TensorSpec, topology: TensorTopology, shards: Shards) -> tuple[int | None, ...] | None:
    """Return the dimension that each axis of `topology` splits, or None if the merged `shards` belie it."""
    rank = len(spec.shape)
    parts = _parts(topology)
    dims = [placement.dim if isinstance(placement, PlacementShard) else None for placement in topology.placements()]
    split = [dim for dim in dims if dim is not None]
    # A mapper splits only dimensions that exist, each once, and gives each part a buffer of its own.
    if len({dim % rank for dim in split if -rank <= dim < rank}) != len(split):
        return None
    if parts.keys() != shards.keys() or len(parts) != len(topology.mesh_coords()):
        return None
    pairs = {(part, id(shards[at])) for at, part in parts.items()}
    one_buffer_for_each_part = len(pairs) == len(set(parts.values())) == len(set(map(id, shards.values())))
    if spec.nbytes and not one_buffer_for_each_part:
        return None
    return tuple(None if dim is None else dim % rank for dim in dims)


def possible_axes(
    spec: TensorSpec, topology: TensorTopology, axes: tuple[int | None, ...]
) -> tuple[int | None, ...] | None:
    """Return `axes` if each axis of `topology` has one, and each dimension that they split exists and comes once."""
    split = [dim for dim in axes if dim is not None]
    are_sound = len(set(split) & set(range(len(spec.shape)))) == len(split)
    return axes if are_sound and len(axes) == len(topology.placements()) else None


def _parts(topology: TensorTopology) -> dict[MeshCoordinate, tuple[int, ...]]:
    return dict(_positions(topology))


def _positions(topology: TensorTopology) -> Iterator[tuple[MeshCoordinate, tuple[int, ...]]]:
    """For each coordinate, its position with 0 on every replicated axis: replicas have equal ones."""
    axes = (
        range(size) if isinstance(placement, PlacementShard) else [0] * size
        for placement, size in zip(topology.placements(), topology.distribution_shape(), strict=False)
    )
    return zip(topology.mesh_coords(), itertools.product(*axes), strict=False)
