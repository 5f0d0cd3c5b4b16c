"""From rows to tiles, from tiles to rows, and from one tile to another. The dtype can change in the same pass."""

import contextlib
import functools

import numpy as np
from typing_extensions import Unpack

from tt_tensor import codec
from tt_tensor.arguments import as_dimension, as_number, expect, named
from tt_tensor.codec import AnyRounding, Stored
from tt_tensor.core import specs, windows
from tt_tensor.core.chip import as_padding, rounding_of_tilize
from tt_tensor.core.op import Options, OutputOptions, Step, apply, forgetting_memory, op, relabel
from tt_tensor.core.tensor import BaseTensor, T, as_tt_tensor
from tt_tensor.core.windows import encode_bands
from tt_tensor.errors import SpecError
from tt_tensor.spec import CoreRangeSet, DataType, Layout, MemoryConfig, TensorSpec, Tile
from tt_tensor.spec.dtype import DataTypeLike, as_dtype, numpy_dtype, plain_dtype
from tt_tensor.spec.tensor_layout import TensorLayout, layout_for
from tt_tensor.spec.tensor_spec import make_spec

__all__ = ["has_tile_padding", "tilize", "to_layout", "untilize"]


@op
def to_layout(
    tensor: T,
    layout: Layout,
    dtype: DataTypeLike | None = None,
    memory_config: MemoryConfig | None = None,
    sub_core_grids: CoreRangeSet | None = None,
    pad_value: float = 0.0,
    **options: Unpack[OutputOptions],
) -> T:
    """Return the same values in rows or in tiles. Tiles can enlarge `padded_shape`, and never `shape`.

    Block floats exist only in tiles, so in rows they become bfloat16, which holds them exactly.

    >>> tt.to_layout(tt.zeros([3, 40]), tt.TILE_LAYOUT).padded_shape
    Shape([32, 64])
    """
    return apply(
        lambda _: _plan(tensor, layout, dtype, None, pad_value), tensor, memory_config=memory_config, **options
    )


