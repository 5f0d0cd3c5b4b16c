"""From tt_tensor's devices and tensors to torch's, and back."""

import torch

from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named, show
from tt_tensor.core.transfers import alias
from tt_tensor.device.mesh_device import MeshDevice, as_device
from tt_tensor.errors import ConversionError, DeviceError
from tt_tensor.spec import DataType
from tt_tensor.torch_device.backend import install
from tt_tensor.torch_device.backing import DTYPES, Backing
from tt_tensor.torch_device.devices import torch_device_of
from tt_tensor.torch_device.tensor import DeviceTensor, backing_of, is_whole, read, store, wrap

# The torch dtypes that show each stored one exactly. The first is the default.
_SHOWN_AS = {stored: (dtype,) for dtype, stored in DTYPES.items()} | {
    DataType.BFLOAT16: (torch.bfloat16, torch.float32),
    DataType.BFLOAT8_B: (torch.float32, torch.bfloat16),
    DataType.BFLOAT4_B: (torch.float32, torch.bfloat16),
}


@named
def as_torch_device(device: MeshDevice) -> torch.device:
    """Return the `torch.device` that stands for `device`. On a mesh, each tensor is replicated on every chip.

    The first call registers the device type "tt" with torch, for the rest of the process.

    That takes torch's one slot for a custom device, and raises if another backend has it. `torch.accelerator` then
    names "tt" and reports it unavailable, so `DataLoader(pin_memory=True)` warns and pins nothing.

    The dtypes are bfloat16, float32, int32, uint32, uint16 and uint8, stored in `default_spec`. A transposed source
    keeps its strides, as on any device. `torch.save` writes CPU tensors. Load them on the CPU and move them, since
    torch refuses this device as a `map_location`.

    - There are no gradients. `backward` on a device tensor raises a `DeviceError`, and in a model that is partly on the
      CPU, gradients stop at the device. Keep device tensors out of a custom backward pass, where torch can abort the
      process on an error. `torch.autograd.backward` on a device weight is not refused, and beyond "tt:0" fails an
      assertion inside torch.
    - `module.to` unties shared weights, which then take memory twice. Tie them again, or first call
      `torch.__future__.set_swap_module_params_on_conversion(True)`.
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
    as_device(device)._check_open()
    install()
    return torch_device_of(device)


@named
def get_tt_tensor(tensor: torch.Tensor) -> Tensor:
    """Return the device tensor behind a torch tensor. The two share a buffer.

    A view of another shape or order, such as a slice or a transpose, gives a copy of its values in a new buffer.
    """
    if not isinstance(tensor, DeviceTensor):
        what = f"a tensor on {tensor.device}" if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise DeviceError(f"got {what}; pass a torch tensor that was moved with .to(as_torch_device(device))")
    whole = tensor if is_whole(tensor) else store(read(tensor, counted=False), backing_of(tensor))
    return alias(backing_of(whole).tensor)


@named
def as_torch_tensor(tensor: Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Return a torch tensor on the buffer of a device tensor, which keeps its dtype, layout and memory config.

    torch sees block floats as float32, or as bfloat16 if `dtype` says so. Both are exact.
    """
    storage = tensor._on_device()
    if len(storage.coords) > 1 and not tensor._is_whole():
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
    install()
    return wrap(Backing(alias(tensor), dtype or choices[0], storage.device), list(tensor.shape))
