"""Strategies for specs and tensors. All that they draw is valid, and each of their arguments may be a strategy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tt_tensor import distributed
from tt_tensor.api import Tensor, from_numpy
from tt_tensor.arguments import as_int, expect, named
from tt_tensor.device.boards import Arch, Board, board_named
from tt_tensor.device.pages import paging_of
from tt_tensor.distributed import MeshMapperConfig, TensorToMesh
from tt_tensor.errors import DeviceError, SpecError
from tt_tensor.spec import (
    DRAM_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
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
from tt_tensor.spec.dtype import DataTypeLike, as_dtype
from tt_tensor.spec.shape import as_matrix
from tt_tensor.spec.shard_forms import room
from tt_tensor.spec.tensor_layout import layout_for
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.tile import DEFAULT_TILE, FACE_SIZE, TILE_HEIGHTS, TILE_SIZE, TILE_WIDTHS
from tt_tensor.spec.value import ceil_div, round_up
from tt_tensor.testing.drawing import ONE_IN_FOUR, Drawable, as_strategy, choice, drawn, hypothesis, st, suiting
from tt_tensor.testing.values import arrays

_MAX_OUTER_SIZE = 4
_MOST_SIZES_LISTED = 1024
_GRID_OF_ANY_BOARD = (8, 8)
_MAX_MESH_SIDE = 4
_USUAL_RANKS = [2, 3, 4] * 4
_DTYPES = choice([*DataType, *[DataType.BFLOAT16, DataType.BFLOAT8_B] * 2])
_LAYOUTS = choice([Layout.ROW_MAJOR, *[Layout.TILE] * 4])
_MEMORY_LAYOUTS = choice([TensorMemoryLayout.INTERLEAVED, *TensorMemoryLayout])


def dtypes() -> st.SearchStrategy[DataType]:
    """Draw any of the ten dtypes."""
    return st.sampled_from(DataType)


def tiles() -> st.SearchStrategy[Tile]:
    """Draw any tile: every height and width, transposed or not."""
    shapes = [(height, width) for height in reversed(TILE_HEIGHTS) for width in reversed(TILE_WIDTHS)]
    return st.sampled_from([*map(Tile, shapes), *(Tile(shape, True) for shape in shapes if shape[0] >= FACE_SIZE)])


@named
def shapes(
    *,
    min_rank: Drawable[int] = 0,
    max_rank: Drawable[int] = 4,
    min_size: Drawable[int] = 1,
    max_size: Drawable[int] = 128,
) -> st.SearchStrategy[Shape]:
    """Draw a shape. Its last two sizes are often whole tiles, or next to the edge of a face or a tile.

    The other dimensions stay small, so that its tensors are quick to make.
    """
    bounds = (min_rank, max_rank, min_size, max_size)
    if any(isinstance(bound, st.SearchStrategy) for bound in bounds):
        return st.tuples(*map(as_strategy, bounds)).flatmap(lambda values: _shapes(*values))
    return _shapes(*bounds)


def _shapes(min_rank: object, max_rank: object, min_size: object, max_size: object) -> st.SearchStrategy[Shape]:
    least_rank = as_int(min_rank, "min_rank", 0, 33)
    ranks = range(least_rank, as_int(max_rank, "max_rank", least_rank, 33) + 1)
    least = as_int(min_size, "min_size")
    most = as_int(max_size, "max_size", least)
    often = sorted([*ranks, *(rank for rank in _USUAL_RANKS if rank in ranks)])
    outer = [least, least, *range(least, max(least, min(most, _MAX_OUTER_SIZE)) + 1)]
    return _shape(choice(often), choice(outer), _sizes(least, most))


@st.composite
def _shape(
    draw: st.DrawFn, ranks: st.SearchStrategy[int], outer: st.SearchStrategy[int], inner: st.SearchStrategy[int]
) -> Shape:
    rank = draw(ranks)
    return Shape([draw(outer if dim < rank - 2 else inner) for dim in range(rank)])


def _sizes(least: int, most: int) -> st.SearchStrategy[int]:
    """Any size, whole tiles, and the sizes around a face's edge. The list is sorted, so that a size shrinks."""
    sizes = range(least, most + 1)
    if len(sizes) > _MOST_SIZES_LISTED:
        return _sizes(least, least + _MOST_SIZES_LISTED - 1) | st.integers(least, most)
    whole_tiles = [size for size in sizes if size and size % TILE_SIZE == 0]
    several_tiles = whole_tiles[1:]
    near_faces = [size for size in sizes if size % FACE_SIZE in (0, 1, FACE_SIZE - 1)]
    return choice(sorted([*sizes, *(whole_tiles + several_tiles) * TILE_SIZE, *near_faces * 3]))


