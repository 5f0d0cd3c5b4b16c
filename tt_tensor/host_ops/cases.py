"""What each op's `reference.py` is written with.

A function there has the name of an op, or `Tensor_` and that of a method. It gets `Given` and returns a `Case`, or
None if the op takes no such tensor. The tests find it, and try it in every layout, on a mesh and on a device.
"""

from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tt_tensor.spec import TensorSpec


@dataclass(frozen=True)
class Given:
    """The values and the spec of a tensor, and a source of arguments."""

    x: NDArray[Any]
    spec: TensorSpec
    random: Random

    def dim(self, extra: int = 0) -> int:
        """Choose a dimension, counted from either end."""
        return self.random.randrange(-self.x.ndim - extra, self.x.ndim + extra)

    def upto(self, size: int) -> int:
        """Choose a number from 0 to `size`, often a multiple of 16, where groups and tiles begin."""
        at = self.random.randint(0, size)
        return self.random.choice([at, at - at % 16, size])

    def indices(self, size: int, shape: list[int]) -> NDArray[np.int64]:
        return np.random.default_rng(self.random.getrandbits(32)).integers(0, size, shape)


class Case:
    """A call and the values that it must give. Arrays among its arguments become tensors; int64 ones are indices."""

    def __init__(self, expected: NDArray[Any] | list[NDArray[Any]], /, *args: object, **kwargs: object) -> None:
        self.expected = expected
        self.args = args
        self.kwargs = kwargs
