"""Picking values by their indices."""

import functools
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Unpack

from tt_tensor import codec
from tt_tensor.arguments import as_dimension
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import specs, windows
from tt_tensor.core.op import Options, Step, apply, op, with_output
from tt_tensor.core.tensor import T
from tt_tensor.core.windows import check_index, encode_lines, folded, read_index
from tt_tensor.native import _native
from tt_tensor.spec import CoreRangeSet, TensorSpec

__all__ = ["gather"]


@op
def gather(
    input: T,
    dim: int,
    index: T,
    *,
    sparse_grad: bool = False,
    out: T | None = None,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Return the values that `index` names along `dim`, in its shape, as `torch.gather` does.

    >>> tt.gather(tt.arange(10, 13, dtype=tt.int32), 0, tt.from_buffer([2, 0], [2], tt.uint32)).to_list()
    [12, 10]
    """

    def plan(spec: TensorSpec, index_spec: TensorSpec) -> Step:
        along = as_dimension(dim, len(spec.shape) or 1)
        check_index(index_spec, spec, along, "input")
        new = specs.resized(spec, index_spec.shape)
        axis = windows.axis_of(spec, along)
        size = len(windows.logical_box(spec)[axis])

        def pick(stored: Stored, indices: Stored, band: Box) -> NDArray[Any]:
            wanted = read_index(indices, index_spec, band, axis, size)
            values = windows.read(stored, spec, boxes.replaced(band, axis, range(size)))
            picked = codec.empty(boxes.sizes(band), values.dtype)
            _native.gather(folded(values, axis), wanted, folded(picked, axis))
            return picked

        return Step(new, lambda *stored: encode_lines(new, functools.partial(pick, *stored), axis, size, spec))

    return apply(plan, input, index, **with_output(options, out))