_SHAPES = shapes()
_SHARD_SHAPES = shapes(max_size=64)


@st.composite
@named
def memory_configs(
    draw: st.DrawFn,
    shape: Drawable[Sequence[int]],
    layout: Drawable[Layout] = Layout.TILE,
    tile: Drawable[Tile] | None = None,
    *,
    board: Drawable[str] | None = None,
) -> MemoryConfig:
    """Draw a memory config that suits `shape` in `layout`: interleaved, or height, width, block or ND sharded in L1.

    With a `board`, such as "n150", the shards are on its cores or its DRAM banks, and there is room for any dtype.
    """
    plain = make_spec(drawn(draw, shape), DataType.FLOAT32, drawn(draw, layout), None, drawn(draw, tile))
    return _memory_config(draw, plain, _board(draw, board))


def _memory_config(draw: st.DrawFn, plain: TensorSpec, board: Board | None) -> MemoryConfig:
    kind = draw(_MEMORY_LAYOUTS)
    if kind is TensorMemoryLayout.INTERLEAVED or not plain.nbytes:
        config = draw(st.sampled_from([DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG]))
    else:
        config = _sharded_config(draw, plain, kind, board)
    if board is None or _has_room(board, make_spec(plain.shape, plain.dtype, plain.layout, config, plain.tile)):
        return config
    return DRAM_MEMORY_CONFIG


