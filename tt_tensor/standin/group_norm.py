"""The weights, masks and shards that ttnn's group-norm kernel wants."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import tt_tensor as tt
from tt_tensor.arguments import as_int, named
from tt_tensor.extras import require
from tt_tensor.spec.cores import as_grid
from tt_tensor.spec.value import ceil_div, round_up
from tt_tensor.standin.stops import stop

__all__ = [
    "create_group_norm_input_mask",
    "create_group_norm_input_negative_mask",
    "create_group_norm_weight_bias_rm",
    "determine_expected_group_norm_sharded_config_and_grid_size",
    "dram_group_norm_params_from_torch",
    "dram_group_norm_virtual_columns",
    "get_group_norm_cores_across_channel",
]

_TILE = tt.TILE_SIZE


def _share(total: int, parts: int, names: tuple[str, str]) -> int:
    share, rest = divmod(as_int(total, names[0], 1), as_int(parts, names[1], 1))
    if rest:
        raise tt.SpecError(f"{names[1]} is {parts}; it must divide {names[0]}, which is {total}")
    return share


def _mask(channels: int, groups: int, cores: int, height: int, width: int) -> np.ndarray[Any, np.dtype[np.bool_]]:
    """For each group, which columns it has in the tiles that it touches. A core's first group starts a tile."""
    size = _share(channels, groups, ("num_channel", "num_groups"))
    per_core = _share(groups, cores, ("num_groups", "num_cores_across_channel"))
    offsets = np.arange(groups) * size % as_int(width, "tile_width", 1)
    columns = np.arange(round_up(int(offsets.max()) + size, width))
    starts = np.tile(offsets[:per_core], cores).reshape(1, groups, 1, 1)
    inside = (starts <= columns) & (columns < starts + size)
    return np.broadcast_to(inside, (1, groups, as_int(height, "tile_height", 1), columns.size))


@named
def create_group_norm_input_mask(
    num_channel: int,
    num_groups: int,
    num_cores_across_channel: int,
    data_type: tt.DataType = tt.bfloat16,
    tile_height: int = _TILE,
    tile_width: int = _TILE,
    rows_in_last_tile: int = 0,
) -> tt.Tensor:
    if rows_in_last_tile:
        stop("ttnn.create_group_norm_input_mask with rows_in_last_tile", is_kernel=False)
    mask = _mask(num_channel, num_groups, num_cores_across_channel, tile_height, tile_width)
    return tt.from_numpy(mask.astype(np.float32), data_type, layout=tt.TILE_LAYOUT, mesh_mapper=None)


@named
def create_group_norm_input_negative_mask(
    num_channel: int,
    num_groups: int,
    num_cores_across_channel: int,
    data_type: tt.DataType = tt.bfloat16,
    tile_height: int = _TILE,
    tile_width: int = _TILE,
) -> tt.Tensor:
    mask = ~_mask(num_channel, num_groups, num_cores_across_channel, tile_height, tile_width)
    return tt.from_numpy(mask.astype(np.float32), data_type, layout=tt.TILE_LAYOUT, mesh_mapper=None)


