"""From what the user named to a model and a device."""

import fnmatch
import json

import torch
import xxhash

from tt_tensor.arguments import show
from tt_tensor.checkpoint import Checkpoint
from tt_tensor.errors import ConversionError, SpecError
from tt_tensor.quantize.model import Model

# What a model needs beside its weights and config.json.
_COMPANIONS = ["tokenizer*", "vocab.*", "merges.txt", "*_tokens*.json", "tekken.json", "chat_template.*"]
_COMPANIONS += ["generation_config.json", "LICENSE*", "NOTICE*", "USE_POLICY*"]


def read_companions(source: Checkpoint) -> dict[str, bytes]:
    """The tokenizer's files and the like, by name. For a model on the hub, this downloads them."""
    folder = source._location.folder
    names = (name for name in folder.names() if any(fnmatch.fnmatch(name, pattern) for pattern in _COMPANIONS))
    return {name: folder.file(name).map().tobytes() for name in names if folder.has(name)}


def fingerprint(model: Model) -> str:
    """A hash of the config and of every weight. It refuses those that are not finite."""
    digest = xxhash.xxh3_128(json.dumps(model.source.config, sort_keys=True).encode())
    for key in model.source:
        values = model.read(key).flatten()
        if not values.is_floating_point() or not torch.stack(values.aminmax()).isfinite().all():
            raise ConversionError(f"{key} holds values that are not finite floats; download the model again")
        digest.update(values.view(torch.uint8).numpy().data)
    return digest.hexdigest()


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


def _cpu_multiplies_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # older releases have no public way
