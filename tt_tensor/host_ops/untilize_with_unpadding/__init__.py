"""From tiles to rows, keeping a corner."""

import math
from collections.abc import Sequence

from typing_extensions import Unpack

from tt_tensor.arguments import as_ints, show
from tt_tensor.codec import boxes
from tt_tensor.core import specs
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.rearrange import place
from tt_tensor.core.tensor import T
from tt_tensor.errors import SpecError
from tt_tensor.spec import CoreRangeSet, Layout, TensorSpec
from tt_tensor.spec.dtype import plain_dtype

__all__ = ["untilize_with_unpadding"]


@op
def untilize_with_unpadding(
    input_tensor: T,
    output_tensor_end: Sequence[int],
    *,
    use_multicore: bool = True,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Return in rows the corner of the padded tensor that ends at `output_tensor_end`, that index included.

    >>> tt.untilize_with_unpadding(tt.arange(5, dtype=tt.int32, layout=tt.TILE_LAYOUT), [2]).to_list()
    [0, 1, 2]
    """

    def plan(spec: TensorSpec) -> Step:
        # ttnn's Shape has no -1, and spells the end of an empty dimension as it wraps around.
        shape = [(end + 1) % 2**32 for end in as_ints(output_tensor_end, "output_tensor_end", low=-1)]
        room = spec.padded_shape.to_rank(max(len(shape), len(spec.padded_shape)))
        if len(shape) < len(spec.shape) or any(
            size > most for size, most in zip(shape[::-1], room[::-1], strict=False)
        ):
            raise SpecError(
                f"output_tensor_end {show(output_tensor_end)} is not inside the padded shape "
                f"{list(spec.padded_shape)}; give the last index to keep in each dimension"
            )
        shape = (
            shape[len(shape) - len(spec.shape) :] if math.prod(shape[: len(shape) - len(spec.shape)]) == 1 else shape
        )
        new = specs.in_layout(spec, plain_dtype(spec.dtype), Layout.ROW_MAJOR, shape=shape)
        return place(spec, boxes.box_of(shape), new)._replace(dims=range(len(shape) - len(spec.shape), len(shape)))

    return apply(plan, input_tensor, **options)
