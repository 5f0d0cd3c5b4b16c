"""Another shape for the same values in the same order."""

import contextlib
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Unpack

from tt_tensor.arguments import as_indices, as_number, show
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import specs, windows
from tt_tensor.core.op import Options, Step, apply, chain, op, relabel
from tt_tensor.core.tensor import BaseTensor, T
from tt_tensor.core.windows import encode_bands
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.pad import plan_pad_storage
from tt_tensor.spec import CoreRangeSet, Layout, MemoryConfig, ShardSpec, TensorMemoryLayout, TensorSpec
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.spec.value import round_up

__all__ = ["reshape"]


@op
def reshape(
    input_tensor: T,
    shape: Sequence[int] | None = None,
    padded_shape: Sequence[int] | None = None,
    *,
    logical_shape: Sequence[int] | None = None,
    pad_value: float | None = None,
    reshape_tile_mode: object = None,
    sub_core_grids: CoreRangeSet | None = None,
    skip_padding_fill: bool = False,
    **options: Unpack[Options],
) -> T:
    """Return the same values, in the same order, under `shape`. One size may be -1.

    The buffer is shared unless tiles or padding must move. With `padded_shape`, the logical shape (which ttnn then
    calls `logical_shape`) may take in some padding or leave out some values.

    >>> tt.reshape(tt.arange(6, dtype=tt.int32, layout=tt.TILE_LAYOUT), [2, -1]).to_list()
    [[0, 1, 2], [3, 4, 5]]
    """

    def plan(spec: TensorSpec) -> Step:
        named = [each for each in (shape, logical_shape) if each is not None]
        if len(named) != 1:
            raise SpecError(f"got {len(named)} logical shapes; give one, as shape")
        if padded_shape is None:
            return plan_reshape(spec, named[0], 0 if pad_value is None else pad_value)
        return plan_reshape_padded(spec, named[0], padded_shape, 0 if pad_value is None else pad_value)

    return apply(plan, input_tensor, **options)


class Methods(BaseTensor):
    def reshape(self: T, *shape: int | Sequence[int], **options: Unpack[Options]) -> T:
        """As the function `reshape`, with the sizes in one sequence or one by one.

        >>> tt.zeros([4, 6]).reshape(2, -1).shape
        Shape([2, 12])
        """
        sizes: Any = shape[0] if len(shape) == 1 and hasattr(shape[0], "__len__") else shape
        return reshape(self, sizes, **options)


def plan_reshape(spec: TensorSpec, shape: Sequence[int], pad_value: float = 0) -> Step:
    """Share the bytes if every value can stay where it is. `pad_value` pads a result that cannot."""
    shape = _resolved(spec.shape, shape)
    pad_value = as_number(pad_value, "pad_value")
    dims = _dims(spec.shape, shape)
    padded_shape = _padded_in_place(spec, shape)
    if padded_shape is not None:
        return relabel(_keeping_memory(spec, shape, padded_shape), dims)
    new = specs.resized(spec, shape)
    if spec.layout is Layout.TILE:
        return plan_in_flat_order(spec, new, pad_value)._replace(dims=dims)
    return Step(new, lambda stored: windows.packed(windows.atoms(stored, spec, windows.logical_box(spec))), dims)


def plan_reshape_padded(
    spec: TensorSpec, shape: Sequence[int], padded_shape: Sequence[int], pad_value: float = 0
) -> Step:
    """Give both shapes. Another logical volume moves the border between values and padding."""
    shape, padded_shape = as_indices(shape, "shape"), as_indices(padded_shape, "padded_shape")
    if -1 in shape or math.prod(shape) == math.prod(spec.shape):
        step = plan_reshape(spec, shape, pad_value)
        if spec.layout is Layout.TILE and len(padded_shape) > 1:  # as ttnn, which models rely on for their biases
            padded_shape = (*padded_shape[:-2], *map(round_up, padded_shape[-2:], spec.page_shape))
        if step.spec.padded_shape == padded_shape:
            return step
        return chain(step, plan_pad_storage(step.spec, padded_shape, (0,) * len(padded_shape), pad_value))
    step = plan_reshape(_keeping_memory(spec, spec.padded_shape, spec.padded_shape), padded_shape)
    new = _keeping_memory(step.spec, shape, padded_shape)
    if new.padded_shape != step.spec.padded_shape:
        raise SpecError(
            f"the shape {list(shape)} cannot be padded to {list(padded_shape)}; use {list(new.padded_shape)}"
        )
    return Step(new, step.run, step.dims[len(spec.padded_shape) - len(spec.shape) :] if step.dims else None)


