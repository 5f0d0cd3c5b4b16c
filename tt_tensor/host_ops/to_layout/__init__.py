"""From rows to tiles, from tiles to rows, and from one tile to another. The dtype can change in the same pass."""

import contextlib
from collections.abc import Sequence

import numpy as np

from tt_tensor import codec
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import specs, windows
from tt_tensor.host_ops.step import Step, Stored
from tt_tensor.spec import DataType, Layout, TensorSpec, Tile
from tt_tensor.spec.dtype import is_block_float, numpy_dtype
from tt_tensor.spec.tensor_layout import TensorLayout
from tt_tensor.spec.tensor_spec import make_spec


def to_layout(
    spec: TensorSpec, layout: Layout, dtype: DataType | None = None, tile: Tile | None = None, pad_value: float = 0
) -> Step:
    """Return the step to a layout or tile that `spec` does not have."""
    if layout is Layout.ROW_MAJOR:
        exact = DataType.BFLOAT16 if is_block_float(spec.dtype) else spec.dtype
        return _untilize(spec, exact if dtype is None else dtype)
    dtype = spec.dtype if dtype is None else dtype
    if spec.layout is Layout.ROW_MAJOR:
        return _tilize(spec, dtype, tile, pad_value)
    new = _keeping_memory(spec, dtype, layout, tile, None)
    grain = tuple(map(max, *(windows.cell_shape(each, len(windows.logical_box(spec))) for each in (spec, new))))
    return Step(
        new, lambda stored: windows.assemble(new, lambda box: windows.read(stored, spec, box), pad_value, grain=grain)
    )


def _tilize(spec: TensorSpec, dtype: DataType, tile: Tile | None, pad_value: float) -> Step:
    # Padding that the rows already have is kept. If it fills whole tiles, ttnn also keeps its alignment.
    least = make_spec(spec.padded_shape, dtype, Layout.TILE, None, tile).padded_shape
    new = _keeping_memory(spec, dtype, Layout.TILE, tile, least)
    if least == spec.padded_shape and len(spec.tensor_layout.alignment) > 1:
        with contextlib.suppress(SpecError):
            new = TensorSpec(
                spec.shape,
                TensorLayout(dtype, new.tensor_layout.page_config, new.memory_config, spec.tensor_layout.alignment),
            )
    return Step(new, lambda stored: codec.encode(codec.values(stored, spec, padded=True), new, pad_value))


def _untilize(spec: TensorSpec, dtype: DataType) -> Step:
    new = _keeping_memory(spec, dtype, Layout.ROW_MAJOR, None, None)

    def run(stored: Stored) -> Stored:
        padded = new.padded_shape[-1] != new.shape.to_rank(len(new.padded_shape))[-1]
        out = np.zeros(new.nbytes, np.uint8) if padded else codec.allocate(new.nbytes)
        window = windows.cells(out, new, windows.logical_box(new)).view(numpy_dtype(dtype))
        codec.decode(stored, spec, window.reshape(tuple(spec.shape)))
        return codec.freeze(out)

    return Step(new, run)


def _keeping_memory(
    spec: TensorSpec, dtype: DataType, layout: Layout, tile: Tile | None, padded_shape: Sequence[int] | None
) -> TensorSpec:
    try:
        return make_spec(spec.shape, dtype, layout, spec.memory_config, tile, padded_shape)
    except SpecError:
        return make_spec(spec.shape, dtype, layout, specs.interleaved(spec), tile, padded_shape)
