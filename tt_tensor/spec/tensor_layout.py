"""All that decides a tensor's bytes, apart from its shape."""

from collections.abc import Sequence

from tt_tensor.arguments import expect, named
from tt_tensor.errors import SpecError
from tt_tensor.spec.dtype import DataType, DataTypeLike, as_dtype, is_block_float
from tt_tensor.spec.memory_config import DRAM_MEMORY_CONFIG, MemoryConfig
from tt_tensor.spec.shape import Alignment, Shape, rounded_up
from tt_tensor.spec.tile import Layout, PageConfig, Tile
from tt_tensor.spec.value import Value


class TensorLayout(Value):
    """A dtype, a page config, a memory config, and the alignment that pads a shape.

    The alignment is by default the least that works: one tile, or the width of a row-major shard.
    """

    dtype: DataType
    page_config: PageConfig
    memory_config: MemoryConfig
    alignment: Alignment

    @named
    def __init__(
        self,
        dtype: DataTypeLike,
        page_config: PageConfig | Layout,
        memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
        alignment: Sequence[int] = (),
    ) -> None:
        if isinstance(page_config, Layout):
            page_config = PageConfig(page_config)
        dtype = as_dtype(dtype)
        expect(page_config, PageConfig, "page_config")
        expect(memory_config, MemoryConfig, "memory_config")
        _check_dtype(dtype, page_config.layout)
        _check_shards(page_config, memory_config)
        least = _least_alignment(page_config, memory_config)
        alignment = Alignment(alignment) or least
        if alignment != rounded_up(alignment, least):
            raise SpecError(f"the alignment {list(alignment)} must be a multiple of {list(least)}")
        self._freeze(dtype=dtype, page_config=page_config, memory_config=memory_config, alignment=alignment)

    @property
    def layout(self) -> Layout:
        return self.page_config.layout

    @property
    def tile(self) -> Tile:
        return self.page_config.tile

    def _padding(self, shape: Shape, padded: Shape) -> "TensorLayout":
        """Return this layout with the alignment that ttnn gives `shape` when it is padded to `padded`."""
        if self.alignment._pad(shape) == padded:
            return self
        steps = list(padded[-2:])
        if shape.to_rank(max(len(shape), len(padded)))[:-2] != padded[:-2]:
            for size in reversed(padded[:-2]):
                steps.insert(0, size * steps[0])
        alignment = rounded_up([max(step, 1) for step in steps], self.alignment)
        if Alignment(alignment)._pad(shape) != padded:
            raise SpecError(
                f"{list(shape)} cannot be padded to {list(padded)}; the padded shape must be no smaller, "
                f"and a multiple of {list(self.alignment)}"
            )
        return TensorLayout(self.dtype, self.page_config, self.memory_config, alignment)


def layout_for(dtype: DataType, layout: Layout = Layout.ROW_MAJOR) -> Layout:
    """Return `layout`, unless `dtype` exists only in the other one."""
    if is_block_float(dtype):
        return Layout.TILE
    return Layout.ROW_MAJOR if dtype is DataType.FP8_E4M3 else layout


def _check_dtype(dtype: DataType, layout: Layout) -> None:
    if layout is Layout.ROW_MAJOR and is_block_float(dtype):
        raise SpecError(f"{dtype} exists only in tiles; use TILE_LAYOUT")
    if layout is Layout.TILE and dtype is DataType.FP8_E4M3:
        raise SpecError(f"{dtype} exists only in rows; use ROW_MAJOR_LAYOUT")


def _shard_shapes(memory: MemoryConfig) -> list[list[int]]:
    flat, nd = memory.shard_spec, memory.nd_shard_spec
    return ([flat.shape] if flat else []) + ([list(nd.shard_shape)] if nd else [])


def _check_shards(pages: PageConfig, memory: MemoryConfig) -> None:
    shapes = _shard_shapes(memory)
    if memory.is_sharded() and not shapes:
        raise SpecError(f"{memory} does not say what its shards are; give it a ShardSpec")
    for shape in shapes:
        if not shape or 0 in shape:
            raise SpecError(f"the shard shape {shape} is empty; give sizes of at least 1")
    if pages.layout is Layout.TILE and memory.is_sharded():
        whole = rounded_up(shapes[0], pages.tile.tile_shape)
        if whole != shapes[0]:
            raise SpecError(f"a shard of {shapes[0]} is not a whole number of {pages.tile}; use {whole}")


def _least_alignment(pages: PageConfig, memory: MemoryConfig) -> Alignment:
    if pages.layout is Layout.TILE:
        return Alignment(pages.tile.tile_shape)
    shapes = _shard_shapes(memory)
    return Alignment(shapes[0][-1:] if shapes else [1])
