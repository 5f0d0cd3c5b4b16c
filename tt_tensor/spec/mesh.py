"""The shape of a mesh of devices, and places in it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from tt_tensor.arguments import expect, named
from tt_tensor.errors import SpecError
from tt_tensor.spec.shape import Ints, checked_dims
from tt_tensor.spec.value import Value

MAX_DEVICES = 4096


def _spread(args: tuple[Any, ...], keyword: Any, low: int) -> tuple[int, ...]:
    """Take `f(2, 4)` and `f([2, 4])` alike."""
    args += () if keyword is None else (keyword,)
    values = args[0] if len(args) == 1 and isinstance(args[0], Iterable) else args
    return checked_dims(values, "the argument", low)


class MeshShape(Ints):
    """How many devices a mesh has along each axis: `MeshShape(2, 4)` or `MeshShape([2, 4])`."""

    __slots__ = ()

    @named
    def __new__(cls, *sizes: int | Iterable[int], shape: Iterable[int] | None = None) -> MeshShape:
        dims = _spread(sizes, shape, low=1)
        if not dims:
            raise SpecError("a mesh needs at least one axis; one device is MeshShape(1, 1)")
        if math.prod(dims) > MAX_DEVICES:
            raise SpecError(f"{list(dims)} has {math.prod(dims)} devices, and the limit is {MAX_DEVICES}")
        return super().__new__(cls, dims)

    def dims(self) -> int:
        return len(self)

    def mesh_size(self) -> int:
        return math.prod(self)


class MeshCoordinate(Ints):
    """One device's place in a mesh: `MeshCoordinate(0, 3)` or `MeshCoordinate([0, 3])`."""

    __slots__ = ()

    def __new__(cls, *indices: int | Iterable[int], coords: Iterable[int] | None = None) -> MeshCoordinate:
        return super().__new__(cls, _spread(indices, coords, low=0))

    def dims(self) -> int:
        return len(self)


class MeshCoordinateRange(Value):
    """The coordinates from `start` to `end`, both included, or those of a whole mesh. It iterates row by row."""

    _start: MeshCoordinate
    _end: MeshCoordinate

    @named
    def __init__(
        self,
        start: MeshCoordinate | MeshShape | None = None,
        end: MeshCoordinate | None = None,
        *,
        shape: MeshShape | None = None,
    ) -> None:
        if end is None:
            shape = expect(start if shape is None else shape, MeshShape, "a lone argument")
            start, end = MeshCoordinate([0] * len(shape)), MeshCoordinate([size - 1 for size in shape])
        start = expect(start, MeshCoordinate, "start")
        expect(end, MeshCoordinate, "end")
        if len(start) != len(end) or any(first > last for first, last in zip(start, end, strict=True)):
            raise SpecError(f"{end} must have the axes of {start}, and not lie before it on any")
        self._freeze(_start=start, _end=end)

    def __iter__(self) -> Iterator[MeshCoordinate]:
        axes = (range(first, last + 1) for first, last in zip(self._start, self._end, strict=True))
        return (tuple.__new__(MeshCoordinate, at) for at in itertools.product(*axes))


def as_mesh_shape(value: Any) -> MeshShape:
    """Return the shape of a mesh device, or a `MeshShape` or sequence as one."""
    shape = getattr(value, "shape", value)
    if isinstance(shape, MeshShape):
        return shape
    return MeshShape(checked_dims(value, "a mesh that is no device or MeshShape", low=1))