@op
def tilize(
    input_tensor: T,
    *,
    dtype: DataTypeLike | None = None,
    tile: Tile | None = None,
    use_multicore: bool = True,
    use_low_perf: bool = False,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Return the tensor in tiles of the shape `tile`: by default 32x32, or those that it has.

    >>> tt.tilize(tt.zeros([3, 40]), tile=tt.Tile([4, 16])).padded_shape
    Shape([4, 48])
    """
    return apply(lambda _: _plan(input_tensor, Layout.TILE, dtype, tile), input_tensor, **options)


@op
def untilize(
    input_tensor: T,
    *,
    use_multicore: bool = True,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Return the tensor in rows, without the padding of its tiles. Block floats become bfloat16.

    >>> tt.untilize(tt.ones([3, 40], tt.bfloat8_b)).dtype
    DataType.BFLOAT16
    """
    return apply(lambda _: _plan(input_tensor, Layout.ROW_MAJOR), input_tensor, **options)


@named
def has_tile_padding(tensor: BaseTensor, *, dim: int | None = None) -> bool:
    """Return whether `dim`, or else either of the last two dimensions, is padded.

    >>> tt.has_tile_padding(tt.zeros([3, 32], layout=tt.TILE_LAYOUT), dim=-1)
    False
    """
    shape, padded = as_tt_tensor(tensor).shape, tensor.padded_shape
    last_two = range(len(shape))[-2:] if len(shape) > 1 else []
    dims = last_two if dim is None else [as_dimension(dim, len(shape))]
    return any(shape[each] != padded[each - len(shape)] for each in dims)


def _plan(
    tensor: BaseTensor,
    layout: Layout,
    dtype: DataTypeLike | None = None,
    tile: Tile | None = None,
    pad_value: float = 0,
) -> Step:
    spec = tensor.spec
    dtype = None if dtype is None else as_dtype(dtype)
    pad_value = as_number(pad_value, "pad_value")
    rounding = rounding_of_tilize(spec)
    same_tile = tile is None or expect(tile, Tile, "tile") == spec.tile
    if expect(layout, Layout, "layout") is spec.layout and same_tile:
        dtype = spec.dtype if dtype is None else dtype
        if (only := layout_for(dtype, layout)) is not layout:
            raise SpecError(f"{dtype} does not exist in {layout}; ask for {only} or another dtype")
        return plan_recode(spec, dtype, rounding)
    step = plan_to_layout(spec, layout, dtype, rounding, tile, pad_value)
    # ttnn keeps a host tensor's memory config only where it tilizes and adds no padding.
    if layout is Layout.TILE and step.spec.padded_shape == spec.padded_shape:
        return step
    return plan_to_layout(forgetting_memory(tensor), layout, dtype, rounding, tile, pad_value)


def plan_recode(spec: TensorSpec, dtype: DataType, rounding: AnyRounding) -> Step:
    """Change the dtype alone."""
    if dtype is spec.dtype:
        return relabel(spec)
    new = specs.retyped(spec, dtype)
    return Step(new, lambda stored: codec.recode(stored, spec, new, rounding))


def plan_to_layout(
    spec: TensorSpec,
    layout: Layout,
    dtype: DataType | None,
    rounding: AnyRounding,
    tile: Tile | None = None,
    pad_value: float = 0,
) -> Step:
    """Return the step to a layout or tile that `spec` does not have."""
    if layout is Layout.ROW_MAJOR:
        return _untilize(spec, plain_dtype(spec.dtype) if dtype is None else dtype, rounding)
    dtype = spec.dtype if dtype is None else dtype
    if spec.layout is Layout.ROW_MAJOR:
        return _tilize(spec, dtype, rounding, tile, as_padding(pad_value, spec.dtype))
    new = specs.in_layout(spec, dtype, layout, tile)
    grain = tuple(map(max, *(windows.atom_shape(each, len(windows.logical_box(spec))) for each in (spec, new))))
    regrouping = spec if dtype is spec.dtype and new.tile.transpose_of_faces != spec.tile.transpose_of_faces else None

    def retile(stored: Stored) -> Stored:
        values = functools.partial(windows.read, stored, spec)
        return encode_bands(new, values, pad_value, grain=grain, regrouping=regrouping, rounding=rounding)

    return Step(new, retile)


def _tilize(spec: TensorSpec, dtype: DataType, rounding: AnyRounding, tile: Tile | None, pad_value: float) -> Step:
    # Padding that the rows already have is kept. If it fills whole tiles, ttnn also keeps its alignment.
    least = make_spec(spec.padded_shape, dtype, Layout.TILE, None, tile).padded_shape
    new = specs.in_layout(spec, dtype, Layout.TILE, tile, least)
    if least == spec.padded_shape and len(spec.tensor_layout.alignment) > 1:
        with contextlib.suppress(SpecError):
            new = TensorSpec(
                spec.shape,
                TensorLayout(dtype, new.tensor_layout.page_config, new.memory_config, spec.tensor_layout.alignment),
            )
    return Step(
        new, lambda stored: codec.encode(codec.values(stored, spec, padded=True), new, pad_value, rounding=rounding)
    )


def _untilize(spec: TensorSpec, dtype: DataType, rounding: AnyRounding) -> Step:
    new = specs.in_layout(spec, dtype, Layout.ROW_MAJOR)

    def run(stored: Stored) -> Stored:
        padded = new.padded_shape[-1] != new.shape.to_rank(len(new.padded_shape))[-1]
        out = np.zeros(new.nbytes, np.uint8) if padded else codec.allocate(new.nbytes)
        window = windows.atoms(out, new, windows.logical_box(new)).view(numpy_dtype(dtype))
        codec.decode(stored, spec, window.reshape(tuple(spec.shape)), rounding=rounding)
        return codec.freeze(out)

    return Step(new, run)
