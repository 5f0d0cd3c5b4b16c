"""Registering the device type "tt" with torch, and crossing between our tensors and torch's."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import backend_registration

from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named, show
from tt_tensor.core.tensor import device_storage, is_whole
from tt_tensor.core.transfers import alias
from tt_tensor.device.mesh_device import MeshDevice, check_open
from tt_tensor.errors import ConversionError, DeviceError
from tt_tensor.lock import LOCK
from tt_tensor.spec import DataType
from tt_tensor.torch_device import device_tensor, dispatch, ops
from tt_tensor.torch_device.device_tensor import (
    DTYPES,
    Backing,
    DeviceTensor,
    backing_of,
    physical_shape,
    read,
    shows_its_backing,
    store,
    torch_device_of,
    wrap,
)

_OLDEST_TORCH = (2, 10)
_FREE_SLOT = "privateuseone"
# The views that autograd would record. torch defines the others through these.
_VIEWS = """
    _reshape_alias _unsafe_view alias as_strided diagonal expand permute select.int slice.Tensor split.Tensor
    split_with_sizes squeeze squeeze.dim squeeze.dims t transpose.int unbind.int unfold unsqueeze view
"""

# The torch dtypes that show each stored one exactly. The first is the default.
_SHOWN_AS = {stored: (dtype,) for dtype, stored in DTYPES.items()} | {
    DataType.BFLOAT16: (torch.bfloat16, torch.float32),
    DataType.BFLOAT8_B: (torch.float32, torch.bfloat16),
    DataType.BFLOAT4_B: (torch.float32, torch.bfloat16),
}

_installed = False


class _DeviceModule:
    """What torch asks of `torch.tt`."""

    device_count = staticmethod(device_tensor.device_count)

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


def _install() -> None:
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
        DeviceTensor._dispatch = dispatch.dispatch
        set_up(device_tensor.NAME, _DeviceModule())
        aten = ops.library("aten")
        aten.impl("empty.memory_format", _empty, "PrivateUse1")
        aten.impl("empty_strided", _empty_strided, "PrivateUse1")
        aten.impl("_copy_from", _copy_from, "PrivateUse1")
        ops.skip_autograd(*ops.HOST_OPS, *dispatch.PLUMBING, *_views())
        torch.nn.Module._apply = _keeping_ties(torch.nn.Module._apply)  # type: ignore[method-assign]
        _installed = True


def _keeping_ties(convert: Callable[..., Any]) -> Callable[..., Any]:
    """torch makes a new parameter for each place of one that comes to this device or leaves it."""

    @functools.wraps(convert)
    def apply(module: torch.nn.Module, fn: Callable[..., Any], recurse: bool = True) -> Any:
        places: dict[tuple[int, bool], list[str]] = {}
        for path, parameter in module.named_parameters(recurse=recurse, remove_duplicate=False):
            places.setdefault((id(parameter), isinstance(parameter, DeviceTensor)), []).append(path)
        result = convert(module, fn, recurse)
        for (_id, was_here), (first, *others) in places.items():
            for path in others:
                moved = module.get_parameter(first)
                if was_here or isinstance(moved, DeviceTensor):
                    owner, _, name = path.rpartition(".")
                    setattr(module.get_submodule(owner), name, moved)
        return result

    return apply


def _views() -> list[Any]:
    views = []
    for view in _VIEWS.split():
        name, _, overload = view.partition(".")
        views.append(getattr(getattr(torch.ops.aten, name), overload or "default"))
    return views


def _empty(size: Sequence[int], *, memory_format: torch.memory_format | None = None, **options: Any) -> torch.Tensor:
    stride = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return _empty_strided(size, stride, **options)


def _empty_strided(
    size: Sequence[int], stride: Sequence[int], *, device: torch.device, dtype: torch.dtype | None = None, **_: Any
) -> torch.Tensor:
    like = torch.empty_strided(size, stride, dtype=dtype, device="meta")  # torch checks the sizes and strides here.
    backing = Backing.allocate(device_tensor.mesh_at(device), physical_shape(size, stride), like.dtype)
    return wrap(backing, size, stride)


def _copy_from(source: torch.Tensor, target: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    return dispatch.copy(target, source)


@named
def as_torch_device(device: MeshDevice) -> torch.device:
    """Return the `torch.device` that stands for `device`. On a mesh, each tensor is replicated on every chip.

    The first call registers the device type "tt" with torch, for the rest of the process.

    That takes torch's one slot for a custom device, and raises if another backend has it. `torch.accelerator` then
    names "tt" and reports it unavailable, so `DataLoader(pin_memory=True)` warns and pins nothing.

    The dtypes are bfloat16, float32, int32, uint32, uint16 and uint8, stored in `default_spec`. A transposed source
    keeps its strides, as on any device. `torch.save` writes CPU tensors. Load them on the CPU and move them, since
    torch refuses this device as a `map_location`.

    - There are no gradients. `backward` on a device tensor raises a `DeviceError`. So does a backward pass on the CPU
      that reaches an activation which was also sent to the device. Keep device tensors out of a custom backward pass,
      where torch can abort the process on an error. `torch.autograd.backward` on a device weight is not refused, and
      beyond "tt:0" fails an assertion inside torch.
    - A tensor cannot be resized or restrided in place. That rules out `t_()`, `torch.arange` and `torch.eye` on the
      device, so make those on the CPU.
    - There is no host storage. Call `cpu()` before `untyped_storage()`, `share_memory_()` or `numpy()`.
    - There is no int64 or bool. Convert token ids and indices to int32, and set the `num_batches_tracked` of a
      `BatchNorm` to None. A cast in `to` is torch's, and wraps integers as on the CPU.
    - An op's tensors must be on one device, though a CPU scalar counts as a number. Reading or writing a view moves its
      whole buffer.
    - Closing a device frees its torch tensors. At most 127 devices can be wrapped and open.
    - `torch.compile` and machines with CUDA are untested. The backend rests on private hooks of torch, which a new
      release may change. The tests pin torch 2.13.0.
    """
    check_open(device)
    _install()
    return torch_device_of(device)


@named
def get_tt_tensor(tensor: torch.Tensor) -> Tensor:
    """Return the device tensor behind a torch tensor. The two share a buffer.

    A view of another shape or order, such as a slice or a transpose, gives a copy of its values in a new buffer.
    """
    if not isinstance(tensor, DeviceTensor):
        what = f"a tensor on {tensor.device}" if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise DeviceError(f"got {what}; pass a torch tensor that was moved with .to(as_torch_device(device))")
    whole = tensor if shows_its_backing(tensor) else store(read(tensor, counted=False), backing_of(tensor))
    return alias(backing_of(whole).tensor)


@named
def as_torch_tensor(tensor: Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Return a torch tensor on the buffer of a device tensor, which keeps its dtype, layout and memory config.

    torch sees block floats as float32, or as bfloat16 if `dtype` says so. Both are exact.
    """
    storage = device_storage(tensor)
    if len(storage.coords) > 1 and not is_whole(tensor):
        raise DeviceError(
            f"the chips of {storage.device!r} hold different shards, and torch sees one tensor; replicate it, "
            "or take one shard with get_device_tensors"
        )
    choices = _SHOWN_AS.get(tensor.dtype)
    if choices is None:
        raise ConversionError(f"the tt device has no torch dtype for {tensor.dtype.name}; typecast it first")
    if dtype is not None and dtype not in choices:
        names = " or ".join(map(str, choices))
        raise ConversionError(f"{tensor.dtype.name} cannot be seen as {show(dtype)}; use {names}")
    _install()
    return wrap(Backing(alias(tensor), dtype or choices[0], storage.device), list(tensor.shape))
