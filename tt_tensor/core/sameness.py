"""The one judge of "the same tensor". Each function returns a phrase that says what differs, or None."""

from tt_tensor.core.storage import ONE_DEVICE
from tt_tensor.core.tensor import BaseTensor, axes_of, host_storage
from tt_tensor.distributed.grid import Cell, Grid
from tt_tensor.distributed.mapper import TensorToMesh, split_by
from tt_tensor.distributed.region import region_of
from tt_tensor.errors import SpecError, collected_warnings
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.spec import DRAM_MEMORY_CONFIG, DataType, Layout, MemoryConfig, MeshCoordinate, TensorSpec
from tt_tensor.spec.tensor_layout import layout_for
from tt_tensor.spec.tensor_spec import make_spec

# The alignment is not among them, since ttnn releases spell one padded shape in several ways.
_SPEC_FIELDS = ("shape", "dtype", "layout", "tile", "memory_config", "padded_shape")


def difference_from_tensor(cached: BaseTensor, fresh: BaseTensor) -> str | None:
    """Compare with a tensor that was just converted. Where `cached` has lost its placement, its bytes decide."""
    old, new = host_storage(cached), host_storage(fresh)
    if difference := _different("mesh", list(old.mesh_shape), list(new.mesh_shape)):
        return difference
    comparable = axes_of(cached) is not None and len(cached.shape) == len(fresh.shape)
    if old.shards.keys() != new.shards.keys() or (comparable and cells_of(cached) != cells_of(fresh)):
        return f"it has {_placement(cached)}, not {_placement(fresh)}"
    if difference := _spec_difference(cached.spec, fresh.spec):
        return difference
    first_replicas = {(id(old.shards[at]), id(new.shards[at])): at for at in reversed(list(new.shards))}
    for at in sorted(first_replicas.values()):
        if not same_bytes(old.shards[at], new.shards[at]):
            return "it has other values" + (f" in the shard at {list(at)}" if len(new.shards) > 1 else "")
    return None


def difference_from_arguments(
    cached: BaseTensor,
    dtype: DataType | None,
    layout: Layout | None,
    memory_config: MemoryConfig | None,
    mapper: TensorToMesh | None,
) -> str | None:
    """Compare with what the arguments alone say. Shape and values, and the dtype if none is given, can be any."""
    dtype = dtype or cached.dtype
    return (
        _different("dtype", cached.dtype, dtype)
        or _different("layout", cached.layout, layout or layout_for(dtype))
        or _mapper_difference(cached, mapper)
        or _memory_difference(cached.spec, memory_config or DRAM_MEMORY_CONFIG)
    )


def difference_from_shape(cached: BaseTensor, shape: tuple[int, ...] | None) -> str | None:
    """Compare with the shape of a source, if it is known, before any mapper has split it."""
    if shape is None or axes_of(cached) is None:
        return None
    return _different("shape", list(grid_of(cached).whole_shape(cached.shape)), list(shape))


def _mapper_difference(cached: BaseTensor, mapper: TensorToMesh | None) -> str | None:
    mesh_shape = region_of(mapper).mesh_shape if mapper else ONE_DEVICE
    if difference := _different("mesh", list(host_storage(cached).mesh_shape), list(mesh_shape)):
        return difference
    if mapper is None:
        return None
    if axes_of(cached) is None:
        return "it does not record how its shards are placed"
    try:
        with collected_warnings():  # about a split that is only being tried
            same = split_by(mapper, grid_of(cached).whole_shape(cached.shape)).cells == cells_of(cached)
    except SpecError:
        same = False
    return None if same else f"it has {_placement(cached)}, which is not what {mapper} gives"


def _memory_difference(spec: TensorSpec, memory_config: MemoryConfig) -> str | None:
    try:  # in a spec, a config gains the other form of its shards
        completed = make_spec(spec.shape, spec.dtype, spec.layout, memory_config, spec.tile, spec.padded_shape)
    except SpecError:
        return f"it has the memory config {spec.memory_config}, and its shape does not suit {memory_config}"
    return _different("memory config", spec.memory_config, completed.memory_config)


def _spec_difference(old: TensorSpec, new: TensorSpec) -> str | None:
    differences = (_different(name.replace("_", " "), getattr(old, name), getattr(new, name)) for name in _SPEC_FIELDS)
    return next(filter(None, differences), None)


def _different(name: str, old: object, new: object) -> str | None:
    return None if old == new else f"it has the {name} {old}, not {new}"


def grid_of(tensor: BaseTensor) -> Grid:
    return Grid(len(tensor.shape), axes_of(tensor) or (), tuple(tensor.tensor_topology().distribution_shape()))


def cells_of(tensor: BaseTensor) -> dict[MeshCoordinate, Cell]:
    """Which part of the whole each device holds. Mappers that are spelled otherwise but act alike agree on this."""
    return dict(zip(tensor.tensor_topology().mesh_coords(), grid_of(tensor).cells(), strict=True))


def _placement(tensor: BaseTensor) -> str:
    topology = tensor.tensor_topology()
    start = list(min(host_storage(tensor).shards))
    return f"the placements {topology.placements()} over {list(topology.distribution_shape())} devices from {start}"
