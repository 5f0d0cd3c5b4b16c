"""Growing a tensor: its logical shape, or only its padding."""

from collections.abc import Callable, Sequence
from typing import Any

from typing_extensions import Unpack

from tt_tensor.arguments import as_indices, as_number, show
from tt_tensor.codec import boxes
from tt_tensor.core import specs
from tt_tensor.core.op import Options, Step, apply, forgetting_memory, method, op, relabel, resize
from tt_tensor.core.rearrange import place
from tt_tensor.core.tensor import BaseTensor, T
from tt_tensor.errors import SpecError
from tt_tensor.spec import TILE_SIZE, CoreRangeSet, Layout, TensorSpec
from tt_tensor.spec.value import round_up

__all__ = ["pad"]


@op
def pad(
    input_tensor: T,
    padding: Sequence[Any] | None = None,
    *start_and_value: Any,
    value: float | None = None,
    output_padded_shape: Sequence[int] | None = None,
    input_tensor_start: Sequence[int] | None = None,
    use_multicore: bool = True,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Grow the shape: `pad(tensor, padding, value)`, with a `(before, after)` pair for each of the last dimensions.

    ttnn's other form, `pad(tensor, output_padded_shape, input_tensor_start, value)`, is `Tensor.pad` on the host.
    On a device it grows the shape to `output_padded_shape`.

    >>> tt.pad(tt.arange(1, 3, dtype=tt.int32), [(1, 2)], 9).to_list()
    [9, 1, 2, 9, 9]
    """

    def plan(spec: TensorSpec) -> Step:
        in_order = (padding, output_padded_shape, *start_and_value, input_tensor_start, value)
        given: list[Any] = [each for each in in_order if each is not None]
        if len(given) not in (2, 3):
            raise SpecError("give padding and value, or output_padded_shape, input_tensor_start and value")
        if len(given) == 3 and input_tensor.device() is not None:
            given = [_pairs(spec, *given[:2]), given[2]]
        form: Callable[..., Step] = plan_pad if len(given) == 2 else plan_pad_storage
        step = form(forgetting_memory(input_tensor), *given)
        # With nothing to add, ttnn returns its input, memory config and all.
        return relabel(spec) if step.relabels else step

    return apply(plan, input_tensor, **options)


class Methods(BaseTensor):
    @method
    def pad(
        self: T,
        output_tensor_shape: Sequence[int],
        input_tensor_start: Sequence[int],
        pad_value: float,
        **options: Unpack[Options],
    ) -> T:
        """Put the values at `input_tensor_start` in a larger padded shape.

        `shape` stays, and still counts from the corner: a start other than 0 moves values into the padding,
        where `unpad` finds them. The function `pad` grows `shape`.

        >>> padded = tt.zeros([3, 5]).pad([4, 8], [0, 0], 1.0)
        >>> padded.shape, padded.padded_shape
        (Shape([3, 5]), Shape([4, 8]))
        """
        return resize(
            self, lambda spec: plan_pad_storage(spec, output_tensor_shape, input_tensor_start, pad_value), **options
        )

    @method
    def pad_to_tile(self: T, pad_value: float, **options: Unpack[Options]) -> T:
        """Pad the last two dimensions of a row-major tensor to multiples of 32. A tiled one stays as it is.

        >>> tt.zeros([3, 40]).pad_to_tile(0.0).padded_shape
        Shape([32, 64])
        """
        return resize(self, lambda spec: plan_pad_to_tile(spec, pad_value), **options)


def plan_pad(spec: TensorSpec, padding: Sequence[Sequence[int]], value: float) -> Step:
    """Grow the last dimensions by a `(before, after)` pair each."""
    rank = len(spec.shape)
    value = as_number(value, "value")
    try:
        pairs = [as_indices(pair, "padding") for pair in padding]
    except (TypeError, SpecError):
        raise SpecError(
            f"padding must be a sequence of (before, after) pairs of integers, got {show(padding)}"
        ) from None
    if len(pairs) > rank or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise SpecError(
            f"padding is {show(padding)}; give at most {rank} (before, after) pairs, with no negative amount"
        )
    if not any(map(any, pairs)):
        return relabel(spec)
    pairs = [(0, 0)] * (rank - len(pairs)) + pairs
    new = specs.resized(spec, [size + sum(pair) for size, pair in zip(spec.shape, pairs, strict=True)])
    start = [before for before, _ in pairs]
    return place(spec, boxes.box_of(spec.shape), new, start, value)


def _pairs(spec: TensorSpec, shape: Sequence[int], start: Sequence[int]) -> list[tuple[int, int]]:
    rank = len(spec.shape)
    shape = as_indices(shape, "output_padded_shape", rank)
    start = as_indices(start, "input_tensor_start", rank)
    _check_room(spec, shape, start)
    return [(at, room - size - at) for at, size, room in zip(start, spec.shape, shape, strict=True)]


def _check_room(spec: TensorSpec, padded_shape: Sequence[int], start: Sequence[int]) -> None:
    shape = spec.shape.to_rank(len(padded_shape))
    if any(at < 0 or at + size > room for at, size, room in zip(start, shape, padded_shape, strict=True)):
        raise SpecError(
            f"the shape {list(spec.shape)} does not fit in {show(list(padded_shape))} when it starts at "
            f"{show(list(start))}; give a larger padded shape, or a start nearer to 0"
        )


def plan_pad_storage(spec: TensorSpec, padded_shape: Sequence[int], start: Sequence[int], value: float) -> Step:
    """Put what is stored at `start` in a new padded shape. The logical shape stays."""
    padded_shape = as_indices(padded_shape, "the padded shape")
    if len(padded_shape) != len(spec.shape):
        as_indices(padded_shape, "the padded shape", len(spec.padded_shape))
    start = as_indices(start, "start", len(padded_shape))
    _check_room(spec, padded_shape, start)
    return _repad(spec, padded_shape, start, value)


def plan_pad_to_tile(spec: TensorSpec, value: float) -> Step:
    """Pad the last two dimensions to whole 32x32 tiles, unless they are tiled already."""
    if spec.layout is Layout.TILE:
        return relabel(spec)
    *outer, rows, columns = spec.padded_shape.to_rank(max(2, len(spec.padded_shape)))
    return _repad(spec, (*outer, round_up(rows, TILE_SIZE), round_up(columns, TILE_SIZE)), (), value)


def _repad(spec: TensorSpec, padded_shape: tuple[int, ...], start: Sequence[int], value: float) -> Step:
    new = specs.resized(spec, spec.shape, padded_shape)
    value = as_number(value, "value")
    if new.padded_shape == spec.padded_shape and not any(start):
        return relabel(new)
    rank = max(len(spec.padded_shape), len(new.padded_shape))
    corner = (0,) * (rank - len(start)) + tuple(start)
    room = zip(spec.padded_shape.to_rank(rank), new.padded_shape.to_rank(rank), corner, strict=True)
    kept = boxes.box_of(min(old, size - at) for old, size, at in room)
    return place(spec, kept, new, corner, value)
