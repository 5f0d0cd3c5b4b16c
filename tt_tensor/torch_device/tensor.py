"""The torch tensor that stands for device memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, SupportsIndex

import torch

from tt_tensor.arguments import named
from tt_tensor.errors import DeviceError
from tt_tensor.torch_device.backing import Backing, seen_as, stored_dtype
from tt_tensor.torch_device.devices import torch_device_of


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
    stored_dtype(dtype)
    tensor: torch.Tensor = torch.Tensor._make_wrapper_subclass(
        DeviceTensor, size, stride, offset, dtype=dtype, device=torch_device_of(backing.mesh)
    )
    # Not on the tensor: assigning `.data` swaps the storage, and would leave the tensor's attributes stale.
    vars(torch.Tensor.untyped_storage(tensor))["backing"] = backing
    return tensor


def backing_of(tensor: torch.Tensor) -> Backing:
    backing: Backing = vars(torch.Tensor.untyped_storage(tensor))["backing"]
    return backing


def is_whole(tensor: torch.Tensor) -> bool:
    """Tell whether `tensor` shows its backing just as it is."""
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
