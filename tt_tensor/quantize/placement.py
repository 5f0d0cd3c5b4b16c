"""Where the model is run, how it multiplies there, and how much can stay there."""

import ctypes
import math

import torch
from torch import Tensor
from torch.nn import functional

from tt_tensor.arguments import show
from tt_tensor.errors import SpecError

_KEPT_SHARE = 0.75  # of a device's free memory. The rest is for the arithmetic.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it


def choose_device(name: str | torch.device) -> tuple[torch.device, torch.dtype]:
    """Return the device, and the dtype in which it multiplies: bfloat16 where that is the faster."""
    try:
        device = torch.device(name)
        torch.ones(1, device=device).cpu()
    except Exception as error:  # what torch raises depends on the device and on its build
        raise SpecError(f"torch cannot use the device {show(name)} ({error!s:.150}); try cpu") from None
    if device.type == "cpu":
        fast = _cpu_multiplies_bfloat16()
    else:
        fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return device, torch.bfloat16 if fast else torch.float32


def room_on(device: torch.device) -> int:
    """How many more bytes may stay on the device. That is none on the CPU, whose large arrays are mapped files."""
    if device.type != "cuda":
        return 0
    torch.cuda.empty_cache()  # or what torch keeps for reuse would count as taken
    return int(_KEPT_SHARE * torch.cuda.mem_get_info(device)[0])


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's `linear`, by the way that suits the CPU."""
    if inputs.device.type != "cpu":
        return functional.linear(inputs, weight, bias)
    rows = with_a_usual_height(inputs.flatten(0, -2))
    if rows.dtype == torch.float32 and not rows.requires_grad and _has_wide_onednn():
        # The usual library for float32 leaves AVX-512 unused on AMD's processors, and takes twice as long.
        products = functional.linear(rows.to_mkldnn(), weight.contiguous()).to_dense()
        if bias is not None:  # oneDNN would misread one that is not contiguous
            products += bias
    else:
        products = functional.linear(rows, weight, bias)
    return products[: math.prod(inputs.shape[:-1])].view(*inputs.shape[:-1], len(weight))


def with_a_usual_height(rows: Tensor) -> Tensor:
    """Add up to an eighth more rows, of zeros.

    On the CPU, torch compiles a product for each shape and keeps a thousand of them, which take 0.5 GB. Each expert
    gets another number of tokens, and would fill that.
    """
    step = max(1 << len(rows).bit_length() >> 4, 16)
    lacking = -len(rows) % step if rows.device.type == "cpu" else 0
    return functional.pad(rows, (0, 0, 0, lacking)) if lacking else rows


def release_free_memory() -> None:
    """The C library keeps the gaps between live blocks, and those would grow with every layer."""
    if _malloc_trim:
        _malloc_trim(0)


def _has_wide_onednn() -> bool:
    is_there = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled  # type: ignore[no-untyped-call]
    return bool(is_there) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _cpu_multiplies_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # older releases have no public way
