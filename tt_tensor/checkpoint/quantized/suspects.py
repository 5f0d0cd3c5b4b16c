"""Telling from names and dtypes that tensors are not the weights that they seem to be."""

import re
from collections.abc import Set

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
_SCALE_LIKE = re.compile(r"(?i)scale|zero|biases|amax")
_OF_ACTIVATIONS = re.compile(
    r"(input|output|activation|act|[qkv]|kv|prob)_\w*(scale|zero_point|amax)\w*|q?scale_(input|act)"
)
_NOT_CODES = re.compile(r".*(ids|index|indices|mask|bias)")
_ADAPTER = re.compile(r"(?i)(.*)[._]lora[._](A|B|down|up)\b.*")
_LONGEST_NAME = 200  # the patterns are quadratic in it
_MOST_OWNERS = 64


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
    """Give a reason to refuse each scale-like tensor that no weight takes in, and the tensors that it may be for."""
    loose = [key for key in tensors if key not in explained]
    codes: dict[str, list[str]] = {}  # by module
    for key in (key for key in loose if is_fp8(tensors[key]) or holds_codes(tensors[key])):
        codes.setdefault(key.rpartition(".")[0], []).append(key)
    doubts: dict[str, str] = {}
    for key in loose:
        module, _, name = key.rpartition(".")
        is_sure = _OF_A_WEIGHT.fullmatch(name[:_LONGEST_NAME])
        if not is_sure and not _SCALE_LIKE.search(name):
            continue
        # It may lie a level below its weight, as `weight.scale` and `weight_quantizer.scale` do.
        parent, _, last = module.rpartition(".")
        home = parent if last.startswith("weight") or module in tensors else module
        owners = [owner for at in {home, module} for owner in codes.get(at, ())[:_MOST_OWNERS] if owner != key]
        weight = tensors.get(f"{home}.weight" if home else "weight")
        if not is_sure and _OF_ACTIVATIONS.fullmatch(name[:_LONGEST_NAME]):
            # Unlike `q_scale`, `q_proj_scale` is for the codes that it is named after.
            owners, weight = [owner for owner in owners if key.startswith(f"{owner}_")], None
        if weight and (is_sure or is_fp8(weight) or holds_codes(weight)):
            owners.append(weight.key)
        if owners or is_sure:
            reason = f"{show(key)} looks like part of a quantized weight, and config.json does not explain it"
            if name in ("scales", "biases") and weight and weight.dtype.name == "uint32":
                reason = f"{show(key)} shows that it is quantized with MLX, which is not read"
            doubts |= dict.fromkeys([key, *owners], reason)
    return doubts


def holds_codes(tensor: Stored) -> bool:
    """Whether these are integers that may stand for a weight, unlike positions, masks and counters."""
    is_narrow = tensor.dtype.kind in "iu" and tensor.dtype.itemsize < 8
    return is_narrow and len(tensor.shape) >= 2 and not _NOT_CODES.fullmatch(tensor.key)
