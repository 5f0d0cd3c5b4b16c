"""A shape and a layout: the one place that works out padding, pages and byte sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from tt_tensor.arguments import as_ints, call_form, expect, named
from tt_tensor.errors import SpecError
from tt_tensor.spec.cores import CoreRange, CoreRangeSet, as_grid
from tt_tensor.spec.dtype import DataType, DataTypeLike, item_size
from tt_tensor.spec.memory_config import (
    DRAM_MEMORY_CONFIG,
    BufferType,
    MemoryConfig,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
)
from tt_tensor.spec.shape import Shape, as_matrix, as_shape, rounded_up
from tt_tensor.spec.shard_forms import block_room, with_both_forms
from tt_tensor.spec.tensor_layout import TensorLayout
from tt_tensor.spec.tile import Layout, PageConfig, Tile
from tt_tensor.spec.value import Choice, Value, ceil_div

_BYTE_LIMIT = 2**64
_RECOMMENDED_ROW_BYTES = 64
_BY_ROWS = ShardOrientation.ROW_MAJOR


class ShardShapeAlignment(Choice):
    """How `TensorSpec.sharded` rounds a shard up: not at all, to whole tiles, or also to rows of 64 bytes."""

    NONE = 0
    REQUIRED = 1
    RECOMMENDED = 2


class TensorSpec(Value):
    """Everything about a tensor but its values. A spec that exists is valid.

    `shape` is the logical shape, and `padded_shape` the stored one. `physical_shape` is the padded shape as a matrix,
    with all dimensions but the last folded into its rows. A page is a tile, a row, or one row of a row-major shard.
    `nbytes` includes padding and shared exponents. `TensorSpec(shape, tensor_layout)` reuses another spec's layout.

    The methods that shard give N-dimensional shards, and the `memory_layout` follows from the result. So a tensor that
    fits one shard counts as width sharded, whichever method made it.

    - `height_sharded` and `width_sharded` divide the rows or columns among the cores, rounded up to whole tiles.
    - `block_sharded` divides both over the rectangle. It rounds row-major shards up to rows of 64 bytes.
    - `sharded_across_dims` and `sharded_across_dims_except` round likewise, and make shards as small as they can.
    - `sharded` takes the shard's shape as given (`NONE`), in whole tiles (`REQUIRED`), or also in rows of 64 bytes
      (`RECOMMENDED`).

    >>> spec = tt.TensorSpec([3, 40], tt.bfloat8_b, tt.TILE_LAYOUT)
    >>> spec.padded_shape, spec.page_size, spec.nbytes
    (Shape([32, 64]), 1088, 2176)
    """

    shape: Shape
    tensor_layout: TensorLayout
    dtype: DataType
    layout: Layout
    tile: Tile
    memory_config: MemoryConfig
    padded_shape: Shape
    physical_shape: tuple[int, int]
    page_shape: tuple[int, int]
    page_size: int
    nbytes: int

    @overload
    def __init__(self, shape: Sequence[int], tensor_layout: TensorLayout) -> None: ...
    @overload
    def __init__(
        self,
        shape: Sequence[int],
        dtype: DataTypeLike,
        layout: Layout,
        buffer_type: BufferType = ...,
        tile: Tile | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self,
        shape: Sequence[int],
        dtype: DataTypeLike,
        layout: Layout,
        memory_layout: TensorMemoryLayout,
        shard_spec: ShardSpec | None = ...,
        buffer_type: BufferType = ...,
        tile: Tile | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self,
        shape: Sequence[int],
        dtype: DataTypeLike,
        layout: Layout,
        nd_shard_spec: NdShardSpec,
        buffer_type: BufferType = ...,
        tile: Tile | None = ...,
    ) -> None: ...
    @named
    def __init__(self, shape: Sequence[int], *args: Any, **kwargs: Any) -> None:
        shape = as_shape(shape)
        given = _layout_from(args, kwargs)
        padded = given.alignment._pad(shape)
        memory = with_both_forms(given.memory_config, padded)
        if memory is not given.memory_config:
            given = TensorLayout(given.dtype, given.page_config, memory, given.alignment)
        rows, columns = as_matrix(padded)
        page_shape, page_size = _page(given, columns)
        nbytes = rows * columns // (page_shape[0] * page_shape[1]) * page_size if columns else 0
        if nbytes >= _BYTE_LIMIT:
            raise SpecError(f"the shape {list(shape)} takes 2**64 bytes or more; split the tensor")
        self._freeze(shape=shape, tensor_layout=given)
        self.__dict__.update(
            dtype=given.dtype,
            layout=given.layout,
            tile=given.tile,
            memory_config=memory,
            padded_shape=padded,
            physical_shape=(rows, columns),
            page_shape=page_shape,
            page_size=page_size,
            nbytes=nbytes,
        )

    @named
    def height_sharded(self, grid: CoreRangeSet, orientation: ShardOrientation = _BY_ROWS) -> TensorSpec:
        """Split the rows evenly over the cores."""
        grid = as_grid(grid)
        rows, columns = self.physical_shape
        shards = NdShardSpec([ceil_div(rows, grid.num_cores()), columns], grid, orientation)
        return self.sharded(shards, ShardShapeAlignment.REQUIRED)

    @named
    def width_sharded(self, grid: CoreRangeSet, orientation: ShardOrientation = _BY_ROWS) -> TensorSpec:
        """Split the columns evenly over the cores."""
        grid = as_grid(grid)
        rows, columns = self.physical_shape
        shards = NdShardSpec([rows, ceil_div(columns, grid.num_cores())], grid, orientation)
        return self.sharded(shards, ShardShapeAlignment.REQUIRED)

    @named
    def block_sharded(self, grid: CoreRange | CoreRangeSet, orientation: ShardOrientation = _BY_ROWS) -> TensorSpec:
        """Split rows and columns evenly over a rectangle of cores."""
        grid = as_grid(grid)
        if grid.size() != 1:
            raise SpecError(f"the grid must be one rectangle, got {grid}")
        shape = list(map(ceil_div, self.physical_shape, block_room(grid, orientation)))
        return self.sharded(NdShardSpec(shape, grid, orientation, ShardDistributionStrategy.GRID_2D))

    @named
    def sharded_across_dims(
        self, dims: Sequence[int], grid: CoreRangeSet, orientation: ShardOrientation = _BY_ROWS
    ) -> TensorSpec:
        """Cut `dims` as finely as the layout allows, and keep the other dimensions whole."""
        cut = self._dims(dims)
        shape = [1 if dim in cut else size for dim, size in enumerate(self.padded_shape)]
        return self.sharded(NdShardSpec(shape, as_grid(grid), orientation))

    @named
    def sharded_across_dims_except(
        self, dims: Sequence[int], grid: CoreRangeSet, orientation: ShardOrientation = _BY_ROWS
    ) -> TensorSpec:
        """Keep `dims` whole, and cut the other dimensions as finely as the layout allows."""
        whole = self._dims(dims)
        return self.sharded_across_dims([d for d in range(len(self.padded_shape)) if d not in whole], grid, orientation)

    @overload
    def sharded(self, nd_shard_spec: NdShardSpec, shard_alignment: ShardShapeAlignment = ...) -> TensorSpec: ...
    @overload
    def sharded(
        self,
        shard_shape: Sequence[int],
        grid: CoreRangeSet,
        shard_alignment: ShardShapeAlignment = ...,
        orientation: ShardOrientation = ...,
        shard_distribution_strategy: ShardDistributionStrategy = ...,
    ) -> TensorSpec: ...
    @named
    def sharded(self, *args: Any, **kwargs: Any) -> TensorSpec:
        """Return this spec with the given shards, their shape rounded up as `shard_alignment` says."""
        whole = "nd_shard_spec" in kwargs or (args and isinstance(args[0], NdShardSpec))
        usage = "(nd_shard_spec, shard_alignment) or (shard_shape, grid, shard_alignment, orientation, ...)"
        return call_form(self._sharded if whole else self._sharded_by_shape, args, kwargs, usage)

    def _sharded_by_shape(
        self,
        shard_shape: Sequence[int],
        grid: CoreRangeSet,
        shard_alignment: ShardShapeAlignment = ShardShapeAlignment.RECOMMENDED,
        orientation: ShardOrientation = _BY_ROWS,
        shard_distribution_strategy: ShardDistributionStrategy = ShardDistributionStrategy.ROUND_ROBIN_1D,
    ) -> TensorSpec:
        return self._sharded(NdShardSpec(shard_shape, grid, orientation, shard_distribution_strategy), shard_alignment)

    def _sharded(
        self, nd_shard_spec: NdShardSpec, shard_alignment: ShardShapeAlignment = ShardShapeAlignment.RECOMMENDED
    ) -> TensorSpec:
        shape, *rest = expect(nd_shard_spec, NdShardSpec, "nd_shard_spec")._key
        if expect(shard_alignment, ShardShapeAlignment, "shard_alignment") is not ShardShapeAlignment.NONE:
            if self.layout is Layout.TILE:
                shape = rounded_up(shape, self.tile.tile_shape)
            elif shard_alignment is ShardShapeAlignment.RECOMMENDED:
                shape = rounded_up(shape, [_RECOMMENDED_ROW_BYTES // item_size(self.dtype)])
        memory = MemoryConfig(self.memory_config.buffer_type, NdShardSpec(shape, *rest))
        return make_spec(self.shape, self.dtype, self.layout, memory, self.tile)

    def _dims(self, dims: Sequence[int]) -> set[int]:
        rank = len(self.padded_shape)
        return {dim % rank for dim in as_ints(dims, "dims", -rank, rank)}

    def __repr__(self) -> str:
        return (
            f"TensorSpec(shape={list(self.shape)}, padded_shape={list(self.padded_shape)}, dtype={self.dtype.name}, "
            f"layout={self.layout.name}, tile={self.tile}, memory_config={self.memory_config})"
        )

    def _repr_html_(self) -> str:
        from tt_tensor.spec import picture  # only notebooks need it

        return picture.page(repr(self), picture.panels_of(self.shape, self.padded_shape, self.tensor_layout))


def _page(layout: TensorLayout, columns: int) -> tuple[tuple[int, int], int]:
    """Return a page's shape and its bytes."""
    if layout.layout is Layout.TILE:
        return (layout.tile._height, layout.tile._width), layout.tile.get_tile_size(layout.dtype)
    memory = layout.memory_config
    if memory.is_sharded() and memory.nd_shard_spec:
        columns = memory.nd_shard_spec.shard_shape[-1]
    return (1, columns), columns * item_size(layout.dtype)


