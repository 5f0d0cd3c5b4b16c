"""Growing a tensor: its logical shape, or only its padding."""

from collections.abc import Sequence

from tt_tensor.arguments import as_indices, as_number
from tt_tensor.codec import boxes
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import specs
from tt_tensor.host_ops.placing import place
from tt_tensor.host_ops.step import Step, relabel
from tt_tensor.spec import TILE_SIZE, Layout, TensorSpec


def pad(spec: TensorSpec, padding: Sequence[Sequence[int]], value: float) -> Step:
    """Grow the last dimensions by a `(before, after)` pair each."""
    rank, value = len(spec.shape), as_number(value, "value")
    try:
        pairs = [as_indices(pair, "padding") for pair in padding]
    except (TypeError, SpecError):
        raise SpecError(f"padding must be a sequence of (before, after) pairs of integers, got {padding!r}") from None
    if len(pairs) > rank or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
        raise SpecError(f"padding is {padding!r}; give at most {rank} (before, after) pairs, with no negative amount")
    if not any(map(any, pairs)):
        return relabel(spec)
    pairs = [(0, 0)] * (rank - len(pairs)) + pairs
    new = specs.resized(spec, [size + sum(pair) for size, pair in zip(spec.shape, pairs, strict=True)])
    start = [before for before, _ in pairs]
    return place(spec, boxes.box_of(spec.shape), new, start, value)


def pad_storage(spec: TensorSpec, padded_shape: Sequence[int], start: Sequence[int], value: float) -> Step:
    """Put what is stored at `start` in a new padded shape. The logical shape stays."""
    padded_shape = as_indices(padded_shape, "the padded shape")
    if len(padded_shape) != len(spec.shape):
        as_indices(padded_shape, "the padded shape", len(spec.padded_shape))
    start = as_indices(start, "start", len(padded_shape))
    shape = spec.shape.to_rank(len(padded_shape))
    if any(at < 0 or at + size > room for at, size, room in zip(start, shape, padded_shape, strict=True)):
        raise SpecError(
            f"the shape {list(spec.shape)} does not fit in {list(padded_shape)} when it starts at {list(start)}; "
            "give a larger padded shape, or a start nearer to 0"
        )
    return _repad(spec, padded_shape, start, value)


def pad_to_tile(spec: TensorSpec, value: float) -> Step:
    """Pad the last two dimensions to whole 32x32 tiles, unless they are tiled already."""
    if spec.layout is Layout.TILE:
        return relabel(spec)
    *outer, rows, columns = spec.padded_shape.to_rank(max(2, len(spec.padded_shape)))
    return _repad(spec, (*outer, rows + -rows % TILE_SIZE, columns + -columns % TILE_SIZE), (), value)


def _repad(spec: TensorSpec, padded_shape: tuple[int, ...], start: Sequence[int], value: float) -> Step:
    new, value = specs.resized(spec, spec.shape, padded_shape), as_number(value, "value")
    if new.padded_shape == spec.padded_shape and not any(start):
        return relabel(new)
    rank = max(len(spec.padded_shape), len(new.padded_shape))
    corner = (0,) * (rank - len(start)) + tuple(start)
    room = zip(spec.padded_shape.to_rank(rank), new.padded_shape.to_rank(rank), corner, strict=True)
    kept = boxes.box_of(min(old, size - at) for old, size, at in room)
    return place(spec, kept, new, corner, value)
