"""Putting values at their indices."""

import functools
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Unpack

from tt_tensor.arguments import as_dimension, show
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import specs, windows
from tt_tensor.core.chip import through_rows
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.tensor import T
from tt_tensor.core.windows import check_index, encode_lines, folded, read_index
from tt_tensor.errors import SpecError
from tt_tensor.native import _native
from tt_tensor.spec import CoreRangeSet, TensorSpec

__all__ = ["scatter"]


@op
def scatter(
    input: T,
    dim: int,
    index: T,
    src: T,
    *,
    reduce: None = None,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Return `input` with the values of `src` where `index` says along `dim`, as `torch.scatter` does.

    Of two values with the same index, the later one stays.

    >>> tt.scatter(tt.zeros([3]), 0, tt.from_buffer([2], [1], tt.uint32), tt.ones([1])).to_list()
    [0.0, 0.0, 1.0]
    """

    def plan(spec: TensorSpec, index_spec: TensorSpec, src_spec: TensorSpec) -> Step:
        if reduce is not None:
            raise SpecError(f"reduce={show(reduce)} is arithmetic, which tt_tensor leaves to ttnn; compute it in torch")
        if src_spec.dtype is not spec.dtype:
            raise SpecError(f"src is {src_spec.dtype.name} and input is {spec.dtype.name}; typecast one of them")
        along = as_dimension(dim, len(spec.shape) or 1)
        check_index(index_spec, spec, along, "input")
        check_index(index_spec, src_spec, None, "src")
        new = through_rows(specs.resized(spec, spec.shape))
        axis = windows.axis_of(spec, along)
        indexed = windows.logical_box(index_spec)

        def put(stored: Stored, indices: Stored, sources: Stored, band: Box) -> NDArray[Any]:
            values = windows.read(stored, spec, band, windows.scratch(boxes.sizes(band), spec.dtype))
            part = boxes.replaced(boxes.overlap(band, indexed), axis, indexed[axis])
            if all(part):
                window = values[boxes.slices(boxes.within(boxes.replaced(part, axis, band[axis]), band))]
                changed = folded(window, axis)
                places = read_index(indices, index_spec, part, axis, len(band[axis]))
                _native.scatter(folded(windows.read(sources, src_spec, part), axis), places, changed)
                window[...] = changed.reshape(window.shape)
            return values

        length = len(indexed[axis])
        return Step(new, lambda *stored: encode_lines(new, functools.partial(put, *stored), axis, length, spec))

    return apply(plan, input, index, src, **options)
