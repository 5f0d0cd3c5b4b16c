"""Each index of a dimension several times in a row."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

from tt_tensor import codec
from tt_tensor.arguments import as_dimension, as_int
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import rearrange, specs, windows
from tt_tensor.core.op import Options, Step, apply, op
from tt_tensor.core.tensor import T
from tt_tensor.core.windows import encode_bands, folded
from tt_tensor.native import _native
from tt_tensor.spec import DRAM_MEMORY_CONFIG, Layout, TensorSpec
from tt_tensor.spec.tile import DEFAULT_TILE
from tt_tensor.threads import share_out

__all__ = ["repeat_interleave"]


@op
def repeat_interleave(input_tensor: T, repeats: int, dim: int, **options: Unpack[Options]) -> T:
    """Repeat each index of `dim` `repeats` times before the next, as `np.repeat` does.

    >>> tt.repeat_interleave(tt.arange(2, dtype=tt.int32), 2, 0).to_list()
    [0, 0, 1, 1]
    """

    def plan(spec: TensorSpec) -> Step:
        along = as_dimension(dim, len(spec.shape))
        count = as_int(repeats, "repeats")
        new = specs.resized(spec, [size * count if at == along else size for at, size in enumerate(spec.shape)])
        axis = windows.axis_of(spec, along)
        whole = windows.logical_box(spec)

        def values(stored: Stored, band: Box) -> NDArray[Any]:
            first, skipped = divmod(band[axis].start, count)
            found = windows.read(stored, spec, boxes.replaced(band, axis, range(first, band[axis][-1] // count + 1)))
            repeated = codec.empty(boxes.sizes(band), found.dtype)
            _native.repeat(folded(found, axis), count, skipped, folded(repeated, axis))
            return repeated

        def move_lines(stored: Stored) -> Stored:
            out = codec.allocate(new.nbytes)
            everything = windows.padded_box(new)

            def move(band: Box) -> None:
                taken = np.arange(band[axis].start, band[axis].stop) // count
                rearrange.move_groups(stored, spec, band, out, new, band, taken.tolist())

            share_out(move, list(boxes.bands(everything, windows.atom_shape(new, len(whole)), windows.BAND_VOLUME)))
            return codec.freeze(out)

        unpadded = spec.padded_shape == spec.shape and spec.tile == DEFAULT_TILE
        if spec.layout is Layout.TILE and unpadded and axis == len(whole) - 2:
            return Step(new, move_lines)
        if axis < len(whole) - (2 if spec.layout is Layout.TILE else 1):
            counts = [count if at == axis else 1 for at in range(len(whole))]
            return Step(new, lambda stored: windows.repeated(stored, spec, counts, new, each=True))
        return Step(new, lambda stored: encode_bands(new, functools.partial(values, stored), regrouping=spec))

    def plan_as_ttnn(spec: TensorSpec) -> Step:
        step = plan(spec)
        leaves_shards = spec.layout is Layout.TILE and spec.memory_config.is_sharded() and step.spec.shape != spec.shape
        return step._replace(device_memory=DRAM_MEMORY_CONFIG) if leaves_shards else step

    return apply(plan_as_ttnn, input_tensor, **options)
