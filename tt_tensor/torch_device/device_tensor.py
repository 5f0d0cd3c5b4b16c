"""The torch tensor that stands for device memory, the device tensor behind it, and the index of its device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, SupportsIndex

import torch

from tt_tensor import api
from tt_tensor.api.device import allocate
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.core.tensor import assemble, device_storage
from tt_tensor.core.transfers import download, overwrite
from tt_tensor.device.mesh_device import MeshDevice, check_open, is_open
from tt_tensor.errors import ConversionError, DeviceError
from tt_tensor.lock import LOCK
from tt_tensor.spec import DataType, default_spec

NAME = "tt"

# torch keeps an index in a signed byte.
_MAX_DEVICES = 127

_meshes: list[MeshDevice] = []


def device_count() -> int:
    return len(_meshes)


def torch_device_of(mesh: MeshDevice) -> torch.device:
    """Give `mesh` an index, if it has none. A closed mesh keeps its index until no other is free."""
    with LOCK:
        if mesh not in _meshes:
            if len(_meshes) < _MAX_DEVICES:
                _meshes.append(mesh)
            elif closed := [old for old in _meshes if not is_open(old)]:
                _meshes[_meshes.index(min(closed, key=MeshDevice.id))] = mesh
            else:
                raise DeviceError(f"torch can name {_MAX_DEVICES} open devices; close one first")
        return torch.device(NAME, _meshes.index(mesh))


def mesh_at(device: torch.device) -> MeshDevice:
    index = device.index or 0
    if not 0 <= index < len(_meshes):
        raise DeviceError(f"there is no device {device}; use one that as_torch_device returned")
    check_open(_meshes[index])
    return _meshes[index]


DTYPES = {
    torch.bfloat16: DataType.BFLOAT16,
    torch.float32: DataType.FLOAT32,
    torch.int32: DataType.INT32,
    torch.uint32: DataType.UINT32,
    torch.uint16: DataType.UINT16,
    torch.uint8: DataType.UINT8,
}


def _stored_dtype(dtype: torch.dtype) -> DataType:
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
        return Backing(allocate(default_spec(shape, _stored_dtype(dtype)), mesh), dtype, mesh)

    @property
    def nbytes(self) -> int:
        return math.prod(self.tensor.shape) * self.dtype.itemsize

    def check_alive(self) -> None:
        device_storage(self.tensor)

    def read(self, *, counted: bool) -> torch.Tensor:
        """Return a CPU copy. All chips of a mesh hold the same, so one is read."""
        storage = device_storage(self.tensor)
        one_chip = assemble(Tensor, self.tensor.spec, storage.share(storage.coords[:1]))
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
    shape = list(size)
    expected = 1
    for place, dim in zip(reversed(dims), sorted(dims, key=lambda dim: stride[dim]), strict=True):
        if stride[dim] != expected:
            return [1 + sum((extent - 1) * step for extent, step in zip(size, stride, strict=True))]
        shape[place] = size[dim]
        expected *= size[dim]
    return shape


class DeviceTensor(torch.Tensor):
    """A shape, strides and an offset over a `Backing`. Its torch storage has no memory."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    _dispatch: ClassVar[Callable[..., Any]]  # the backend sets it, before there is any such tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return cls._dispatch(op, args, kwargs or {})

    def __repr__(self) -> str:  # type: ignore[override]
        try:
            text = repr(read(self, counted=False))
        except DeviceError:
            text = f"tensor(<freed>, size={tuple(self.shape)}, dtype={self.dtype})"
        return f"{text[:-1]}, device='{self.device}')"

    def __format__(self, format_spec: str) -> str:
        return format(self.item(), format_spec) if self.dim() == 0 else object.__format__(self, format_spec)

    def tolist(self) -> Any:
        return read(self, counted=True).tolist()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Save a CPU copy, which `torch.load` reads by default, and with no device."""
        values = read(self, counted=True).clone()
        if isinstance(self, torch.nn.Parameter):
            values = torch.nn.Parameter(values, self.requires_grad)
        return values.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __copy__(self) -> torch.Tensor:
        return self.detach()

    @named
    def backward(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise DeviceError("the tt device is for inference only; compute gradients on the CPU")

    def data_ptr(self) -> int:
        # torch would add a view's offset, and `deepcopy` would then take the storage for real memory.
        return 0

    def untyped_storage(self) -> NoReturn:
        # torch would crash on reading it.
        raise DeviceError(f"a tensor on {self.device} has no storage on the host; use .cpu(), or get_tt_tensor")


def wrap(
    backing: Backing,
    size: Sequence[int],
    stride: Sequence[int] | None = None,
    offset: int | None = None,
    dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """Return a torch tensor over `backing`, by default contiguous and of its dtype."""
    dtype = backing.dtype if dtype is None else dtype
    _stored_dtype(dtype)
    tensor: torch.Tensor = torch.Tensor._make_wrapper_subclass(
        DeviceTensor, size, stride, offset, dtype=dtype, device=torch_device_of(backing.mesh)
    )
    # Not on the tensor: assigning `.data` swaps the storage, and would leave the tensor's attributes stale.
    vars(torch.Tensor.untyped_storage(tensor))["backing"] = backing
    return tensor


def backing_of(tensor: torch.Tensor) -> Backing:
    backing: Backing = vars(torch.Tensor.untyped_storage(tensor))["backing"]
    return backing


def shows_its_backing(tensor: torch.Tensor) -> bool:
    """Tell whether `tensor` has the shape, dtype and order of its backing."""
    backing = backing_of(tensor)
    same = tuple(tensor.shape) == tuple(backing.tensor.shape) and tensor.dtype == backing.dtype
    return same and tensor.is_contiguous() and tensor.storage_offset() == 0


def read(tensor: torch.Tensor, *, counted: bool) -> torch.Tensor:
    """Return a CPU copy. Reading that stands in for a kernel's is not `counted` as a transfer."""
    return seen_as(tensor, backing_of(tensor).read(counted=counted))


def store(values: torch.Tensor, like: Backing) -> torch.Tensor:
    """Put a kernel's result on the device of `like`."""
    backing = Backing.allocate(like.mesh, values.shape, values.dtype)
    backing.write(values, counted=False)
    return wrap(backing, values.shape)
