"""How a tensor lies in its storage, and which box of the storage's values it reaches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from tt_tensor.codec import boxes
from tt_tensor.codec.boxes import Box
from tt_tensor.weights.nodes import covering_run


class Geometry(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> Geometry:
        return Geometry(tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def box(self) -> Box:
        return boxes.box_of(self.shape)

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype, device=storage.device).set_(
            storage, self.offset, self.shape, self.strides
        )

    def allocate(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")

    def has_strides(self, strides: Sequence[int]) -> bool:
        """A dimension of size 1 may have any stride."""
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, strides, strict=True))

    def part(self, box: Box) -> Geometry:
        """The values of `box`, where they are."""
        offset = self.offset + sum(span.start * stride for span, stride in zip(box, self.strides, strict=True))
        return Geometry(self.dtype, boxes.sizes(box), self.strides, offset)

    def packed(self, box: Box) -> Geometry:
        """The values of `box` in a storage of their own, with the dimensions in the same order."""
        strides = [0] * len(box)
        stride = 1
        for dim in self.innermost_first():
            strides[dim] = stride
            stride *= len(box[dim])
        return Geometry(self.dtype, boxes.sizes(box), tuple(strides), 0)

    def innermost_first(self) -> list[int]:
        return sorted(range(len(self.shape)), key=self.strides.__getitem__)


def locate(view: Geometry, whole: Geometry) -> tuple[Box, Geometry]:
    """Return a small box of `whole` that holds all of `view`, and how the view lies in `whole.packed(box)`.

    `whole` fills its storage, so an address is a number whose digits are its indices. The view's offset and strides are
    split into such digits, from the innermost. Where the view's steps would carry into the next digit, as they do in a
    flattened matrix, the two dimensions are taken as one.
    """
    if view == whole or not whole.shape:
        return whole.box, view
    itemsize = view.dtype.itemsize
    steps = [stride * itemsize if size > 1 else 0 for size, stride in zip(view.shape, view.strides, strict=True)]
    addresses = [view.offset * itemsize, *steps]
    moved = [0] * len(addresses)
    box = list(whole.box)
    old_unit = new_unit = 1  # the bytes that a digit stands for, in the whole and in the box
    dims: list[int] = []
    for dim in whole.innermost_first():
        dims.insert(0, dim)
        shape = [whole.shape[each] for each in dims]
        # The innermost digit counts bytes, since the view may have another dtype.
        per_value, per_item = (whole.dtype.itemsize, itemsize) if old_unit == 1 else (1, 1)
        base = math.prod(shape) * per_value
        first, *digits = (address // old_unit % base for address in addresses)
        last = first + sum((size - 1) * digit for size, digit in zip(view.shape, digits, strict=True)) + per_item - 1
        if last >= base:
            continue
        spans, start, stop = covering_run(shape, first // per_value, last // per_value)
        for each, span in zip(dims, spans, strict=True):
            box[each] = span
        digits.insert(0, first - start * per_value)
        moved = [address + digit * new_unit for address, digit in zip(moved, digits, strict=True)]
        old_unit *= base
        new_unit *= (stop - start) * per_value
        dims = []
    if tuple(box) == whole.box or any(address % itemsize for address in moved):
        return whole.box, view
    offset, *strides = (address // itemsize for address in moved)
    return tuple(box), Geometry(view.dtype, view.shape, tuple(strides), offset)
