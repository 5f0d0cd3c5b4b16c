"""Making a tensor larger or smaller."""

from collections.abc import Callable, Sequence
from typing import Any

from tt_tensor.api.ops.applying import apply, forgetting_memory
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import pad as growing
from tt_tensor.host_ops import slice as slicing
from tt_tensor.host_ops.step import Step, relabel
from tt_tensor.spec import CoreRangeSet, MemoryConfig, TensorSpec


@named
def pad(
    input_tensor: Tensor,
    padding: Sequence[Any] | None = None,
    *start_and_value: Any,
    value: float | None = None,
    output_padded_shape: Sequence[int] | None = None,
    input_tensor_start: Sequence[int] | None = None,
    use_multicore: bool = True,
    sub_core_grids: CoreRangeSet | None = None,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Grow the shape: `pad(tensor, padding, value)`, with a `(before, after)` pair for each of the last dimensions.

    ttnn's other form, `pad(tensor, output_padded_shape, input_tensor_start, value)`, is `Tensor.pad`.

    >>> tt.pad(tt.arange(1, 3, dtype=tt.int32), [(1, 2)], 9).to_list()
    [9, 1, 2, 9, 9]
    """

    def plan(spec: TensorSpec) -> Step:
        in_order = (padding, output_padded_shape, *start_and_value, input_tensor_start, value)
        given: list[Any] = [each for each in in_order if each is not None]
        if len(given) not in (2, 3):
            raise SpecError("give padding and value, or output_padded_shape, input_tensor_start and value")
        form: Callable[..., Step] = growing.pad if len(given) == 2 else growing.pad_storage
        step = form(forgetting_memory(input_tensor), *given)
        # With nothing to add, ttnn returns its input, memory config and all.
        return relabel(spec) if step.relabels else step

    return apply(input_tensor, plan, memory_config, queue_id, output_tensor)


@named
def slice(
    input_tensor: Tensor,
    slice_start: Sequence[int] | None = None,
    slice_end: Sequence[int] | None = None,
    slice_step: Sequence[int] | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
    pad_value: float | None = None,
    sub_core_grids: CoreRangeSet | None = None,
    memory_config: MemoryConfig | None = None,
    queue_id: int | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """Keep `start:end:step` of each dimension. ttnn also names the three lists `starts`, `ends` and `steps`.

    Negative bounds count from the end. Unlike in `tensor[a:b]`, a bound outside the shape is an error.

    >>> tt.slice(tt.arange(8, dtype=tt.int32), [1], [-1], [2]).to_list()
    [1, 3, 5]
    """

    def plan(_: TensorSpec) -> Step:
        pairs = ((slice_start, starts), (slice_end, ends), (slice_step, steps))
        if any(first is not None and second is not None for first, second in pairs):
            raise SpecError("a list has two names here; use slice_start, slice_end and slice_step alone")
        bounds: list[Any] = [second if first is None else first for first, second in pairs]
        start, end, step = bounds
        return slicing.between(forgetting_memory(input_tensor), start, end, step, 0 if pad_value is None else pad_value)

    return apply(input_tensor, plan, memory_config, queue_id, output_tensor)
