"""Slicing, by NumPy's basic indices or by lists of bounds."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.arguments import as_index, as_indices, as_number
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.errors import SpecError
from tt_tensor.host_ops import specs, windows
from tt_tensor.host_ops.placing import place
from tt_tensor.host_ops.reshape import reshape
from tt_tensor.host_ops.step import Step, Stored, chain
from tt_tensor.spec import TensorSpec


def between(
    spec: TensorSpec, starts: Sequence[int], ends: Sequence[int], steps: Sequence[int] | None, pad_value: float
) -> Step:
    """Slice each dimension. Negative bounds count from the end, and none may lie outside the shape."""
    rank = len(spec.shape)
    starts, ends = as_indices(starts, "slice_start", rank), as_indices(ends, "slice_end", rank)
    steps = (1,) * rank if steps is None else as_indices(steps, "slice_step", rank)
    box = []
    for dim, (size, start, end, step) in enumerate(zip(spec.shape, starts, ends, steps, strict=True)):
        first, last = (bound + size if bound < 0 else bound for bound in (start, end))
        if not 0 <= first <= last <= size or step < 1:
            raise SpecError(
                f"{start}:{end}:{step} is no slice of dim {dim} of the shape {list(spec.shape)}; "
                f"keep start <= end <= {size} and step >= 1"
            )
        box.append(_tidy(range(first, last, step)))
    return _cut(spec, tuple(box), as_number(pad_value, "pad_value"))


def index(spec: TensorSpec, key: Any) -> Step:
    """Index as NumPy does with integers, slices, `...` and `None`."""
    box: list[range] = []
    shape: list[int] = []
    dims: list[int | None] = []
    for part in _spelled_out(key, spec):
        if part is None:
            shape.append(1)
        elif isinstance(part, slice):
            box.append(_span(part, spec.shape[len(box)]))
            dims.append(len(shape))
            shape.append(len(box[-1]))
        else:
            box.append(_position(part, spec, len(box)))
            dims.append(None)
    cut = _cut(spec, tuple(box), 0)
    reshaped = reshape(cut.spec, shape)._replace(dims=dims)
    if reshaped.relabels:
        return chain(cut, reshaped)
    return reshaped._replace(run=lambda stored: _gather(stored, spec, tuple(box), reshaped.spec, dims))


def _gather(stored: Stored, spec: TensorSpec, box: Box, new: TensorSpec, dims: Sequence[int | None]) -> Stored:
    """Cut and retile in one pass. A cut to one row or column would pad it to whole tiles, as large as the input."""
    logical, out = windows.logical_box(new), codec.allocate(new.nbytes)

    def values(band: Box) -> NDArray[Any]:
        data = boxes.overlap(band, logical)
        positions = tuple(range(1) if dim is None else data[dim - len(new.shape)] for dim in dims)
        return windows.read(stored, spec, boxes.widened(boxes.pick(box, positions), 2)).reshape(boxes.sizes(data))

    windows.write(out, new, windows.padded_box(new), values, volume=windows.band_volume(box))
    return codec.freeze(out)


def _cut(spec: TensorSpec, box: Box, pad_value: float) -> Step:
    return place(spec, box, specs.resized(spec, boxes.sizes(box)), value=pad_value)


def _tidy(span: range) -> range:
    """Drop a step that is never taken."""
    return span if len(span) > 1 else range(span[0], span[0] + 1) if span else range(0)


def _spelled_out(key: Any, spec: TensorSpec) -> list[Any]:
    """Return the parts of `key`, with one for each dimension."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gaps = [at for at, part in enumerate(parts) if part is ...]
    missing = len(spec.shape) - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or len(gaps) > 1:
        raise SpecError(
            f"{key!r} is no index of the shape {list(spec.shape)}; give at most {len(spec.shape)} entries and one '...'"
        )
    at = gaps[0] if gaps else len(parts)
    parts[at : at + 1] = [slice(None)] * missing
    return parts


def _span(part: slice, size: int) -> range:
    try:
        return _tidy(range(size)[part])
    except (TypeError, ValueError):
        raise SpecError(f"{part!r} is no slice; give integer bounds and a step other than 0") from None


def _position(part: Any, spec: TensorSpec, dim: int) -> range:
    if isinstance(part, bool) or getattr(part, "ndim", 0) > 0 or not hasattr(part, "__index__"):
        raise SpecError(f"an index is an integer, a slice, None or '...', got {part!r}; index to_numpy(tensor) instead")
    at, size = as_index(part, "an index"), spec.shape[dim]
    if not -size <= at < size:
        raise SpecError(f"index {at} is outside dim {dim} of the shape {list(spec.shape)}; keep it below {size}")
    return range(at % size, at % size + 1)
