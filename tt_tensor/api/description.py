"""How a tensor shows itself: as a screen of text, or as a picture."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tt_tensor.codec import Stored
from tt_tensor.core import windows
from tt_tensor.core.placement import held_coordinates, true_grid
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import BaseTensor, axes_of, host_storage, storage_of
from tt_tensor.core.transfers import download
from tt_tensor.errors import DeviceError
from tt_tensor.spec import MeshCoordinate, MeshCoordinateRange, PlacementReplicate, PlacementShard, TensorSpec, picture
from tt_tensor.spec.dtype import is_float, numpy_dtype
from tt_tensor.spec.tile import DEFAULT_TILE

_PREFIX = "Tensor("
_INDENT = " " * len(_PREFIX)
_SHARDS_SHOWN = 4
_LINES_OF_VALUES = 20
_LINE_WIDTH = 100
# NumPy's default print options. Whoever raises one has asked for more than a screen.
_THRESHOLD = 1000
_EDGE_ITEMS = 3


def as_text(tensor: BaseTensor) -> str:
    facts = _facts(tensor)
    if tensor.device() is not None:
        try:
            tensor = download(tensor, counted=False)
        except DeviceError:
            return _call(["<freed>", *facts])
    storage = host_storage(tensor)
    options = np.get_printoptions()
    room = math.inf if options["threshold"] > _THRESHOLD or options["edgeitems"] > _EDGE_ITEMS else _LINES_OF_VALUES
    if len(storage.distinct()) == 1:
        return _call([_values(storage.distinct()[0], tensor.spec, _PREFIX, room), *facts])
    return "\n".join([_call(facts), *_shards(storage, tensor.spec, room)])


def _facts(tensor: BaseTensor) -> list[str]:
    spec = tensor.spec
    facts = [f"shape={list(spec.shape)}", f"dtype={spec.dtype.name}", f"layout={spec.layout.name}"]
    if spec.tile != DEFAULT_TILE:
        facts.append(f"tile={spec.tile}")
    facts.append(f"memory_config={picture.memory_name(spec.memory_config)}")
    if spec.memory_config.is_sharded():
        facts.append(f"shards={spec.memory_config.shard_spec or spec.memory_config.nd_shard_spec}")
    if tensor.device() is not None:
        facts.append(f"device={tensor.device()}")
    if len(held_coordinates(tensor)) > 1:
        facts.append(f"mesh={list(storage_of(tensor).mesh_shape)}")
        grid = true_grid(tensor)
        if grid is None:
            facts.append("placements=unknown")
        else:
            placements = [PlacementReplicate() if dim is None else PlacementShard(dim) for dim in grid.dims]
            facts += [f"placements={placements}", f"global_shape={list(grid.whole_shape(spec.shape))}"]
    return facts


def _call(arguments: Sequence[str]) -> str:
    """Write `Tensor(arguments)`, and break its lines only between them."""
    text = _PREFIX + arguments[0]
    for argument in arguments[1:]:
        fits = len(f"{text.splitlines()[-1]}, {argument})") <= _LINE_WIDTH
        text += f", {argument}" if fits else f",\n{_INDENT}{argument}"
    return text + ")"


def _shards(storage: HostStorage, spec: TensorSpec, room: float) -> Iterator[str]:
    """The first distinct shards, as many as there is room for."""
    holders: dict[int, list[MeshCoordinate]] = {}
    for at in sorted(storage.shards):
        holders.setdefault(id(storage.shards[at]), []).append(at)
    shown = 0
    lines = 0
    for first, *replicas in itertools.islice(holders.values(), _SHARDS_SHOWN):
        label = f"  {list(first)} and {len(replicas)} more: " if replicas else f"  {list(first)}: "
        text = label + _values(storage.shards[first], spec, label, room / 2)
        lines += len(text.splitlines())
        if shown and lines > room:
            break
        shown += 1
        yield text
    if len(holders) > shown:
        yield f"  ... and {len(holders) - shown} more shards"


def _values(stored: Stored, spec: TensorSpec, prefix: str, room: float) -> str:
    """Print a shard as NumPy would. If that takes more lines than `room`, print the corners of its first matrix."""
    if 0 in spec.shape:
        return "[]"
    options = np.get_printoptions()
    brief = math.prod(spec.shape) > options["threshold"]
    rows = math.prod(min(size, 2 * options["edgeitems"]) if brief else size for size in spec.shape[:-1])
    if rows <= room:
        text = _printed(stored, spec, len(spec.shape), prefix, brief)
        if len(text.splitlines()) <= room:
            return text
    if (matrices := math.prod(spec.shape[:-2])) == 1:
        return _printed(stored, spec, len(spec.shape), prefix, brief=True)
    return f"the first of {matrices} matrices:\n{_INDENT}{_printed(stored, spec, 2, _INDENT, brief=True)}"


def _printed(stored: Stored, spec: TensorSpec, rank: int, prefix: str, brief: bool) -> str:
    """Print the last `rank` dimensions at index 0 of the others, and decode only the values that are shown."""
    options = np.get_printoptions()
    edge = options["edgeitems"]
    whole = windows.logical_box(spec)
    outer = len(whole) - rank
    box = [range(1)] * outer + list(whole[outer:])
    # Of a long dimension, take both ends and one index more, which NumPy then prints as "...".
    ends = [(span[: edge + 1], span[len(span) - edge :]) if brief and len(span) > 2 * edge else (span,) for span in box]
    dtype = np.float32 if is_float(spec.dtype) else numpy_dtype(spec.dtype)
    shown = np.empty([sum(map(len, parts)) for parts in ends], dtype)
    for corner in itertools.product(*ends):
        if all(corner):
            window = tuple(slice(-len(span), None) if span.start else slice(len(span)) for span in corner)
            windows.read(stored, spec, corner, shown[window])
    shown = shown.reshape(shown.shape[outer:])
    width = max(options["linewidth"], _LINE_WIDTH) if brief else None  # so that a row's two ends share a line
    return np.array2string(shown, width, separator=", ", prefix=prefix, threshold=0 if brief else shown.size)


def as_html(tensor: BaseTensor) -> str:
    spec = tensor.spec
    panels = picture.panels_of(spec.shape, spec.padded_shape, spec.tensor_layout)
    if storage_of(tensor).mesh_shape.mesh_size() > 1:
        panels.insert(0, _chips(tensor))
    return picture.page(as_text(tensor), panels)


def _chips(tensor: BaseTensor) -> str:
    """Draw the mesh, with one colour for the chips that hold the same slice."""
    mesh_shape = storage_of(tensor).mesh_shape
    slices = chip_slices(tensor, held_coordinates(tensor))
    colours = {text: number for number, text in enumerate(dict.fromkeys(slices.values()))}
    cells = {}
    for number, at in enumerate(MeshCoordinateRange(mesh_shape)):
        row, column = divmod(number, mesh_shape[-1])
        name = f"chip {','.join(map(str, at))}"
        if at in slices:
            cells[column, row] = picture.Label([name, *slices[at].strip("[]").split(", ")], colours[slices[at]])
        else:
            cells[column, row] = picture.Label([name], None)
    return picture.table("Each chip's slice of the whole tensor", cells)


def chip_slices(tensor: BaseTensor, coords: Sequence[MeshCoordinate]) -> dict[MeshCoordinate, str]:
    """Each chip's slice of the whole tensor, or a question mark where the tensor cannot tell."""
    topology = tensor.tensor_topology()
    axes = axes_of(tensor)
    sizes = topology.distribution_shape()
    positions = dict(zip(topology.mesh_coords(), itertools.product(*map(range, sizes)), strict=False))
    if axes is None or len(axes) != len(sizes) or any(at not in positions for at in coords):
        return dict.fromkeys(coords, "?")

    def slice_at(position: Sequence[int]) -> str:
        index = dict(zip(axes, position, strict=True))
        return as_slices([index.get(dim, 0) * size for dim, size in enumerate(tensor.shape)], tensor.shape)

    return {at: slice_at(positions[at]) for at in coords}


def as_slices(start: Sequence[int], size: Sequence[int]) -> str:
    return f"[{', '.join(f'{first}:{first + count}' for first, count in zip(start, size, strict=True))}]"
