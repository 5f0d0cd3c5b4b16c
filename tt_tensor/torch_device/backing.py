"""The device tensor behind a torch storage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tt_tensor import api
from tt_tensor.api.device.allocation import allocate
from tt_tensor.api.tensor import Tensor
from tt_tensor.core.transfers import download, overwrite
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.errors import ConversionError
from tt_tensor.spec import DataType, default_spec

DTYPES = {
    torch.bfloat16: DataType.BFLOAT16,
    torch.float32: DataType.FLOAT32,
    torch.int32: DataType.INT32,
    torch.uint32: DataType.UINT32,
    torch.uint16: DataType.UINT16,
    torch.uint8: DataType.UINT8,
}


def stored_dtype(dtype: torch.dtype) -> DataType:
    if dtype not in DTYPES:
        names = ", ".join(str(known).removeprefix("torch.") for known in DTYPES)
        raise ConversionError(f"the tt device cannot hold {dtype}; convert on the CPU to one of {names}")
    return DTYPES[dtype]


@dataclass(frozen=True, eq=False)
class Backing:
    """To torch, the values of `tensor` in row-major order are a flat storage of `dtype`, which views stride over."""

    tensor: Tensor
    dtype: torch.dtype
    mesh: MeshDevice

    @staticmethod
    def allocate(mesh: MeshDevice, shape: Sequence[int], dtype: torch.dtype) -> Backing:
        return Backing(allocate(default_spec(shape, stored_dtype(dtype)), mesh), dtype, mesh)

    @property
    def nbytes(self) -> int:
        return math.prod(self.tensor.shape) * self.dtype.itemsize

    def check_alive(self) -> None:
        self.tensor._on_device()

    def read(self, *, counted: bool) -> torch.Tensor:
        """Return a CPU copy. All chips of a mesh hold the same, so one is read."""
        storage = self.tensor._on_device()
        one_chip = Tensor._of(self.tensor.spec, storage.share(storage.coords[:1]))
        return api.to_torch(download(one_chip, counted=counted), self.dtype, mesh_composer=None)

    def write(self, values: torch.Tensor, *, counted: bool) -> None:
        overwrite(self.tensor, api.from_torch(values, spec=self.tensor.spec, mesh_mapper=None), counted=counted)


def seen_as(view: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Stride over the contiguous `values` of a backing as `view` does."""
    flat = values.view(-1)
    if view.dtype != values.dtype:
        raw = flat.view(torch.uint8)
        flat = raw[: raw.numel() - raw.numel() % view.dtype.itemsize].view(view.dtype)
    return flat.as_strided(view.shape, view.stride(), view.storage_offset())


def physical_shape(size: Sequence[int], stride: Sequence[int]) -> list[int]:
    """The shape to store a strided tensor in: its dimensions in memory order, or one row if it has gaps or overlaps."""
    if 0 in size:
        return list(size)
    # Dimensions of size 1 have no meaningful stride, so they stay where they are.
    dims = [dim for dim in range(len(size)) if size[dim] > 1]
    shape, expected = list(size), 1
    for place, dim in zip(reversed(dims), sorted(dims, key=lambda dim: stride[dim]), strict=True):
        if stride[dim] != expected:
            return [1 + sum((extent - 1) * step for extent, step in zip(size, stride, strict=True))]
        shape[place], expected = size[dim], expected * size[dim]
    return shape