def _layout_from(args: tuple[Any, ...], kwargs: dict[str, Any]) -> TensorLayout:
    kinds = {*map(type, args), *map(type, kwargs.values())}
    forms = (TensorLayout, _whole), (NdShardSpec, _nd), (TensorMemoryLayout, _flat)
    form: Callable[..., TensorLayout] = next((form for kind, form in forms if kind in kinds), _interleaved)
    usage = (
        "the shape, dtype and layout, and then (buffer_type, tile), (memory_layout, shard_spec, buffer_type, tile) "
        "or (nd_shard_spec, buffer_type, tile)"
    )
    return call_form(form, args, kwargs, usage)


def _whole(tensor_layout: TensorLayout) -> TensorLayout:
    return tensor_layout


def _interleaved(
    dtype: DataType, layout: Layout, buffer_type: BufferType = BufferType.DRAM, tile: Tile | None = None
) -> TensorLayout:
    return _flat(dtype, layout, TensorMemoryLayout.INTERLEAVED, None, buffer_type, tile)


def _flat(
    dtype: DataType,
    layout: Layout,
    memory_layout: TensorMemoryLayout,
    shard_spec: ShardSpec | None = None,
    buffer_type: BufferType = BufferType.DRAM,
    tile: Tile | None = None,
) -> TensorLayout:
    return TensorLayout(dtype, PageConfig(layout, tile), MemoryConfig(memory_layout, buffer_type, shard_spec))


