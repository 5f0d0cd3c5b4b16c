"""Hypothesis strategies. All that they draw is valid, and their sizes crowd around the edges of faces and tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tt_tensor import distributed, extras
from tt_tensor.api import Tensor, from_numpy
from tt_tensor.arguments import as_int, expect, named
from tt_tensor.distributed import MeshMapperConfig, TensorToMesh
from tt_tensor.spec import (
    BufferType,
    DataType,
    Layout,
    MemoryConfig,
    MeshCoordinate,
    MeshShape,
    NdShardSpec,
    PlacementReplicate,
    PlacementShard,
    Shape,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    TensorSpec,
    Tile,
)
from tt_tensor.spec.cores import rectangle
from tt_tensor.spec.dtype import is_float, numpy_dtype
from tt_tensor.spec.shape import as_matrix
from tt_tensor.spec.shard_forms import room
from tt_tensor.spec.tensor_layout import layout_for
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.tile import FACE_SIZE, TILE_HEIGHTS, TILE_WIDTHS
from tt_tensor.spec.value import ceil_div, round_up

if TYPE_CHECKING:
    from hypothesis import strategies as st
else:
    st = extras.require("hypothesis.strategies", extra="testing")

T = TypeVar("T")

_EDGE_SIZES = (1, 2, 8, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 96, 128)
_MAX_OUTER_SIZE = 4
_MAX_GRID_SIDE = 8  # Every board has at least 8x8 compute cores.
_MAX_MESH_SIDE = 4


def dtypes() -> st.SearchStrategy[DataType]:
    """Draw any of the ten dtypes."""
    return st.sampled_from(DataType)


def tiles() -> st.SearchStrategy[Tile]:
    """Draw any tile: every height and width, transposed or not."""
    shapes = [(height, width) for height in reversed(TILE_HEIGHTS) for width in reversed(TILE_WIDTHS)]
    return st.sampled_from([*map(Tile, shapes), *(Tile(shape, True) for shape in shapes if shape[0] >= FACE_SIZE)])


@named
def shapes(*, min_rank: int = 0, max_rank: int = 4, min_size: int = 1, max_size: int = 96) -> st.SearchStrategy[Shape]:
    """Draw a shape. Dimensions before the last two stay small, so that its tensors are quick to make."""
    min_rank = as_int(min_rank, "min_rank", 0, 33)
    min_size = as_int(min_size, "min_size")
    ranks = st.integers(min_rank, as_int(max_rank, "max_rank", min_rank, 33))
    inner = st.integers(min_size, as_int(max_size, "max_size", min_size))
    inner |= st.sampled_from([min_size, *(size for size in _EDGE_SIZES if min_size < size <= max_size)])
    outer = st.integers(min_size, max(min_size, min(max_size, _MAX_OUTER_SIZE)))
    return ranks.flatmap(lambda rank: st.tuples(*[outer] * (rank - 2), *[inner] * min(rank, 2))).map(Shape)


@st.composite
def memory_configs(
    draw: st.DrawFn, shape: Sequence[int], layout: Layout = Layout.TILE, tile: Tile | None = None
) -> MemoryConfig:
    """Draw a memory config that suits `shape` in `layout`: interleaved, or height, width, block or ND sharded in L1."""
    plain = make_spec(shape, DataType.BFLOAT16, layout, None, tile)
    padded = plain.padded_shape
    kind = draw(st.sampled_from(TensorMemoryLayout))
    if kind is TensorMemoryLayout.INTERLEAVED or not plain.nbytes:
        return MemoryConfig(buffer_type=draw(st.sampled_from([BufferType.DRAM, BufferType.L1])))

    side = st.integers(1, _MAX_GRID_SIDE)
    grid = rectangle(draw(side), draw(side))
    orientation = draw(st.sampled_from(ShardOrientation))
    units = [1] * len(padded) + (plain.tile.tile_shape if layout is Layout.TILE else [1, 1])
    if kind is TensorMemoryLayout.ND_SHARDED:
        steps = units[-len(padded) :]
        sizes = [step * draw(st.integers(1, size // step)) for size, step in zip(padded, steps, strict=True)]
        return MemoryConfig(BufferType.L1, NdShardSpec(sizes, grid, orientation))
    sizes = list(map(round_up, map(ceil_div, as_matrix(padded), room(kind, grid, orientation)), units[-2:]))
    return MemoryConfig(kind, BufferType.L1, ShardSpec(grid, sizes, orientation))


@st.composite
@named
def specs(
    draw: st.DrawFn,
    *,
    shape: Sequence[int] | st.SearchStrategy[Sequence[int]] | None = None,
    dtype: DataType | st.SearchStrategy[DataType] | None = None,
    layout: Layout | None = None,
    tile: Tile | st.SearchStrategy[Tile] | None = None,
    memory_config: MemoryConfig | None = None,
) -> TensorSpec:
    """Draw a spec. An argument fixes that part of it, and the parts left out are drawn to suit."""
    if layout is not None:
        expect(layout, Layout, "layout")
    elif tile is not None:
        layout = Layout.TILE
    fitting = [kind for kind in DataType if layout is None or layout in _layouts_of(kind)]
    dims = _given(draw, shape, shapes())
    kind = _given(draw, dtype, st.sampled_from(fitting))
    layout = _given(draw, layout, st.sampled_from(_layouts_of(expect(kind, DataType, "dtype"))))
    page = _given(draw, tile, tiles()) if layout is Layout.TILE or tile is not None else None
    return make_spec(dims, kind, layout, _given(draw, memory_config, memory_configs(dims, layout, page)), page)


@st.composite
@named
def arrays(draw: st.DrawFn, shape: Sequence[int], dtype: DataType) -> NDArray[Any]:
    """Draw a NumPy array that `from_numpy` converts to `dtype` with no error and no warning.

    Integers cover their dtype's range. Floats are finite float32 of mixed magnitudes, which `dtype` will round.
    """
    shape = Shape(shape)
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    if not is_float(expect(dtype, DataType, "dtype")):
        limits = np.iinfo(numpy_dtype(dtype))
        return np.asarray(random.integers(limits.min, limits.max, shape, numpy_dtype(dtype), endpoint=True))
    spread = draw(st.integers(0, 12))
    values = np.ldexp(random.uniform(-1, 1, shape), random.integers(-spread, spread + 1, shape, np.int32))
    largest = float(ml_dtypes.finfo(numpy_dtype(dtype)).max)  # type: ignore[no-untyped-call,unused-ignore]
    return np.asarray(np.clip(values, -largest, largest), np.float32)


@st.composite
@named
def tensors(draw: st.DrawFn, spec: TensorSpec | st.SearchStrategy[TensorSpec] | None = None) -> Tensor:
    """Draw a plain host tensor with the given spec, or with any."""
    chosen = expect(_given(draw, spec, specs()), TensorSpec, "spec")
    return from_numpy(draw(arrays(chosen.shape, chosen.dtype)), spec=chosen, mesh_mapper=None)


@st.composite
def mappers(draw: st.DrawFn, shape: Sequence[int]) -> TensorToMesh:
    """Draw a mapper that splits a tensor of `shape` evenly: on a line, a 2D or 3D mesh, or a submesh of one."""
    shape = Shape(shape)
    dims = draw(_split_dims(len(shape)))
    counts = [
        [count for count in range(1, 2 * _MAX_MESH_SIDE + 1) if dim is None or shape[dim] % count == 0] for dim in dims
    ]
    return draw(_mappers_of(dims, [draw(st.sampled_from(choices)) for choices in counts]))


@st.composite
@named
def mesh_tensors(draw: st.DrawFn, spec: TensorSpec | st.SearchStrategy[TensorSpec] | None = None) -> Tensor:
    """Draw a host tensor on a mesh, each of whose shards has the shape, dtype, layout, tile and memory of `spec`."""
    shard = expect(_given(draw, spec, specs(shape=shapes(max_size=40))), TensorSpec, "spec")
    dims = draw(_split_dims(len(shard.shape)))
    sizes = [draw(st.integers(1, _MAX_MESH_SIDE)) for _ in dims]
    whole = list(shard.shape)
    for dim, size in zip(dims, sizes, strict=True):
        if dim is not None:
            whole[dim] *= size
    return from_numpy(
        draw(arrays(whole, shard.dtype)),
        shard.dtype,
        layout=shard.layout,
        tile=shard.tile if shard.layout is Layout.TILE else None,
        memory_config=shard.memory_config,
        mesh_mapper=draw(_mappers_of(dims, sizes)),
    )


def _given(draw: st.DrawFn, argument: T | st.SearchStrategy[T] | None, default: st.SearchStrategy[T]) -> T:
    if argument is None:
        return draw(default)
    return draw(argument) if isinstance(argument, st.SearchStrategy) else argument


def _layouts_of(dtype: DataType) -> list[Layout]:
    return [layout for layout in Layout if layout_for(dtype, layout) is layout]


@st.composite
def _split_dims(draw: st.DrawFn, rank: int) -> list[int | None]:
    """For each of one to three mesh axes, a dim that no other has, counted from either end, or None."""
    dims = draw(st.permutations([*range(rank), None, None]))[: draw(st.integers(1, 3))]
    return [dim - rank if dim is not None and draw(st.booleans()) else dim for dim in dims]


@st.composite
def _mappers_of(draw: st.DrawFn, dims: list[int | None], sizes: list[int]) -> TensorToMesh:
    placements = [PlacementReplicate() if dim is None else PlacementShard(dim) for dim in dims]
    devices = math.prod(sizes)
    if draw(st.booleans()):  # A 2D mesh of as many devices, taken row by row.
        rows = draw(st.sampled_from([rows for rows in range(1, devices + 1) if devices % rows == 0]))
        mesh = [rows, devices // rows]
        offset = None
    else:
        spare = [draw(st.integers(0, 2)) for _ in sizes]
        mesh = [size + more for size, more in zip(sizes, spare, strict=True)]
        offset = MeshCoordinate([draw(st.integers(0, more)) for more in spare])
    return distributed.create_mesh_mapper(MeshShape(mesh), MeshMapperConfig(placements, MeshShape(sizes), offset))
