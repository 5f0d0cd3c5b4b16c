"""ttnn's small helpers and constants, its older names for what tt_tensor does, and its registry of ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tt_tensor as tt
from tt_tensor.api.files import dump_at, load_at
from tt_tensor.arguments import as_ints, expect, named, named_as, show
from tt_tensor.extras import require
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.spec.shard_forms import block_room
from tt_tensor.spec.sharded_config import as_cores
from tt_tensor.spec.value import ceil_div, round_up
from tt_tensor.standin import configs, enums
from tt_tensor.standin.stops import Absent

__all__ = [
    "DEFAULT_L1_SMALL_SIZE",
    "DEFAULT_TRACE_REGION_SIZE",
    "DEFAULT_WORKER_L1_SIZE",
    "Conv2dDRAMSliceHeight",
    "Conv2dDRAMSliceWidth",
    "Conv2dL1Full",
    "Conv2dL1FullSliceConfig",
    "Op2DDRAMSliceHeight",
    "Op2DDRAMSliceWidth",
    "Op2DL1Full",
    "Op2DL1FullSliceConfig",
    "create_sharded_memory_config_",
    "divup",
    "dump_tensor_flatbuffer",
    "get_conv_output_dim",
    "get_fallback_function",
    "get_golden_function",
    "load_tensor_flatbuffer",
    "moreh_full",
    "moreh_full_like",
    "pad_to_tile_shape",
    "pearson_correlation_coefficient",
    "register_python_operation",
    "reshape_on_device",
    "roundup",
    "ttnn_dtype_to_torch_dtype",
]

DEFAULT_L1_SMALL_SIZE = DEFAULT_TRACE_REGION_SIZE = DEFAULT_WORKER_L1_SIZE = 0
Conv2dDRAMSliceHeight = Op2DDRAMSliceHeight = enums.SliceTypeEnum.DRAMSliceHeight
Conv2dDRAMSliceWidth = Op2DDRAMSliceWidth = enums.SliceTypeEnum.DRAMSliceWidth
Conv2dL1Full = Op2DL1Full = enums.SliceTypeEnum.L1Full
Conv2dL1FullSliceConfig = Op2DL1FullSliceConfig = configs.config_named("Op2DSliceConfig")(slice_type=Op2DL1Full)


def divup(a: int, b: int) -> int:
    return ceil_div(a, b)


def roundup(a: int, b: int) -> int:
    return round_up(a, b)


def get_conv_output_dim(input: int, window: int, stride: int = 1, pad: int = 0, dilation: int = 1) -> int:
    reach = (window - 1) * dilation + 1
    return 1 + (input + 2 * pad - reach) // stride


@named
def pad_to_tile_shape(unpadded_shape: Sequence[int]) -> list[int]:
    sizes = as_ints(unpadded_shape, "unpadded_shape")
    return [*sizes[:-2], *(round_up(size, tt.TILE_SIZE) for size in sizes[-2:])]


@named
def ttnn_dtype_to_torch_dtype(dtype: tt.DataType) -> Any:
    if expect(dtype, tt.DataType, "dtype") is tt.fp8_e4m3:
        raise tt.SpecError("ttnn names no torch dtype for fp8_e4m3; use torch.float8_e4m3fn")
    name = "float32" if dtype in (tt.bfloat8_b, tt.bfloat4_b) else dtype.name.lower()
    return getattr(require("torch", extra="torch"), name)


@named
def pearson_correlation_coefficient(expected: Any, actual: Any) -> float:
    """As in ttnn, what is not finite counts as 0. Where there is no coefficient, close values give 1, and others 0."""
    torch = require("torch", extra="torch")
    expect(expected, torch.Tensor, "expected")
    actual = tt.to_torch(actual) if isinstance(actual, tt.Tensor) else expect(actual, torch.Tensor, "actual")
    pair = [expected.detach(), actual.detach().to(expected.dtype)]
    only_nans = [bool(values.isnan().all()) for values in pair]
    if any(only_nans):
        return float(all(only_nans))
    if pair[0].any() == pair[1].any():  # beside nothing but zeros, an infinity or a NaN is a difference
        pair = [values.nan_to_num(0, 0, 0) for values in pair]
        if torch.equal(*pair):
            return 1.0
        if all(values.min() != values.max() for values in pair):
            return float(torch.corrcoef(torch.stack([values.flatten().double() for values in pair]))[0, 1])
    return float(torch.allclose(*pair, rtol=1e-5, atol=1e-4))


@named
def create_sharded_memory_config_(
    shape: Sequence[int],
    core_grid: tt.CoreGrid | tt.CoreRangeSet | Sequence[tt.CoreGrid],
    strategy: tt.ShardStrategy | tt.TensorMemoryLayout,
    orientation: tt.ShardOrientation,
    use_height_and_width_as_shard_shape: bool = False,
    tile_layout: bool = False,
) -> tt.MemoryConfig:
    """Like `create_sharded_memory_config`, but shards round up where the cores do not divide the tensor."""
    cores = as_cores(core_grid)
    sizes = as_ints(shape, "shape")
    if isinstance(strategy, tt.ShardStrategy):
        strategy = tt.TensorMemoryLayout[f"{strategy.name}_SHARDED"]
    by_rows = expect(orientation, tt.ShardOrientation, "orientation") is tt.ShardOrientation.ROW_MAJOR
    if len(sizes) < 2:
        raise tt.SpecError(f"shape is {list(sizes)}; give a height and a width")
    height, width = math.prod(sizes[:-1]), sizes[-1]
    box = cores.bounding_box().grid_size()
    if use_height_and_width_as_shard_shape:
        shard = (sizes[-2], width) if by_rows else (width, sizes[-2])
    elif strategy is tt.TensorMemoryLayout.HEIGHT_SHARDED:
        shard = ceil_div(height, cores.num_cores()), width
    elif strategy is tt.TensorMemoryLayout.WIDTH_SHARDED:
        shard = height, ceil_div(width, cores.num_cores())
    elif strategy is tt.TensorMemoryLayout.BLOCK_SHARDED and box.x * box.y == cores.num_cores():
        down, across = block_room(cores, orientation)
        shard = round_up(ceil_div(height, down), tt.TILE_SIZE if tile_layout else 1), ceil_div(width, across)
    else:
        raise tt.SpecError(
            f"cannot shard as {show(strategy)} over {cores}; use height, width, or blocks of a rectangle"
        )
    if tile_layout and all(size % tt.TILE_SIZE for size in shard):
        raise tt.SpecError(f"neither side of the shard {list(shard)} is whole tiles; use other cores")
    return tt.MemoryConfig(strategy, tt.BufferType.L1, tt.ShardSpec(cores, shard, orientation))


# Older and lower-level names of what tt_tensor does.


@named
def dump_tensor_flatbuffer(
    filename: FilePath, tensor: tt.Tensor, mode: tt.DumpTensorMode = tt.DumpTensorMode.DISTRIBUTED_GATHER
) -> None:
    dump_at(as_path(filename), tensor, mode)


@named
def load_tensor_flatbuffer(file_name: FilePath, device: tt.MeshDevice | None = None) -> tt.Tensor:
    return load_at(as_path(file_name), device)


@named
def moreh_full(
    shape: Sequence[int],
    fill_value: float,
    device: tt.MeshDevice,
    *,
    dtype: tt.DataType | None = None,
    layout: tt.Layout | None = None,
    memory_config: tt.MemoryConfig | None = None,
) -> tt.Tensor:
    return tt.full(shape, fill_value, dtype or tt.bfloat16, layout or tt.TILE_LAYOUT, device, memory_config)


@named
def moreh_full_like(
    input: tt.Tensor,
    fill_value: float,
    dtype: tt.DataType | None = None,
    layout: tt.Layout | None = None,
    memory_config: tt.MemoryConfig | None = None,
) -> tt.Tensor:
    return tt.full_like(input, fill_value, dtype=dtype, layout=layout, memory_config=memory_config)


@named
def reshape_on_device(input_tensor: tt.Tensor, W: int, Z: int, Y: int, X: int, **options: Any) -> tt.Tensor:
    return tt.reshape(input_tensor, (W, Z, Y, X), **options)


@named_as("experimental.view")
def _view(input_tensor: tt.Tensor, *sizes: Any, **options: Any) -> tt.Tensor:
    """Takes a shape, or its four sizes one by one."""
    if "shape" in options or len(sizes) == 1:
        return tt.view(input_tensor, *sizes, **options)
    return tt.view(input_tensor, sizes, **options)


# Any other op of an inner module is a kernel, even if it has the name of one of tt_tensor's.
INNER_OPS: dict[str, object] = {"ttnn.experimental.typecast": tt.typecast, "ttnn.experimental.view": _view}


# The registry of ops, which models use while they are imported or built.


def get_golden_function(operation: Any) -> Absent:
    """ttnn gives a twin of the kernel in torch. Like the kernel, this one may only be stored."""
    return Absent(f"the torch twin of {getattr(operation, 'python_fully_qualified_name', operation)}", is_kernel=True)


get_fallback_function = get_golden_function


def register_python_operation(*, name: str, **options: object) -> Callable[[Any], Any]:
    """Leave the decorated function as it is: nothing here traces ops."""
    return lambda function: function