def _nd(
    dtype: DataType,
    layout: Layout,
    nd_shard_spec: NdShardSpec,
    buffer_type: BufferType = BufferType.DRAM,
    tile: Tile | None = None,
) -> TensorLayout:
    return TensorLayout(dtype, PageConfig(layout, tile), MemoryConfig(buffer_type, nd_shard_spec))


def make_spec(
    shape: Sequence[int],
    dtype: DataTypeLike,
    layout: Layout,
    memory_config: MemoryConfig | None = None,
    tile: Tile | None = None,
    padded_shape: Sequence[int] | None = None,
) -> TensorSpec:
    """Return a spec, from a cache where it can: a small tensor has no time to build one."""
    try:
        # Configs that are equal may still be stored differently, so the key holds all their fields.
        memory = None if memory_config is None else memory_config._key
        padded = None if padded_shape is None else tuple(padded_shape)
        return _cached_spec(tuple(shape), dtype, layout, memory_config, tile, padded, memory)  # type: ignore[arg-type]
    except (TypeError, AttributeError):  # An argument is of the wrong type: let the constructors say which.
        return _cached_spec.__wrapped__(shape, dtype, layout, memory_config, tile, padded_shape, None)


@functools.lru_cache(maxsize=4096)
def _cached_spec(
    shape: Sequence[int],
    dtype: DataTypeLike,
    layout: Layout,
    memory_config: MemoryConfig | None,
    tile: Tile | None,
    padded_shape: Sequence[int] | None,
    _memory_fields: object,
) -> TensorSpec:
    memory = DRAM_MEMORY_CONFIG if memory_config is None else memory_config
    tensor_layout = TensorLayout(dtype, PageConfig(layout, tile), memory)
    if padded_shape is not None:
        tensor_layout = tensor_layout._padding(as_shape(shape), as_shape(padded_shape))
    return TensorSpec(shape, tensor_layout)


def least_padded_shape(spec: TensorSpec) -> Shape:
    """Return the padded shape that `spec` would have with no more padding than its tiles or its shards need."""
    return TensorLayout(spec.dtype, spec.tensor_layout.page_config, spec.memory_config).alignment._pad(spec.shape)