@named
def create_group_norm_weight_bias_rm(input_tensor: Any, num_channels: int, num_cores_x: int) -> Any:
    """Pad each core's channels to whole tile rows, and return a torch tensor of such rows."""
    per_core = as_int(num_channels, "num_channels", 1) // as_int(num_cores_x, "num_cores_x", 1, num_channels + 1)
    rows = input_tensor.reshape(-1, per_core)[: num_channels // per_core]
    padding = rows.new_zeros(len(rows), -per_core % _TILE)
    return require("torch", extra="torch").cat([rows, padding], dim=1).reshape(1, 1, -1, _TILE)


def get_group_norm_cores_across_channel(
    memory_layout: tt.TensorMemoryLayout, core_grid: tt.CoreGrid, shard_orientation: tt.ShardOrientation | None = None
) -> int:
    if memory_layout is tt.TensorMemoryLayout.BLOCK_SHARDED:
        return core_grid.x if shard_orientation is tt.ShardOrientation.ROW_MAJOR else core_grid.y
    return 1 if memory_layout is tt.TensorMemoryLayout.HEIGHT_SHARDED else core_grid.x * core_grid.y


def _most_parts(limit: int, *totals: int) -> int:
    return max(parts for parts in range(1, limit + 1) if not any(total % parts for total in totals))


@named
def dram_group_norm_virtual_columns(core_grid: tt.CoreGrid, num_channels: int, num_groups: int) -> int:
    return _most_parts(core_grid.x, _share(num_channels, _TILE, ("num_channels", "a tile's width")), num_groups)


@named
def dram_group_norm_params_from_torch(
    torch_params: Any,
    channels_per_device: int,
    groups_per_device: int,
    device: tt.MeshDevice,
    mesh_axis: int | None = None,
    core_grid: tt.CoreGrid | None = None,
    return_mask: bool = True,
    dtype: tt.DataType = tt.bfloat16,
) -> Any:
    torch = require("torch", extra="torch")
    columns = dram_group_norm_virtual_columns(core_grid or device.core_grid, channels_per_device, groups_per_device)
    chips = 1 if mesh_axis is None else device.shape[mesh_axis]
    dims = [0 if mesh_axis is not None and axis == mesh_axis % 2 else None for axis in range(2)]
    mapper = tt.ShardTensor2dMesh(device, tuple(device.shape), dims)

    def place(values: Any) -> tt.Tensor:
        if values.numel() != chips * channels_per_device:
            raise tt.SpecError(f"got {values.numel()} channels; pass {channels_per_device} for each of {chips} chips")
        parts = [create_group_norm_weight_bias_rm(part, channels_per_device, columns) for part in values.chunk(chips)]
        return tt.from_torch(torch.cat(parts), dtype, device=device, mesh_mapper=mapper)

    placed = [place(each) for each in torch_params] if isinstance(torch_params, Sequence) else place(torch_params)
    if not return_mask:
        return placed
    mask = create_group_norm_input_mask(channels_per_device, groups_per_device, columns, dtype)
    return placed, tt.to_device(mask, device)


@named
def determine_expected_group_norm_sharded_config_and_grid_size(
    *,
    device: tt.MeshDevice,
    num_channels: int,
    num_groups: int,
    input_nhw: int,
    is_height_sharded: bool,
    is_row_major: bool = False,
) -> tuple[tt.MemoryConfig, tt.CoreGrid]:
    """Spread whole tile rows evenly over the most cores, and in blocks also whole groups, at least a tile wide."""
    _share(num_channels, num_groups, ("num_channels", "num_groups"))
    _share(num_channels, _TILE, ("num_channels", "a tile's width"))
    x, y = device.core_grid.x, device.core_grid.y
    for_rows, for_channels = (y, x) if is_row_major else (x, y)
    tile_rows = ceil_div(as_int(input_nhw, "input_nhw", 1), _TILE)
    if is_height_sharded:
        down = _most_parts(x * y, tile_rows)
        across = 1
        grid = tt.CoreGrid(x=min(down, for_rows), y=ceil_div(down, for_rows))
    else:
        down = _most_parts(for_rows, tile_rows)
        across = _most_parts(min(for_channels, num_channels // _TILE), num_channels // 8, num_groups)
        grid = tt.CoreGrid(x=across, y=down) if is_row_major else tt.CoreGrid(x=down, y=across)
    shard = tile_rows // down * _TILE, num_channels // across
    layout = tt.TensorMemoryLayout.HEIGHT_SHARDED if is_height_sharded else tt.TensorMemoryLayout.BLOCK_SHARDED
    orientation = tt.ShardOrientation.ROW_MAJOR if is_height_sharded or is_row_major else tt.ShardOrientation.COL_MAJOR
    if orientation is tt.ShardOrientation.COL_MAJOR:
        shard = shard[::-1]
    return tt.MemoryConfig(layout, tt.BufferType.L1, tt.ShardSpec(as_grid(grid), shard, orientation)), grid
