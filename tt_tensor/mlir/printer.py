"""From a spec to the tensor type that tt-mlir would print for it."""

import math
from collections.abc import Iterable, Sequence
from typing import NoReturn

from tt_tensor.arguments import as_flag, expect, named
from tt_tensor.device.boards import Board, board_named
from tt_tensor.errors import SpecError
from tt_tensor.mlir import attributes
from tt_tensor.spec import BufferType, Layout, MemoryConfig, NdShardSpec, ShardOrientation, ShardSpec, TensorSpec
from tt_tensor.spec.cores import rectangle
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.spec.memory_config import fields_of, is_ordinary
from tt_tensor.spec.shard_forms import BLOCK, room, shard_counts
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import ceil_div


@named
def format_type(spec: TensorSpec, *, on_host: bool = False, board: str = "n150") -> str:
    """Return the tensor type of `spec`, in today's spelling and with no aliases.

    A host type has no memory config. `board` gives the grid that an interleaved L1 type names.

    A spec that MLIR cannot spell is a `SpecError`. Those are `int8`, `fp8_e4m3`, a transposed tile, extra padding, a
    `COL_MAJOR` `ShardSpec`, blocks in DRAM, allocation flags, and N-dimensional shards that are `CONTIGUOUS_1D` or not
    on one rectangle at core (0, 0).

    >>> print(tt.mlir.format_type(tt.default_spec([7], tt.int32), on_host=True))
    tensor<7xsi32, #ttnn.ttnn_layout<(d0) -> (0, d0), <1x1>, memref<1x7xsi32, #ttnn.buffer_type<system_memory>>>>
    """
    chip = board_named(board)
    _check_spelling(expect(spec, TensorSpec, "spec"))
    if as_flag(on_host, "on_host"):
        plain = make_spec(spec.shape, spec.dtype, spec.layout, None, spec.tile)
        encoding = _layout(plain, (1, 1), _in_elements(plain, plain.physical_shape), attributes.HOST)
    elif spec.memory_config.is_sharded():
        encoding = _sharded(spec)
    else:
        encoding = _interleaved(spec, chip)
    element = _element(spec) if is_block_float(spec.dtype) else attributes.SCALARS[spec.dtype]
    return f"tensor<{_times([*spec.shape, element])}, {encoding}>"


def _refuse(what: str, way_out: str) -> NoReturn:
    raise SpecError(f"tt-mlir cannot spell {what}; {way_out}")


def _check_spelling(spec: TensorSpec) -> None:
    memory = spec.memory_config
    if spec.dtype not in attributes.SCALARS:
        _refuse(f"the dtype {spec.dtype.name}", f"use one of {', '.join(dtype.name for dtype in attributes.SCALARS)}")
    if spec.tile.transpose_of_faces:
        _refuse("a transposed tile", "use a plain one")
    if spec != make_spec(spec.shape, spec.dtype, spec.layout, memory, spec.tile):
        _refuse(f"the alignment {list(spec.tensor_layout.alignment)}", "use a spec with no padding of its own")
    if not is_ordinary(memory):
        _refuse("allocation flags or shards that are not used", "build a plain MemoryConfig")


def _times(parts: Iterable[object]) -> str:
    return "x".join(map(str, parts))


def _element(spec: TensorSpec) -> str:
    if spec.layout is Layout.ROW_MAJOR:
        return attributes.SCALARS[spec.dtype]
    return f"!ttcore.tile<{_times(spec.tile.tile_shape)}, {attributes.IN_TILES[spec.dtype]}>"


def _in_elements(spec: TensorSpec, sizes: Sequence[int]) -> list[int]:
    if spec.layout is Layout.ROW_MAJOR:
        return list(sizes)
    return [*sizes[:-2], *map(ceil_div, sizes[-2:], spec.tile.tile_shape)]


def _memref(spec: TensorSpec, counts: Sequence[int], buffer: str) -> str:
    return f"memref<{_times([*counts, _element(spec)])}, #ttnn.buffer_type<{buffer}>>"


