"""Changing the layout, the dtype or the buffer, and never the shape."""

from tt_tensor.api.ops.applying import apply, forgetting_memory
from tt_tensor.api.tensor import Tensor, as_tt_tensor
from tt_tensor.arguments import as_dimension, as_number, expect, named
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import clone as cloning
from tt_tensor.host_ops import to_dtype as dtypes
from tt_tensor.host_ops import to_layout as layouts
from tt_tensor.host_ops.step import Step
from tt_tensor.spec import CoreRangeSet, DataType, Layout, MemoryConfig, TensorSpec, Tile


@named
def to_layout(
    tensor: Tensor,
    layout: Layout,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    sub_core_grids: CoreRangeSet | None = None,
    pad_value: float = 0.0,
    *,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Return the same values in rows or in tiles. Tiles can enlarge `padded_shape`, and never `shape`.

    Block floats exist only in tiles, so in rows they become bfloat16, which holds them exactly.

    >>> tt.to_layout(tt.zeros([3, 40]), tt.TILE_LAYOUT).padded_shape
    Shape([32, 64])
    """
    return apply(
        tensor,
        lambda _: _plan(tensor, layout, dtype, None, pad_value),
        memory_config,
        queue_id,
        output_tensor,
    )


@named
def tilize(
    input_tensor: Tensor,
    *,
    dtype: DataType | None = None,
    tile: Tile | None = None,
    use_multicore: bool = True,
    use_low_perf: bool = False,
    sub_core_grids: CoreRangeSet | None = None,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Return the tensor in tiles of the shape `tile`: by default 32x32, or those that it has.

    >>> tt.tilize(tt.zeros([3, 40]), tile=tt.Tile([4, 16])).padded_shape
    Shape([4, 48])
    """
    return apply(
        input_tensor,
        lambda _: _plan(input_tensor, Layout.TILE, dtype, tile),
        memory_config,
        queue_id,
        output_tensor,
    )


@named
def untilize(
    input_tensor: Tensor,
    *,
    use_multicore: bool = True,
    sub_core_grids: CoreRangeSet | None = None,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Return the tensor in rows, without the padding of its tiles. Block floats become bfloat16.

    >>> tt.untilize(tt.ones([3, 40], tt.bfloat8_b)).dtype
    DataType.BFLOAT16
    """
    return apply(
        input_tensor,
        lambda _: _plan(input_tensor, Layout.ROW_MAJOR),
        memory_config,
        queue_id,
        output_tensor,
    )


@named
def to_dtype(
    tensor: Tensor,
    dtype: DataType,
    *,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Return `tensor` in `dtype`, and in the other layout if `dtype` exists only there.

    Floats become integers toward zero. A value that an integer dtype cannot hold is a `ConversionError`.

    >>> tt.to_dtype(tt.full([2], -2.75), tt.int32).to_list()
    [-2, -2]
    """
    return apply(tensor, lambda spec: dtypes.to_dtype(spec, dtype), memory_config, queue_id, output_tensor)


@named
def typecast(
    input_tensor: Tensor,
    dtype: DataType | None = None,
    output_dtype: DataType | None = None,
    *,
    input_dtype: DataType | None = None,
    sub_core_grids: CoreRangeSet | None = None,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """As `to_dtype`. The form `typecast(tensor, input_dtype, output_dtype)` also checks the tensor's dtype.

    >>> tt.typecast(tt.arange(3), tt.uint8).to_list()
    [0, 1, 2]
    """

    def plan(spec: TensorSpec) -> Step:
        named = [each for each in (input_dtype, dtype, output_dtype) if each is not None]
        if len(named) not in (1, 2) or (dtype is None and output_dtype is None):
            raise SpecError("give either dtype, or input_dtype and output_dtype")
        if len(named) == 2 and named[0] is not spec.dtype:
            raise SpecError(f"input_dtype is {named[0]!r} and the tensor is {spec.dtype}; give the new dtype alone")
        return dtypes.to_dtype(spec, named[-1])

    return apply(input_tensor, plan, memory_config, queue_id, output_tensor)


@named
def clone(
    input: Tensor,
    *,
    dtype: DataType | None = None,
    compute_kernel_config: object = None,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Return a copy in a buffer of its own, which outlives a file that `input` is mapped from.

    >>> tt.clone(tt.arange(3), dtype=tt.float32).to_list()
    [0.0, 1.0, 2.0]
    """
    return apply(input, lambda spec: cloning.clone(spec, dtype), memory_config, queue_id, output_tensor)


@named
def has_tile_padding(tensor: Tensor, *, dim: int | None = None) -> bool:
    """Return whether `dim`, or else either of the last two dimensions, is padded.

    >>> tt.has_tile_padding(tt.zeros([3, 32], layout=tt.TILE_LAYOUT), dim=-1)
    False
    """
    shape, padded = as_tt_tensor(tensor).shape, tensor.padded_shape
    last_two = range(len(shape))[-2:] if len(shape) > 1 else []
    dims = last_two if dim is None else [as_dimension(dim, len(shape))]
    return any(shape[each] != padded[each - len(shape)] for each in dims)


def _plan(
    tensor: Tensor, layout: Layout, dtype: DataType | None = None, tile: Tile | None = None, pad_value: float = 0
) -> Step:
    spec, pad_value = tensor.spec, as_number(pad_value, "pad_value")
    same_tile = tile is None or expect(tile, Tile, "tile") == spec.tile
    if expect(layout, Layout, "layout") is spec.layout and same_tile:
        step = dtypes.to_dtype(spec, spec.dtype if dtype is None else dtype)
        if step.spec.layout is not layout:
            raise SpecError(f"{dtype} does not exist in {layout}; ask for {step.spec.layout} or another dtype")
        return step
    step = layouts.to_layout(spec, layout, dtype, tile, pad_value)
    # ttnn keeps a host tensor's memory config only where it tilizes and adds no padding.
    if layout is Layout.TILE and step.spec.padded_shape == spec.padded_shape:
        return step
    return layouts.to_layout(forgetting_memory(tensor), layout, dtype, tile, pad_value)
