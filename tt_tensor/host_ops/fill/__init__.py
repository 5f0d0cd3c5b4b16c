"""One value in place of the values, or of the padding."""

from typing_extensions import Unpack

from tt_tensor.arguments import as_number
from tt_tensor.codec import boxes
from tt_tensor.core import rearrange
from tt_tensor.core.op import Options, Step, apply, op, relabel, stays_in_place
from tt_tensor.core.rearrange import place
from tt_tensor.core.tensor import T, as_tt_tensor
from tt_tensor.core.transfers import alias
from tt_tensor.spec import CoreRangeSet, Layout, TensorSpec

__all__ = ["fill", "fill_implicit_tile_padding"]


@op
def fill(
    input_tensor: T, fill_value: float, *, sub_core_grids: CoreRangeSet | None = None, **options: Unpack[Options]
) -> T:
    """Return a tensor like this one, with `fill_value` everywhere.

    >>> tt.fill(tt.arange(2, dtype=tt.int32), 7).to_list()
    [7, 7]
    """
    value = as_number(fill_value, "fill_value")
    return apply(lambda spec: Step(spec, lambda _: rearrange.full(spec, value)), input_tensor, **options)


@op
def fill_implicit_tile_padding(input_tensor: T, fill_value: float, **options: Unpack[Options]) -> T:
    """Put `fill_value` in the padding of the tiles. As in ttnn, a tensor on a device is changed in place.

    >>> tiled = tt.fill_implicit_tile_padding(tt.zeros([1, 2], tt.int32, tt.TILE_LAYOUT), 7)
    >>> tiled.unpad([0, 0], [1, 4]).to_list()
    [[0, 0, 7, 7]]
    """
    value = as_number(fill_value, "fill_value")

    def plan(spec: TensorSpec) -> Step:
        return (
            relabel(spec) if spec.layout is Layout.ROW_MAJOR else place(spec, boxes.box_of(spec.shape), spec, (), value)
        )

    if as_tt_tensor(input_tensor).device() is not None and stays_in_place(input_tensor, options):
        options["output_tensor"] = alias(input_tensor)
    return apply(plan, input_tensor, **options)
