"""Takes torch's one slot for a device of another maker, for the rest of the process."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import backend_registration

from tt_tensor.device.lock import LOCK
from tt_tensor.errors import DeviceError
from tt_tensor.torch_device import devices, dispatch, registry
from tt_tensor.torch_device.backing import Backing, physical_shape
from tt_tensor.torch_device.tensor import DeviceTensor, wrap

_OLDEST_TORCH = (2, 10)

DeviceTensor._dispatch = dispatch.dispatch
_FREE_SLOT = "privateuseone"
# The views that autograd would record. torch defines the others through these.
_VIEWS = """
    _reshape_alias _unsafe_view alias as_strided diagonal expand permute select.int slice.Tensor split.Tensor
    split_with_sizes squeeze squeeze.dim squeeze.dims t transpose.int unbind.int unfold unsqueeze view
"""

_installed = False


class _DeviceModule:
    """What torch asks of `torch.tt`."""

    device_count = staticmethod(devices.device_count)

    def is_available(self) -> bool:
        # True would make this the process's accelerator, and break DataLoader(pin_memory=True) even for CPU data.
        return False

    def is_initialized(self) -> bool:
        return True

    def current_device(self) -> int:
        return 0

    def _is_in_bad_fork(self) -> bool:
        return False

    # Random numbers come from the CPU's generator, so there is no state here to seed, save or restore.
    def manual_seed_all(self, seed: int) -> None:
        pass

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return torch.empty(0, dtype=torch.uint8, device="cpu")

    def set_rng_state(self, state: torch.Tensor, device: object = None) -> None:
        pass


def install() -> None:
    global _installed
    with LOCK:
        if _installed:
            return
        set_up = getattr(backend_registration, "_setup_privateuseone_for_python_backend", None)
        if set_up is None or tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
            raise DeviceError(f"needs torch 2.10 or newer, and this is {torch.__version__}; upgrade torch")
        owner = torch._C._get_privateuse1_backend_name()
        if owner != _FREE_SLOT:
            raise DeviceError(
                f"torch has one slot for a custom device, and {owner!r} took it; use a process without it"
            )
        set_up(devices.NAME, _DeviceModule())
        aten = registry.library("aten")
        aten.impl("empty.memory_format", _empty, "PrivateUse1")
        aten.impl("empty_strided", _empty_strided, "PrivateUse1")
        aten.impl("_copy_from", _copy_from, "PrivateUse1")
        registry.skip_autograd(*registry.HOST_OPS, *dispatch.PLUMBING, *_views())
        _installed = True


def _views() -> list[Any]:
    names = (f"{name}.default".split(".")[:2] for name in _VIEWS.split())
    return [getattr(getattr(torch.ops.aten, name), overload) for name, overload in names]


def _empty(size: Sequence[int], *, memory_format: torch.memory_format | None = None, **options: Any) -> torch.Tensor:
    stride = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return _empty_strided(size, stride, **options)


def _empty_strided(
    size: Sequence[int], stride: Sequence[int], *, device: torch.device, dtype: torch.dtype | None = None, **_: Any
) -> torch.Tensor:
    like = torch.empty_strided(size, stride, dtype=dtype, device="meta")  # which checks them
    backing = Backing.allocate(devices.mesh_at(device), physical_shape(size, stride), like.dtype)
    return wrap(backing, size, stride)


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    return dispatch.copy(target, source)
