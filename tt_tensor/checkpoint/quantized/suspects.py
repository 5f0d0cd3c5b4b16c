"""Telling from names and dtypes that tensors are not the weights that they seem to be."""

import re
from collections.abc import Iterable, Set

from tt_tensor.arguments import show
from tt_tensor.checkpoint.quantized.fp8 import is_fp8
from tt_tensor.checkpoint.quantized.scheme import Tensors
from tt_tensor.checkpoint.sources.stored import Stored

# The last part of a key that only one format has.
_FOREIGN = {
    **dict.fromkeys(("qweight", "qzeros"), "GPTQ or AWQ"),
    **dict.fromkeys(("absmax", "quant_map", "SCB", "bitsandbytes__nf4", "bitsandbytes__fp4"), "bitsandbytes"),
}
_OF_A_WEIGHT = re.compile(r"_?weight[._]_?(\w*scale\w*|zero_point|g_idx|packed)|qscale_weight|scale_weight")
# Alone, these say nothing: a norm or a router may have a learned `scale`.
_SCALE_LIKE = re.compile(r"(?:(.*?)_)??(scales?|scaler|zeros|zero_points?|biases)(_\w+)?")
_OF_ACTIVATIONS = re.compile(
    r"(input|output|activation|act|[qkv]|kv|prob)_\w*(scale|zero_point)\w*|q?scale_(input|act)"
)
_NOT_CODES = re.compile(r".*(ids|index|indices|mask|bias)")
_ADAPTER = re.compile(r"(.*)[._]lora[._](A|B|down|up)\b.*")


def foreign_format(keys: Set[str]) -> str:
    """Say why these keys are no model that can be read, or nothing."""
    for key in sorted(key for key in keys if key.rpartition(".")[2] in _FOREIGN):
        return f"{show(key)} shows that it is quantized with {_FOREIGN[key.rpartition('.')[2]]}, which is not read"
    adapted = [match[1] for key in keys if "lora" in key and (match := _ADAPTER.fullmatch(key))]
    bases = (f"{module}.{name}" for module in adapted for name in ("weight", "base_layer.weight"))
    if 2 * len(adapted) >= len(keys) > 0 and keys.isdisjoint(bases):
        return "it is a LoRA adapter, without the model that it adapts; merge the two first"
    return ""


def unexplained_scales(tensors: Tensors, explained: Set[str]) -> dict[str, str]:
    """Give a reason to refuse each scale-like tensor that no weight takes in, and the tensor that it is for."""
    doubts: dict[str, str] = {}
    for key in (key for key in tensors if key not in explained):
        module, dot, name = key.rpartition(".")
        is_sure, like = _OF_A_WEIGHT.fullmatch(name[:200]), _SCALE_LIKE.fullmatch(name[:200])
        if not is_sure and (not like or _OF_ACTIVATIONS.fullmatch(name[:200])):
            continue
        stem = like and like[1]
        names = ["weight", "weight_packed", "blocks", "_data", *([stem, f"{stem}_blocks"] if stem else [])]
        owners = _present([module, *(module + dot + name for name in names)], tensors)
        owners = [owner for owner in owners if is_sure or is_fp8(owner) or holds_codes(owner)]
        if owners or is_sure:
            reason = f"{show(key)} looks like part of a quantized weight, and config.json does not explain it"
            if name in ("scales", "biases") and owners[0].dtype.name == "uint32":
                reason = f"{show(key)} shows that it is quantized with MLX, which is not read"
            doubts |= dict.fromkeys([key, *(owner.key for owner in owners)], reason)
    return doubts


def holds_codes(tensor: Stored) -> bool:
    """Whether these are integers that may stand for a weight, unlike positions, masks and counters."""
    is_narrow = tensor.dtype.kind in "iu" and tensor.dtype.itemsize < 8
    return is_narrow and len(tensor.shape) >= 2 and not _NOT_CODES.fullmatch(tensor.key)


def _present(keys: Iterable[str], tensors: Tensors) -> list[Stored]:
    return [tensors[key] for key in keys if key in tensors]
