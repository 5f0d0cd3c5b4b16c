"""Where the model is run, and how much can stay there."""

import torch

from tt_tensor.arguments import show
from tt_tensor.errors import SpecError

_KEPT_SHARE = 0.75  # of a device's free memory. The rest is for the arithmetic.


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


def _cpu_multiplies_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # older releases have no public way
