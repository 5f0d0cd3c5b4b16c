"""Giving a tensor other shards, from its stored bytes."""

from collections.abc import Sequence

from tt_tensor.api.conversion.shards import mesh_tensor
from tt_tensor.api.mesh.recutting import recut
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.core.joining import plan_join
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import as_tt_tensor
from tt_tensor.core.transfers import from_device, to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.distributed.composer import MeshToTensor, as_composer
from tt_tensor.distributed.mapper import TensorToMesh, as_mapper
from tt_tensor.errors import SpecError
from tt_tensor.spec import MemoryConfig, TensorLayout, TensorSpec

_INTERLEAVE_FIRST = "give it an interleaved one first, with clone(tensor, memory_config=DRAM_MEMORY_CONFIG)"


@named
@queued
def distribute_tensor(tensor: Tensor, mapper: TensorToMesh, mesh_device: MeshDevice | None = None) -> Tensor:
    """Return `tensor` split as `mapper` says: on the host, or on `mesh_device` if one is given.

    Warns if block floats change, as they can where a shard starts inside a group of sixteen.

    >>> tt.distribute_tensor(tt.from_numpy(np.ones((2, 8))), tt.ShardTensorToMesh(tt.MeshShape(1, 4), dim=1)).shape
    Shape([2, 2])
    """
    _, shards = plan_join(from_device(tensor), None)
    if len(shards) > 1:
        raise SpecError(
            f"the tensor is split into {len(shards)} shards already; use redistribute to split it another way"
        )
    split = as_mapper(mapper)._split(tensor.shape)
    spec = _spec_for(split.grid.shard_shape(tensor.shape), tensor.spec.tensor_layout, _INTERLEAVE_FIRST)
    result = mesh_tensor(Tensor, spec, split, recut(tensor.spec, shards, spec, split.cells.values()))
    return result if mesh_device is None else to_device(result, mesh_device, spec.memory_config)


@named
@queued
def aggregate_tensor(tensor: Tensor, composer: MeshToTensor) -> Tensor:
    """Return the shards of `tensor` joined into one host tensor, of the same dtype, layout and memory config.

    Warns if block floats change, as they can where two shards come to share a group of sixteen.

    >>> mesh = tt.MeshShape(1, 4)
    >>> shards = tt.from_numpy(np.ones((2, 8)), mesh_mapper=tt.ShardTensorToMesh(mesh, dim=1))
    >>> tt.aggregate_tensor(shards, tt.ConcatMeshToTensor(mesh, dim=0)).shape
    Shape([8, 2])
    """
    grid, shards = plan_join(from_device(tensor), as_composer(composer))
    spec = _spec_for(grid.whole_shape(tensor.shape), tensor.spec.tensor_layout, _INTERLEAVE_FIRST)
    (stored,) = recut(tensor.spec, shards, spec, [(0,) * grid.rank]).values()
    return Tensor._of(spec, HostStorage.single(stored))


@named
@queued
def redistribute(
    tensor: Tensor,
    mapper: TensorToMesh,
    mesh_device: MeshDevice | None = None,
    *,
    mesh_composer: MeshToTensor | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Return the whole of a mesh tensor split as `mapper` says: on the host, or on `mesh_device` if one is given.

    `mesh_composer` says how the old shards fit together, where the tensor cannot. `memory_config` replaces the
    tensor's own, as a sharded one must when the shards change shape. Warns if block floats change.

    This, `distribute_tensor` and `aggregate_tensor` keep the dtype, layout and tile, and fill padding with zeros. They
    move whole tiles and whole groups as bytes, and decode the rest in bands, so a host tensor costs little memory
    besides the result. A device tensor is read to the host first. Shards that stay the same share their buffers.

    >>> on_eight = tt.from_numpy(np.ones((2, 64)), mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 8), dim=1))
    >>> tt.redistribute(on_eight, tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=1)).shape
    Shape([2, 32])
    """
    old, mapper = as_tt_tensor(tensor).spec, as_mapper(mapper)
    grid, shards = plan_join(from_device(tensor), mesh_composer)
    whole = grid.whole_shape(old.shape)
    split = mapper._split(whole)
    # Padding beyond the tile belonged to the old shards, so their alignment is not carried over.
    memory = old.memory_config if memory_config is None else memory_config
    layout = TensorLayout(old.dtype, old.tensor_layout.page_config, memory)
    spec = _spec_for(split.grid.shard_shape(whole), layout, "pass a memory_config that suits them")
    result = mesh_tensor(Tensor, spec, split, recut(old, shards, spec, split.cells.values()))
    return result if mesh_device is None else to_device(result, mesh_device, spec.memory_config)


def _spec_for(shape: Sequence[int], layout: TensorLayout, way_out: str) -> TensorSpec:
    try:
        return TensorSpec(shape, layout)
    except SpecError as error:
        if not layout.memory_config.is_sharded():
            raise
        raise SpecError(
            f"the tensor's memory config cannot hold shards of shape {list(shape)} ({error}); {way_out}"
        ) from error