def _sharded_config(draw: st.DrawFn, plain: TensorSpec, kind: TensorMemoryLayout, board: Board | None) -> MemoryConfig:
    memory = BufferType.L1
    limits = _GRID_OF_ANY_BOARD if board is None else board.compute_grid
    if board is not None and kind is not TensorMemoryLayout.BLOCK_SHARDED and draw(ONE_IN_FOUR):
        memory = BufferType.DRAM
        limits = (board.dram_banks, 1)
    grid = rectangle(*(draw(st.integers(1, limit)) for limit in limits))
    orientation = draw(st.sampled_from(ShardOrientation))
    padded = plain.padded_shape
    units = [1] * len(padded) + (plain.tile.tile_shape if plain.layout is Layout.TILE else [1, 1])
    if kind is TensorMemoryLayout.ND_SHARDED:
        steps = units[-len(padded) :]
        sizes = [step * draw(st.integers(1, size // step)) for size, step in zip(padded, steps, strict=True)]
        return MemoryConfig(memory, NdShardSpec(sizes, grid, orientation))
    sizes = list(map(round_up, map(ceil_div, as_matrix(padded), room(kind, grid, orientation)), units[-2:]))
    return MemoryConfig(kind, memory, ShardSpec(grid, sizes, orientation))


def _has_room(board: Board, spec: TensorSpec) -> bool:
    paging = paging_of(board, spec)
    return paging.reservation <= (board.dram if paging.in_dram else board.l1).size


@st.composite
@named
def specs(
    draw: st.DrawFn,
    *,
    shape: Drawable[Sequence[int]] | None = None,
    dtype: Drawable[DataTypeLike] | None = None,
    layout: Drawable[Layout] | None = None,
    tile: Drawable[Tile] | None = None,
    memory_config: Drawable[MemoryConfig] | None = None,
    board: Drawable[str] | None = None,
) -> TensorSpec:
    """Draw a spec. An argument fixes that part of it, and the parts left out are drawn to suit.

    Most are in 32 x 32 tiles. With a `board`, such as "n150", a tensor of the spec fits that device while it is empty.
    """
    kinds: Drawable[DataType] = _DTYPES
    if dtype is not None:
        kinds = dtype.map(as_dtype) if isinstance(dtype, st.SearchStrategy) else as_dtype(dtype)
    chips = _board(draw, board)
    memory = None if memory_config is None else expect(drawn(draw, memory_config), MemoryConfig, "memory_config")
    shard = _shard_shape(memory)
    page = None if tile is None else expect(drawn(draw, tile), Tile, "tile")

    if layout is not None and not isinstance(layout, st.SearchStrategy):
        layouts = [expect(layout, Layout, "layout")]
    elif page is not None and (layout is None or page != DEFAULT_TILE):
        layouts = [Layout.TILE]
    else:
        layouts = list(Layout) if _divides(DEFAULT_TILE, shard) else [Layout.ROW_MAJOR]
    if isinstance(layout, st.SearchStrategy):
        usable = [each for each in layouts if not isinstance(kinds, DataType) or layout_for(kinds, each) is each]
        layouts = [suiting(draw, layout, Layout, "layout", usable.__contains__)]

    def suits(kind: DataType) -> bool:
        is_held = kind is not DataType.FP8_E4M3 or chips is None or chips.arch is Arch.BLACKHOLE
        return is_held and any(layout_for(kind, each) is each for each in layouts)

    kind = suiting(draw, kinds, DataType, "dtype", suits)
    order = layouts[0] if len(layouts) == 1 else layout_for(kind, draw(_LAYOUTS))
    if page is None and order is Layout.TILE and draw(ONE_IN_FOUR):
        page = draw(tiles().filter(lambda each: _divides(each, shard)))
    dims = drawn(draw, _shapes_for(memory) if shape is None else shape)

    plain = make_spec(dims, kind, order, None, page)
    if memory is None:
        memory = _memory_config(draw, plain, chips)
    try:
        spec = make_spec(dims, kind, order, memory, page)
        if chips is not None and not _has_room(chips, spec):
            raise DeviceError(f"{chips.name} has no room for {spec}; use a smaller shape, or DRAM")
    except (SpecError, DeviceError):
        if memory_config is not None and any(
            isinstance(argument, st.SearchStrategy) for argument in (shape, tile, memory_config, board)
        ):
            hypothesis.reject()  # the next draw may suit
        raise
    return spec


def _shard_shape(memory: MemoryConfig | None) -> Sequence[int]:
    if memory is not None and memory.shard_spec is not None:
        return memory.shard_spec.shape
    return memory.nd_shard_spec.shard_shape if memory is not None and memory.nd_shard_spec is not None else []


def _divides(tile: Tile, shard: Sequence[int]) -> bool:
    return all(size % step == 0 for size, step in zip(reversed(shard), reversed(tile.tile_shape), strict=False))


def _shapes_for(memory: MemoryConfig | None) -> st.SearchStrategy[Shape]:
    """Any shape, or a whole number of the config's shards."""
    shard = _shard_shape(memory)
    if memory is None or not shard:
        return _SHAPES
    most: Sequence[int] = [_MAX_OUTER_SIZE] * len(shard)
    if memory.shard_spec is not None:
        most = room(memory.memory_layout, memory.shard_spec.grid, memory.shard_spec.orientation)
    sizes = (st.sampled_from(range(size, size * count + 1, size)) for size, count in zip(shard, most, strict=True))
    return st.tuples(*sizes).map(Shape)


@st.composite
@named
def tensors(draw: st.DrawFn, spec: Drawable[TensorSpec] | None = None, *, board: Drawable[str] | None = None) -> Tensor:
    """Draw a plain host tensor with the given spec, or with any that fits `board`."""
    chosen = _spec(draw, spec, _board(draw, board), _SHAPES)
    return from_numpy(draw(arrays(chosen.shape, chosen.dtype)), spec=chosen, mesh_mapper=None)


@st.composite
@named
def mappers(draw: st.DrawFn, shape: Drawable[Sequence[int]], *, board: Drawable[str] | None = None) -> TensorToMesh:
    """Draw a mapper that splits a tensor of `shape` evenly: on a line, a 2D or 3D mesh, or a submesh of one.

    With a `board`, the mesh is all of that board, though the mapper may use only a part.
    """
    whole = Shape(drawn(draw, shape))
    chips = _board(draw, board)
    dims = _split_dims(draw, len(whole), chips)
    sizes = []
    for dim, most in zip(dims, _most_devices(dims, chips, 2 * _MAX_MESH_SIDE), strict=True):
        sizes.append(draw(st.sampled_from([n for n in range(1, most + 1) if dim is None or whole[dim] % n == 0])))
    return _mapper(draw, dims, sizes, chips)


@st.composite
@named
def mesh_tensors(
    draw: st.DrawFn, spec: Drawable[TensorSpec] | None = None, *, board: Drawable[str] | None = None
) -> Tensor:
    """Draw a host tensor on a mesh, each of whose shards has the shape, dtype, layout, tile and memory of `spec`.

    With a `board`, it fits the mesh device of all that board's chips.
    """
    chips = _board(draw, board)
    shard = _spec(draw, spec, chips, _SHARD_SHAPES)
    dims = _split_dims(draw, len(shard.shape), chips)
    sizes = [draw(st.integers(1, most)) for most in _most_devices(dims, chips, _MAX_MESH_SIDE)]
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
        mesh_mapper=_mapper(draw, dims, sizes, chips),
    )


def _spec(
    draw: st.DrawFn, spec: Drawable[TensorSpec] | None, board: Board | None, shape: st.SearchStrategy[Shape]
) -> TensorSpec:
    if spec is None:
        return draw(specs(shape=shape, board=None if board is None else board.name))
    chosen = suiting(draw, spec, TensorSpec, "spec", lambda each: board is None or _fits(board, each))
    if board is not None and not _has_room(board, chosen):
        raise DeviceError(f"{board.name} has no room for {chosen}; use a smaller shape, or DRAM")
    return chosen


def _fits(board: Board, spec: TensorSpec) -> bool:
    try:
        return _has_room(board, spec)
    except DeviceError:
        return False


def _split_dims(draw: st.DrawFn, rank: int, board: Board | None) -> list[int | None]:
    """For each of one to three mesh axes, a dim that no other has, counted from either end, or None."""
    dims = draw(st.permutations([*range(rank), None, None]))[: draw(st.integers(1, 3 if board is None else 2))]
    return [dim - rank if dim is not None and draw(st.booleans()) else dim for dim in dims]


def _most_devices(dims: Sequence[int | None], board: Board | None, default: int) -> Sequence[int]:
    if board is None:
        return [default] * len(dims)
    return board.mesh if len(dims) == 2 else [board.chips]


def _mapper(draw: st.DrawFn, dims: list[int | None], sizes: list[int], board: Board | None) -> TensorToMesh:
    placements = [PlacementReplicate() if dim is None else PlacementShard(dim) for dim in dims]
    devices = math.prod(sizes)
    offset = None
    if board is not None:
        mesh = list(board.mesh)
    elif draw(st.booleans()):  # A 2D mesh of as many devices, taken row by row.
        rows = draw(st.sampled_from([rows for rows in range(1, devices + 1) if devices % rows == 0]))
        mesh = [rows, devices // rows]
    else:
        spare = [draw(st.integers(0, 2)) for _ in sizes]
        mesh = [size + more for size, more in zip(sizes, spare, strict=True)]
        offset = MeshCoordinate([draw(st.integers(0, more)) for more in spare])
    return distributed.create_mesh_mapper(MeshShape(mesh), MeshMapperConfig(placements, MeshShape(sizes), offset))


def _board(draw: st.DrawFn, board: Drawable[str] | None) -> Board | None:
    name = drawn(draw, board)
    return None if name is None else board_named(name)