def _resolved(old: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    shape = as_indices(shape, "shape")
    volume = math.prod(old)
    known = math.prod(size for size in shape if size != -1)
    sizes = tuple(volume // known if size == -1 and known else size for size in shape)
    if shape.count(-1) > 1 or min(sizes, default=0) < 0 or math.prod(sizes) != volume:
        raise SpecError(
            f"the shape {list(old)} cannot become {show(list(shape))}; "
            f"the sizes must multiply to {volume}; one may be -1"
        )
    return sizes


def _dims(old: Sequence[int], new: Sequence[int]) -> list[int | None]:
    """Match dimensions that have as many indices before them: joining shards along either gives the same order."""

    def marks(shape: Sequence[int]) -> list[tuple[int, bool]]:
        return [(math.prod(shape[:dim]), size == 1) for dim, size in enumerate(shape)]

    if tuple(old) == tuple(new):
        return list(range(len(old)))
    before, after = marks(old), marks(new)
    return [after.index(mark) if before.count(mark) == after.count(mark) == 1 else None for mark in before]


def _padded_in_place(spec: TensorSpec, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the padded shape under which the stored bytes already have `shape`, if there is one."""
    *outer, rows, columns = boxes.sizes(windows.logical_box(spec))
    *padded_outer, padded_rows, padded_columns = boxes.sizes(windows.padded_box(spec))
    *new_outer, new_rows, new_columns = (1,) * (2 - len(shape)) + shape
    if shape == spec.shape:
        return spec.padded_shape
    if spec.layout is Layout.ROW_MAJOR and math.prod(spec.padded_shape) == math.prod(shape):
        return shape or (1,)
    if outer != padded_outer or columns != new_columns:
        return None
    if rows == new_rows:
        return (*new_outer, padded_rows, padded_columns)
    if rows == padded_rows and new_rows % spec.page_shape[0] == 0:
        return (*new_outer, new_rows, padded_columns)
    return None


def _keeping_memory(spec: TensorSpec, shape: Sequence[int], padded_shape: Sequence[int]) -> TensorSpec:
    """Keep the memory config if it fits the new shape and pads it no further."""
    with contextlib.suppress(SpecError):
        memory = _with_rows_of(spec, padded_shape[-1])
        new = make_spec(shape, spec.dtype, spec.layout, memory, spec.tile, padded_shape)
        if new.padded_shape == tuple(padded_shape):
            return new
    return specs.resized(spec, shape, padded_shape)


def _with_rows_of(spec: TensorSpec, width: int) -> MemoryConfig:
    """Let height shards hold the same values in rows of another width."""
    memory = spec.memory_config
    shard = spec.memory_config.shard_spec
    if memory.memory_layout is not TensorMemoryLayout.HEIGHT_SHARDED or not shard or width in (0, shard.shape[1]):
        return memory
    reshaped = ShardSpec(shard.grid, [math.prod(shard.shape) // width, width], shard.orientation)
    return MemoryConfig(memory.memory_layout, memory.buffer_type, reshaped)


def plan_in_flat_order(spec: TensorSpec, new: TensorSpec, pad_value: float = 0, shift: int = 0) -> Step:
    """Give `new` the values of `spec` in their flat order, rolled by `shift`."""
    old_shape, new_shape = (boxes.sizes(windows.logical_box(each)) for each in (spec, new))
    volume = math.prod(old_shape)

    def values(stored: Stored, band: Box) -> NDArray[Any]:
        start = (sum(span.start * math.prod(new_shape[dim + 1 :]) for dim, span in enumerate(band)) - shift) % volume
        flat = windows.scratch([boxes.volume(band)], spec.dtype)
        at = 0
        stop = start + flat.size
        for box in boxes.flat_run(old_shape, start, min(stop, volume)) + boxes.flat_run(old_shape, 0, stop - volume):
            windows.read(stored, spec, box, flat[at : at + boxes.volume(box)].reshape(boxes.sizes(box)))
            at += boxes.volume(box)
        return flat.reshape(boxes.sizes(band))

    # A band of whole rows is one run of the flat order.
    grain = (*windows.atom_shape(new, len(new_shape))[:-1], new.padded_shape[-1])
    return Step(new, lambda stored: encode_bands(new, partial(values, stored), pad_value, grain=grain, regrouping=spec))
