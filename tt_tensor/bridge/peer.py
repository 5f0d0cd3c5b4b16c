"""The installed ttnn, and its specs and mappers as ours. What we cannot express raises a `SpecError`."""

import functools
import importlib
import json
from typing import Any

from tt_tensor.api.tensor import Tensor
from tt_tensor.distributed import MeshMapperConfig, TensorToMesh
from tt_tensor.distributed.region import region_of
from tt_tensor.errors import SpecError
from tt_tensor.extras import MissingExtraError
from tt_tensor.spec import (
    DataType,
    Layout,
    MemoryConfig,
    MeshCoordinate,
    MeshShape,
    PlacementReplicate,
    PlacementShard,
    TensorSpec,
    TensorTopology,
    Tile,
)
from tt_tensor.spec.tensor_spec import make_spec

_TESTED_RELEASES = ("0.77.0", "0.81.1")
_MEMORY_FIELDS = {
    "buffer_type",
    "created_with_nd_shard_spec",
    "memory_layout",
    "nd_shard_spec",
    "per_core_allocation",
    "range_lockstep_allocation",
    "shard_spec",
}
_SPLITS_EVENLY = 2**10 * 3**2 * 5 * 7  # a size that each axis of any real mesh divides


def import_ttnn() -> Any:
    try:
        return importlib.import_module("ttnn")
    except ImportError as error:
        raise MissingExtraError(f"this needs ttnn ({error}); use the Python that your model runs in") from error


def is_stand_in(ttnn: Any) -> bool:
    """Whether `import ttnn` gave tt_tensor itself, as under `tt-tensor run`."""
    return issubclass(ttnn.Tensor, Tensor)


def has_several_hosts(ttnn: Any) -> bool:
    return bool(ttnn.distributed_context_is_initialized()) and int(ttnn.distributed_context_get_size()) > 1


@functools.cache
def is_tested_release() -> bool:
    from importlib import metadata  # slow to import

    try:
        return metadata.version("ttnn") in _TESTED_RELEASES
    except metadata.PackageNotFoundError:
        return False


def our_dtype(dtype: Any) -> DataType:
    if dtype.name not in DataType.__members__:
        raise SpecError(f"tt_tensor has no dtype {dtype.name}")
    return DataType[dtype.name]


def our_layout(layout: Any) -> Layout:
    if layout.name not in Layout.__members__:
        raise SpecError(f"tt_tensor has no layout {layout.name}")
    return Layout[layout.name]


def our_tile(tile: Any) -> Tile:
    ours = Tile(tile.tile_shape, tile.transpose_of_faces)
    if list(tile.face_shape) != ours.face_shape:
        raise SpecError(f"tt_tensor has no tile with faces of {list(tile.face_shape)}")
    return ours


def our_memory_config(config: Any) -> MemoryConfig:
    nd = config.nd_shard_spec
    return _memory_config(config.to_json(), () if nd is None else tuple(nd.shard_shape))


@functools.lru_cache(maxsize=256)
def _memory_config(text: str, nd_shape: tuple[int, ...]) -> MemoryConfig:
    fields = json.loads(text)
    if unknown := sorted(name for name in fields.keys() - _MEMORY_FIELDS if fields[name]):
        raise SpecError(f"tt_tensor has no memory config with {', '.join(unknown)}")
    if fields.get("nd_shard_spec"):
        fields["nd_shard_spec"]["shard_shape"] = nd_shape  # ttnn writes a message in its place
    return MemoryConfig.from_json(json.dumps(fields))


def our_spec(spec: Any, padded_shape: Any = None) -> TensorSpec:
    layout = our_layout(spec.layout)
    tile = our_tile(spec.tile) if layout is Layout.TILE else None
    arguments = tuple(spec.shape), our_dtype(spec.dtype), layout, our_memory_config(spec.memory_config), tile
    plain = make_spec(*arguments)
    if padded_shape is None or tuple(padded_shape) == tuple(plain.padded_shape):
        return plain
    return make_spec(*arguments, tuple(padded_shape))


def our_topology(topology: Any) -> TensorTopology:
    return TensorTopology(
        MeshShape(list(topology.distribution_shape())),
        [PlacementShard(p.dim) if hasattr(p, "dim") else PlacementReplicate() for p in topology.placements()],
        [MeshCoordinate(list(at)) for at in topology.mesh_coords()],
    )


def our_mapper(ttnn: Any, mapper: Any) -> TensorToMesh:
    """ttnn's mappers do not tell their mesh, so watch where one sends a tensor that has no elements."""
    import torch

    if isinstance(mapper, ttnn.ReplicateTensorToMeshWrapper):
        mapper = mapper.unwrap()
    try:
        dims = [placement.dim for placement in mapper.config().placements if hasattr(placement, "dim")]
        # The empty dimension lies between those that count from the front and those that count from the back.
        front = max([0, *(dim + 1 for dim in dims)])
        back = -min([0, *dims])
        shape = [1] * front + [0] + [1] * back
        for dim in dims:
            shape[dim] = _SPLITS_EVENLY
        probe = ttnn.Tensor(torch.empty(shape, dtype=torch.float32, device="cpu"), mesh_mapper=mapper)
    except (AttributeError, TypeError, RuntimeError):
        raise SpecError("this mapper does not show how it deals out shards") from None
    topology = our_topology(probe.tensor_topology())
    config = MeshMapperConfig(topology.placements(), topology.distribution_shape(), topology.mesh_coords()[0])
    ours = TensorToMesh(MeshShape(list(probe.host_buffer().shape())), config)
    if list(region_of(ours).coordinates) != topology.mesh_coords():
        raise SpecError("this mapper deals out shards in an order that tt_tensor's do not")
    return ours