def _fold_map(spec: TensorSpec) -> str:
    """Return the affine map that folds all dimensions but the last into rows."""
    dims = [f"d{index}" for index in range(len(spec.shape))]
    strides = [math.prod(spec.padded_shape[index + 1 : -1]) for index in range(len(dims) - 1)]
    terms = [dim if stride == 1 else f"{dim} * {stride}" for dim, stride in zip(dims, strides, strict=False)]
    return f"({', '.join(dims)}) -> ({' + '.join(terms) or 0}, {dims[-1] if dims else 0})"


def _layout(spec: TensorSpec, grid: Sequence[int], counts: Sequence[int], buffer: str, *options: str) -> str:
    parts = _fold_map(spec), f"<{_times(grid)}>", _memref(spec, counts, buffer), *options
    return f"#ttnn.ttnn_layout<{', '.join(parts)}>"


def _interleaved(spec: TensorSpec, board: Board) -> str:
    buffer = spec.memory_config.buffer_type
    counts = _in_elements(spec, spec.physical_shape)
    grid = (1, 1)
    if buffer in (BufferType.L1, BufferType.L1_SMALL):
        grid = board.compute_grid[::-1]
        counts = [1, ceil_div(math.prod(counts), math.prod(grid))]
    return _layout(spec, grid, counts, buffer.name.lower(), "<interleaved>")


def _sharded(spec: TensorSpec) -> str:
    memory = spec.memory_config
    flat = memory.shard_spec
    nd = memory.nd_shard_spec if fields_of(memory).given_as_nd else None
    if memory.memory_layout is BLOCK and memory.buffer_type is BufferType.DRAM:
        _refuse("block sharding in DRAM", "shard by height or width, or use L1")
    given_in_2d = MemoryConfig(memory.memory_layout, memory.buffer_type, flat)
    has_flat_spelling = flat and flat.orientation is ShardOrientation.ROW_MAJOR and memory == given_in_2d
    if nd and (not has_flat_spelling or (len(nd.shard_shape) > 2 and _is_rectangle(nd))):
        return _nd_layout(spec, nd)
    if not flat or flat.orientation is not ShardOrientation.ROW_MAJOR:
        _refuse("COL_MAJOR shards in a ttnn_layout", "use ROW_MAJOR, or an NdShardSpec")
    if memory.memory_layout.name == "ND_SHARDED":
        _refuse("ND_SHARDED with a 2D shard spec", "use an NdShardSpec")
    return _flat_layout(spec, flat)


def _flat_layout(spec: TensorSpec, shards: ShardSpec) -> str:
    memory = spec.memory_config
    shard = _in_elements(spec, shards.shape)
    grid = room(memory.memory_layout, shards.grid, shards.orientation)
    if list(map(ceil_div, _in_elements(spec, spec.physical_shape), grid)) != shard:  # Some cores hold nothing.
        down, across = shard_counts(spec.physical_shape, shards)
        grid = max(down, 1), max(across, 1)
    ranges = (f"#ttnn.core_range<({r.start.x},{r.start.y}), ({r.end.x},{r.end.y})>" for r in shards.grid.ranges())
    options = f"<{memory.memory_layout.name.lower()}>", f"core_ranges = <[{', '.join(ranges)}]>"
    return _layout(spec, grid, shard, memory.buffer_type.name.lower(), *options)


def _is_rectangle(shards: NdShardSpec) -> bool:
    if shards.grid.size() != 1:
        return False
    size = shards.grid.bounding_box().grid_size()
    return shards.grid == rectangle(size.x, size.y)


def _nd_layout(spec: TensorSpec, shards: NdShardSpec) -> str:
    memory = spec.memory_config
    strategy = shards.shard_distribution_strategy
    if not _is_rectangle(shards):
        _refuse(f"these shards on {shards.grid}", "use one rectangle that starts at core (0, 0)")
    if strategy not in attributes.STRATEGIES.values():
        _refuse(f"the strategy {strategy.name}", "use ROUND_ROBIN_1D or GRID_2D")
    size = shards.grid.bounding_box().grid_size()
    memref = _memref(spec, _in_elements(spec, shards.shard_shape), memory.buffer_type.name.lower())
    options = ", ".join(f"<{word.name.lower()}>" for word in (memory.memory_layout, shards.orientation, strategy))
    return f"#ttnn.ttnn_nd_layout<<{size.y}x{size.x}>, {memref}, {options}>"
