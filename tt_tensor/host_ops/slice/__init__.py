"""Slicing, by NumPy's basic indices or by lists of bounds."""

import builtins
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray
from typing_extensions import Unpack

from tt_tensor import codec
from tt_tensor.arguments import as_index, as_indices, as_number, named_as, show
from tt_tensor.codec import Stored, boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.core import windows
from tt_tensor.core.chip import sliced
from tt_tensor.core.op import Options, Step, apply, chain, forgetting_memory, op, resize
from tt_tensor.core.rearrange import place
from tt_tensor.core.tensor import BaseTensor, T, host_storage
from tt_tensor.core.transfers import download
from tt_tensor.core.windows import encode_bands
from tt_tensor.errors import SpecError
from tt_tensor.host_ops.reshape import plan_reshape
from tt_tensor.spec import CoreRangeSet, TensorSpec

__all__ = ["slice"]


@op
def slice(
    input_tensor: T,
    slice_start: Sequence[int] | T | None = None,
    slice_end: Sequence[int] | T | None = None,
    slice_step: Sequence[int] | None = None,
    *,
    starts: Sequence[int] | T | None = None,
    ends: Sequence[int] | T | None = None,
    steps: Sequence[int] | None = None,
    pad_value: float | None = None,
    slice_dim: int | None = None,
    num_devices: int | None = None,
    sub_core_grids: CoreRangeSet | None = None,
    **options: Unpack[Options],
) -> T:
    """Keep `start:end:step` of each dimension. ttnn also names the three lists `starts`, `ends` and `steps`.

    Negative bounds count from the end. Unlike in `tensor[a:b]`, a bound outside the shape is an error.
    The bounds may be tensors. `slice_dim` and `num_devices` then tell ttnn's kernel the shape, and change nothing here.
    On a device, a slice of `bfloat8_b` that starts inside a tile is bfloat16, as in ttnn.

    >>> tt.slice(tt.arange(8, dtype=tt.int32), [1], [-1], [2]).to_list()
    [1, 3, 5]
    """

    def plan(_: TensorSpec) -> Step:
        pairs = ((slice_start, starts), (slice_end, ends), (slice_step, steps))
        if any(first is not None and second is not None for first, second in pairs):
            raise SpecError("a list has two names here; use slice_start, slice_end and slice_step alone")
        bounds: list[Any] = [second if first is None else first for first, second in pairs]
        start, end, step = map(_listed, bounds)
        return plan_between(forgetting_memory(input_tensor), start, end, step, 0 if pad_value is None else pad_value)

    return apply(plan, input_tensor, **options)


class Methods(BaseTensor):
    @named_as("Tensor[...]")
    def __getitem__(self: T, key: Any) -> T:
        """Index with integers, slices, `...` and `None`, as in NumPy.

        >>> tt.arange(6, dtype=tt.int32).reshape(2, 3)[-1, ::2].to_list()
        [3, 5]
        """
        return resize(self, lambda spec: plan_index(spec, key))

    @named_as("iter")
    def __iter__(self: T) -> Iterator[T]:
        if not self.shape:
            raise ScalarIterationError("a tensor of rank 0 has no rows; call item")
        return (resize(self, functools.partial(plan_index, key=row)) for row in range(self.shape[0]))


class ScalarIterationError(SpecError, TypeError):
    """Also a `TypeError`, which is how Python tells that something is not iterable."""


def _listed(bounds: Any) -> Any:
    """Return the values of a tensor of bounds, wherever it is. Anything else stays as it is."""
    if not isinstance(bounds, BaseTensor):
        return bounds
    host = bounds if bounds.device() is None else download(bounds, counted=False)
    first, *others = (codec.decode(stored, host.spec).ravel().tolist() for stored in host_storage(host).distinct())
    if any(other != first for other in others):
        raise SpecError("the bounds differ between the devices; replicate them, or call mesh_partition")
    return first


def plan_between(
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
                f"{show(start)}:{show(end)}:{show(step)} is no slice of dim {dim} of the shape {list(spec.shape)}; "
                f"keep start <= end <= {size} and step >= 1"
            )
        box.append(_tidy(range(first, last, step)))
    return _cut(spec, tuple(box), as_number(pad_value, "pad_value"))


def plan_index(spec: TensorSpec, key: Any) -> Step:
    """Index as NumPy does with integers, slices, `...` and `None`."""
    box: list[range] = []
    shape: list[int] = []
    dims: list[int | None] = []
    for part in _spelled_out(key, spec):
        if part is None:
            shape.append(1)
        elif isinstance(part, builtins.slice):
            box.append(_span(part, spec.shape[len(box)]))
            dims.append(len(shape))
            shape.append(len(box[-1]))
        else:
            box.append(_position(part, spec, len(box)))
            dims.append(None)
    cut = _cut(spec, tuple(box), 0)
    reshaped = plan_reshape(cut.spec, shape)._replace(dims=dims)
    if reshaped.relabels:
        return chain(cut, reshaped)
    return reshaped._replace(run=lambda stored: _gather(stored, spec, tuple(box), reshaped.spec, dims))


def _gather(stored: Stored, spec: TensorSpec, box: Box, new: TensorSpec, dims: Sequence[int | None]) -> Stored:
    """Cut and retile in one pass. A cut to one row or column would pad it to whole tiles, as large as the input."""

    def values(data: Box) -> NDArray[Any]:
        positions = tuple(range(1) if dim is None else data[dim - len(new.shape)] for dim in dims)
        return windows.read(stored, spec, boxes.widened(boxes.pick(box, positions), 2)).reshape(boxes.sizes(data))

    return encode_bands(new, values, volume=windows.band_volume(box), regrouping=spec)


def _cut(spec: TensorSpec, box: Box, pad_value: float) -> Step:
    return place(spec, box, sliced(spec, box), value=pad_value)


def _tidy(span: range) -> range:
    """Drop a step that is never taken."""
    if len(span) > 1:
        return span
    return range(span[0], span[0] + 1) if span else range(0)


def _spelled_out(key: Any, spec: TensorSpec) -> list[Any]:
    """Return the parts of `key`, with one for each dimension."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gaps = [at for at, part in enumerate(parts) if part is ...]
    missing = len(spec.shape) - sum(part is not None and part is not ... for part in parts)
    if missing < 0 or len(gaps) > 1:
        raise SpecError(
            f"{show(key)} is no index of the shape {list(spec.shape)}; "
            f"give at most {len(spec.shape)} entries and one '...'"
        )
    at = gaps[0] if gaps else len(parts)
    parts[at : at + 1] = [builtins.slice(None)] * missing
    return parts


def _span(part: builtins.slice, size: int) -> range:
    try:
        return _tidy(range(size)[part])
    except (TypeError, ValueError):
        raise SpecError(f"{show(part)} is no slice; give integer bounds and a step other than 0") from None


def _position(part: Any, spec: TensorSpec, dim: int) -> range:
    if isinstance(part, bool) or getattr(part, "ndim", 0) > 0 or not hasattr(part, "__index__"):
        raise SpecError(
            f"an index is an integer, a slice, None or '...', got {show(part)}; index to_numpy(tensor) instead"
        )
    at = as_index(part, "an index")
    size = spec.shape[dim]
    if not -size <= at < size:
        raise SpecError(f"index {show(at)} is outside dim {dim} of the shape {list(spec.shape)}; keep it below {size}")
    return range(at % size, at % size + 1)
