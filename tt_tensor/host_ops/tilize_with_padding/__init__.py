"""From rows to tiles, with chosen padding."""

from collections.abc import Sequence

from typing_extensions import Unpack

from tt_tensor import codec
from tt_tensor.arguments import as_ints, as_number
from tt_tensor.core import specs
from tt_tensor.core.chip import as_padding, rounding_of_tilize
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.tensor import T
from tt_tensor.host_ops.to_layout import plan_recode
from tt_tensor.spec import CoreRangeSet, Layout, TensorSpec
from tt_tensor.spec.dtype import DataTypeLike, as_dtype

__all__ = ["tilize_with_val_padding", "tilize_with_zero_padding"]


@op
def tilize_with_val_padding(
    input_tensor: T,
    output_tensor_shape: Sequence[int],
    pad_value: float,
    *,
    dtype: DataTypeLike | None = None,
    use_multicore: bool = True,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Return rows in tiles whose padded shape is `output_tensor_shape`, with `pad_value` in the padding.

    >>> tt.tilize_with_val_padding(tt.zeros([3, 5]), [32, 64], 1.0).padded_shape
    Shape([32, 64])
    """
    padded_shape = as_ints(output_tensor_shape, "output_tensor_shape")
    value = as_number(pad_value, "pad_value")
    return apply(lambda spec: _plan(spec, dtype, padded_shape, value), input_tensor, **options)


@op
def tilize_with_zero_padding(
    input_tensor: T,
    *,
    output_dtype: DataTypeLike | None = None,
    use_multicore: bool = True,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Return rows in as few tiles as hold them, with zeros in the padding.

    >>> tt.tilize_with_zero_padding(tt.zeros([3, 40])).padded_shape
    Shape([32, 64])
    """
    return apply(lambda spec: _plan(spec, output_dtype, None, 0), input_tensor, **options)


def _plan(spec: TensorSpec, dtype: DataTypeLike | None, padded_shape: Sequence[int] | None, value: float) -> Step:
    dtype = spec.dtype if dtype is None else as_dtype(dtype)
    rounding = rounding_of_tilize(spec)
    if spec.layout is Layout.TILE:  # as in ttnn, tiles keep the padding that they have
        return plan_recode(spec, dtype, rounding)
    new = specs.in_layout(spec, dtype, Layout.TILE, None, padded_shape)
    value = as_padding(value, spec.dtype)
    return Step(new, lambda stored: codec.encode(codec.values(stored, spec), new, value, rounding=rounding))
