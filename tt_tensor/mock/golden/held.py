"""A chip's stored bytes as torch values: all at once, or a few rows at a time."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tt_tensor import codec
from tt_tensor.codec import Stored
from tt_tensor.codec.roundings import ChipRounding
from tt_tensor.spec import BufferType, DataType, Layout, TensorSpec, Tile
from tt_tensor.spec.dtype import is_block_float, is_float, numpy_dtype


def decoded(stored: Stored, spec: TensorSpec, *, padded: bool = False) -> Tensor:
    """Return float32 for any float, and int64 for any integer."""
    dtype = np.float32 if is_float(spec.dtype) else np.int64
    return torch.from_numpy(codec.decode(stored, spec, dtype=dtype, padded=padded))


def encoded(values: Tensor, spec: TensorSpec) -> Stored:
    """Round floats as a chip does. Integers wrap around, and padding is zero."""
    array = values.float().numpy() if is_float(spec.dtype) else values.long().numpy().astype(numpy_dtype(spec.dtype))
    # A kernel rounds its result in the vector unit, but leaves block floats to the packer.
    rounding: ChipRounding = "tilize" if is_block_float(spec.dtype) else "typecast"
    return codec.encode(array.reshape(tuple(spec.shape)), spec, rounding=rounding)


@functools.lru_cache(maxsize=256)
def tiled_spec(shape: tuple[int, ...], dtype: DataType, tile: Tile | None = None) -> TensorSpec:
    return TensorSpec(shape, dtype, Layout.TILE, BufferType.DRAM, tile)


@dataclass
class Held:
    """What one chip holds of a tensor. A golden asks for this if it needs the spec, or only a part of the values.

    A strip is one row of tiles. The strips of all the tensor's matrices are numbered in the order of memory.
    """

    stored: Stored
    spec: TensorSpec

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def is_sharded(self) -> bool:
        return self.spec.memory_config.is_sharded()

    @property
    def shard_width(self) -> int:
        shards = self.spec.memory_config.shard_spec
        return self.shape[-1] if shards is None else shards.shape[1]

    @property
    def strip_height(self) -> int:
        return self.spec.page_shape[0]

    def values(self, *, padded: bool = False) -> Tensor:
        return decoded(self.stored, self.spec, padded=padded)

    def write(self, values: Tensor) -> None:
        self.stored = encoded(values, self.spec)

    def viewed(self, shape: Sequence[int]) -> "Held":
        """Read the same tiles as a tensor of another shape."""
        return Held(self.stored, tiled_spec(tuple(shape), self.spec.dtype, self.spec.tile))

    def tiles(self) -> NDArray[np.uint8]:
        """Return the bytes as [strips, tiles across, bytes of a tile]."""
        return self.stored.reshape(-1, self.spec.physical_shape[1] // self.spec.page_shape[1], self.spec.page_size)

    def strips(self, numbers: NDArray[np.int64]) -> Tensor:
        """Return those strips, as [*numbers.shape, height, width]."""
        chosen = self.tiles()[numbers.ravel()]
        return decoded(chosen.reshape(-1), self._spec_of_strips(numbers)).reshape(*numbers.shape, -1, self.shape[-1])

    def write_strips(self, numbers: NDArray[np.int64], values: Tensor) -> None:
        """Others may share the bytes, so they are copied first."""
        tiles = self.tiles().copy()
        new = encoded(values, self._spec_of_strips(numbers))
        tiles[numbers.ravel()] = new.reshape(-1, *tiles.shape[1:])
        self.stored = codec.freeze(tiles.reshape(-1))

    def _spec_of_strips(self, numbers: NDArray[np.int64]) -> TensorSpec:
        return tiled_spec((numbers.size * self.strip_height, self.shape[-1]), self.spec.dtype, self.spec.tile)
