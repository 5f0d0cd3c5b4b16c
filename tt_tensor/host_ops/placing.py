"""Putting a box of one tensor into another of the same dtype and layout: the work of slicing and of padding."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tt_tensor import codec
from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.host_ops import specs, windows
from tt_tensor.host_ops.step import Step, Stored
from tt_tensor.spec import Layout, TensorSpec
from tt_tensor.spec.dtype import is_block_float, numpy_dtype
from tt_tensor.spec.tile import FACE_SIZE


def place(spec: TensorSpec, source: Box, new: TensorSpec, start: Sequence[int] = (), value: float = 0) -> Step:
    """Return the step that puts the values in `source` at `start` in the result, and `value` everywhere else."""
    everything = boxes.widened(windows.padded_box(new), len(source))
    source = boxes.widened(source, len(everything))
    corner = (0,) * (len(source) - len(start)) + tuple(start)
    target = tuple(range(at, at + len(span)) for at, span in zip(corner, source, strict=True))
    moved = _whole_tiles(source, target, spec.page_shape) if spec.layout is Layout.TILE else target
    moved_from = boxes.pick(source, boxes.within(moved, target))
    volume = windows.band_volume(source)

    def values(stored: Stored, band: Box) -> NDArray[Any]:
        data = boxes.overlap(band, target)
        if not all(data):
            return windows.nothing(band)
        found = windows.read(stored, spec, boxes.pick(source, boxes.within(data, target)))
        inside = boxes.within(data, band)
        if not any(span.start for span in inside):
            return found
        return _shifted(found, inside, value, spec)

    def run(stored: Stored) -> Stored:
        if moved == everything and all(moved):
            return windows.packed(windows.cells(stored, spec, moved_from))
        out = codec.allocate(new.nbytes)
        if all(moved):
            codec.copy(windows.cells(stored, spec, moved_from), windows.cells(out, new, moved))
        for region in boxes.around(moved, everything):
            if new.layout == Layout.TILE:
                windows.write(out, new, region, lambda band: values(stored, band), value, volume=volume)
            else:
                windows.fill(windows.cells(out, new, region).view(numpy_dtype(new.dtype)), value)
        return codec.freeze(out)

    return Step(new, run)


def _shifted(values: NDArray[Any], box: Box, value: float, spec: TensorSpec) -> NDArray[Any]:
    """Return `values` at `box`, with `value` in front of them: the codec pads only behind."""
    # Block floats come as bfloat16, which would round any `value` but 0 before the codec does.
    shifted = codec.empty([span.stop for span in box], numpy_dtype(spec.dtype) if value else values.dtype)
    for front in boxes.around(box, boxes.box_of(shifted.shape)):
        windows.fill(shifted[boxes.slices(front)], value)
    codec.copy(values, shifted[boxes.slices(box)])
    if value and is_block_float(spec.dtype):
        # Encode the groups that now begin with `value` once more, so that the codec warns if it flattens them.
        rows, columns = (slice(-span.start % FACE_SIZE) for span in box[-2:])
        edge = values[..., rows, :] if spec.tile.transpose_of_faces else values[..., columns]
        codec.encode(edge, specs.resized(spec, edge.shape), value)
    return shifted


def _whole_tiles(source: Box, target: Box, tile_shape: Sequence[int]) -> Box:
    """Return the part of `target` whose tiles are tiles of the source too."""
    whole = list(target[:-2])
    for origin, to, unit in zip(source[-2:], target[-2:], tile_shape, strict=True):
        aligned = origin.step == 1 and origin.start % unit == to.start % unit == 0
        whole.append(to[: len(to) - len(to) % unit if aligned else 0])
    return tuple(whole)
