"""Tensors on a mesh: taking their shards apart, splitting and joining them, and moving them to another mesh."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from tt_tensor.api.convert import mesh_tensor
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import rearrange, windows
from tt_tensor.core.placement import plan_join
from tt_tensor.core.rearrange import Piece, copy_pieces
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import (
    as_tt_tensor,
    as_tt_tensors,
    assemble,
    device_storage,
    host_storage,
    storage_of,
)
from tt_tensor.core.transfers import from_device, to_device
from tt_tensor.core.windows import Regrouping
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.distributed.composer import MeshToTensor, as_composer
from tt_tensor.distributed.grid import Cell
from tt_tensor.distributed.mapper import TensorToMesh, as_mapper, split_by
from tt_tensor.errors import DeviceError, SpecError
from tt_tensor.spec import (
    DataType,
    MemoryConfig,
    MeshCoordinate,
    MeshCoordinateRange,
    MeshShape,
    PlacementShard,
    TensorLayout,
    TensorSpec,
    TensorTopology,
)
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.mesh import as_mesh_shape
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import ceil_div

# From a split of rows to one of columns, each new shard takes a piece of each old one. Beyond this many pieces, it is
# faster to put the whole tensor together first.
_MOST_PIECES = 4096
_INTERLEAVE_FIRST = "give it an interleaved one first, with clone(tensor, memory_config=DRAM_MEMORY_CONFIG)"


@named
def get_device_tensors(tensor: Tensor) -> list[Tensor]:
    """Return a tensor for each device that holds a shard, row by row. They share the buffers of `tensor`.

    >>> tensor = tt.from_numpy(np.int32([1, 2, 3, 4]), mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=0))
    >>> [tt.to_numpy(shard).tolist() for shard in tt.get_device_tensors(tensor)]
    [[1, 2], [3, 4]]
    """
    storage = storage_of(as_tt_tensor(tensor))
    if isinstance(storage, HostStorage):
        return [assemble(Tensor, tensor.spec, HostStorage.single(storage.shards[at])) for at in sorted(storage.shards)]
    storage = device_storage(tensor)
    return [assemble(Tensor, tensor.spec, storage.share([at]), tensor.tensor_topology(), None) for at in storage.coords]


@named
def combine_device_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """Return one tensor from some of those that `get_device_tensors` gave for a device tensor."""
    shards = as_tt_tensors(tensors)
    coordinates: set[MeshCoordinate] = set()
    for index, shard in enumerate(shards):
        if shard.device() is None:
            raise DeviceError(f"tensor {index} is on the host; use from_host_shards for host tensors")
        storage = device_storage(shard)
        if storage.buffer is not device_storage(shards[0]).buffer or shard.spec != shards[0].spec:
            raise DeviceError(
                f"tensor {index} is not a shard of the same buffer and spec as tensor 0; "
                "take them all from one get_device_tensors"
            )
        if repeated := coordinates.intersection(storage.coords):
            raise SpecError(f"got the shard at {list(min(repeated))} twice; pass each once")
        coordinates.update(storage.coords)
    storage = device_storage(shards[0]).share(coordinates)
    return assemble(Tensor, shards[0].spec, storage, _listed(list(storage.coords)), None)


@named
def from_host_shards(tensors: Sequence[Tensor], mesh_shape: MeshShape) -> Tensor:
    """Return the mesh tensor whose devices hold `tensors`, row by row. Joining it takes a composer.

    >>> halves = [tt.from_numpy(np.int32([1, 2])), tt.from_numpy(np.int32([3, 4]))]
    >>> mesh = tt.MeshShape(1, 2)
    >>> tt.to_numpy(tt.from_host_shards(halves, mesh), mesh_composer=tt.ConcatMeshToTensor(mesh, dim=0)).tolist()
    [1, 2, 3, 4]
    """
    shards = as_tt_tensors(tensors)
    mesh_shape = as_mesh_shape(mesh_shape)
    if len(shards) != mesh_shape.mesh_size():
        raise SpecError(
            f"got {len(shards)} tensors for a mesh of shape {list(mesh_shape)}; "
            f"pass one for each of its {mesh_shape.mesh_size()} devices"
        )
    stored = []
    for index, shard in enumerate(shards):
        if shard.device() is not None:
            raise DeviceError(f"tensor {index} is on a device; call from_device first")
        storage = host_storage(shard)
        if len(storage.shards) != 1:
            raise SpecError(f"tensor {index} has {len(storage.shards)} shards; take it apart with get_device_tensors")
        if shard.spec != shards[0].spec:
            raise SpecError(f"tensor {index} has {shard.spec} and tensor 0 {shards[0].spec}; make them the same")
        stored += storage.distinct()
    storage = HostStorage(mesh_shape, dict(zip(MeshCoordinateRange(mesh_shape), stored, strict=True)))
    # ttnn's topology names the devices of a one-axis mesh as if it were one row.
    listed = MeshShape(1, len(shards)) if len(mesh_shape) == 1 else mesh_shape
    return assemble(Tensor, shards[0].spec, storage, _listed(list(MeshCoordinateRange(listed))), None)


def _listed(coordinates: list[MeshCoordinate]) -> TensorTopology:
    """ttnn calls any list of shards a split of dimension 0, true or not."""
    return TensorTopology(MeshShape([len(coordinates)]), [PlacementShard(0)], coordinates)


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
    split = split_by(mapper, tensor.shape)
    spec = _spec_for(split.grid.shard_shape(tensor.shape), tensor.spec.tensor_layout, _INTERLEAVE_FIRST)
    result = mesh_tensor(Tensor, spec, split, _recut(tensor.spec, shards, spec, split.cells.values()))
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
    (stored,) = _recut(tensor.spec, shards, spec, [(0,) * grid.rank]).values()
    return assemble(Tensor, spec, HostStorage.single(stored))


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
    old = as_tt_tensor(tensor).spec
    mapper = as_mapper(mapper)
    grid, shards = plan_join(from_device(tensor), mesh_composer)
    whole = grid.whole_shape(old.shape)
    split = split_by(mapper, whole)
    # Padding beyond the tile belonged to the old shards, so their alignment is not carried over.
    memory = old.memory_config if memory_config is None else memory_config
    layout = TensorLayout(old.dtype, old.tensor_layout.page_config, memory)
    spec = _spec_for(split.grid.shard_shape(whole), layout, "pass a memory_config that suits them")
    result = mesh_tensor(Tensor, spec, split, _recut(old, shards, spec, split.cells.values()))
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


def _recut(
    old: TensorSpec, shards: Mapping[Cell, Stored], new: TensorSpec, cells: Iterable[Cell]
) -> dict[Cell, Stored]:
    """Return the shards of spec `new` at `cells`, of the tensor that `shards` of spec `old` make up."""
    wanted = dict.fromkeys(cells)
    pieces = len(wanted) * math.prod(ceil_div(size, part or 1) for size, part in zip(new.shape, old.shape, strict=True))
    with Regrouping(old, new, len(wanted)) as regrouping:
        if pieces > max(_MOST_PIECES, len(wanted), len(shards)):
            origin = (0,) * len(old.shape)
            whole = _whole(old, shards)
            shards = {origin: _shard(old, shards, whole, origin, Regrouping(old, whole))}
            old = whole
        return {cell: _shard(old, shards, new, cell, regrouping) for cell in wanted}


def _shard(
    old: TensorSpec, shards: Mapping[Cell, Stored], new: TensorSpec, cell: Cell, regrouping: Regrouping
) -> Stored:
    """Return the new shard at `cell`, copied from the old shards that it overlaps."""
    box = _box_of(cell, new)
    spans = (range(span[0] // size, span[-1] // size + 1) for span, size in zip(box, old.shape, strict=True))
    overlapped = list(itertools.product(*spans)) if all(box) else []
    pieces = []
    for index, old_cell in enumerate(overlapped):
        old_box = _box_of(old_cell, old)
        common = boxes.overlap(box, old_box)
        pieces.append(Piece(index, boxes.within(common, old_box), boxes.within(common, box)))
    return copy_pieces([(shards[each], old) for each in overlapped], pieces, new, 0, regrouping)


def _whole(old: TensorSpec, cells: Iterable[Cell]) -> TensorSpec:
    """The spec that holds all shards exactly. Block floats that would share groups are held as bfloat16."""
    shape = [(last + 1) * size for last, size in zip(max(cells), old.shape, strict=True)]
    exact = not is_block_float(old.dtype) or rearrange.are_whole(windows.logical_box(old), old)
    return make_spec(shape, old.dtype if exact else DataType.BFLOAT16, old.layout, None, old.tile)


def _box_of(cell: Cell, spec: TensorSpec) -> Box:
    return tuple(range(index * size, (index + 1) * size) for index, size in zip(cell, spec.shape, strict=True))
