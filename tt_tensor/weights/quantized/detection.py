"""Which scheme a checkpoint has, and what in it no scheme explains."""

import re
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.weights.formats.stored import StoredTensor
from tt_tensor.weights.quantized import compressed, fp8, modelopt, mxfp4, mxfp8
from tt_tensor.weights.quantized.fp8 import is_fp8
from tt_tensor.weights.quantized.scheme import Quantized, Scheme, Settings, Tensors

_SCHEMES: dict[str, Scheme] = {
    "fp8": fp8.find,
    "fbgemm-fp8": fp8.find,
    "mxfp8": mxfp8.find,
    "mxfp4": mxfp4.find,
    "compressed-tensors": compressed.find,
    "modelopt": modelopt.find,
}
# What a quantization_config is known by when it names no method.
_TELLING_SETTINGS = {
    "config_groups": "compressed-tensors",
    "load_in_4bit": "bitsandbytes",
    "load_in_8bit": "bitsandbytes",
}
_SPELLINGS = {"gptq": "GPTQ", "awq": "AWQ", "gguf": "GGUF", "mlx": "MLX"}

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


class Reading(NamedTuple):
    weights: dict[str, Quantized]
    refusal: str = ""  # why no weight can be trusted
    doubts: Mapping[str, str] = {}  # by stored key, why that tensor cannot be


def interpret(tensors: Tensors, config: Mapping[str, Any], modelopt_config: Mapping[str, Any]) -> Reading:
    """Find the quantized weights. Nothing is raised, since a Python recipe may know what we do not."""
    settings = _settings(config)
    file = "config.json"
    if modelopt_config:
        settings = {**settings, **_flattened(modelopt_config), "quant_method": "modelopt"}
        file = modelopt.CONFIG
    try:
        weights = _found(_method(config, settings), tensors, settings, file)
    except FormatError as error:
        return Reading(_plain_fp8(tensors, settings), str(error))
    # An fp8 tensor with no scale may be a scale itself, or have one under a name that we do not know.
    whole = (weight for weight in weights.values() if weight.parts[1:] or not is_fp8(tensors[weight.parts[0]]))
    explained = {part for weight in whole for part in weight.parts}
    refusal = _foreign_format(tensors.keys() - explained)
    return Reading(weights, refusal, _unexplained_scales(tensors, explained))


def may_have_modelopt_config(tensors: Tensors, config: Mapping[str, Any]) -> bool:
    """Whether ModelOpt's own file could explain these tensors. Its older releases leave config.json as it was."""
    settings = _settings(config)
    if not isinstance(settings, dict) or "quant_algo" in settings or not has_codes(tensors):
        return False
    return str(settings.get("quant_method", "fp8")).lower().startswith(("fp8", "modelopt"))


def has_codes(tensors: Tensors) -> bool:
    return any(is_fp8(tensor) or holds_codes(tensor) for tensor in tensors.values())


def _found(method: str, tensors: Tensors, settings: Settings, file: str) -> dict[str, Quantized]:
    scheme = _SCHEMES.get(method.lower().replace("_", "-"))
    if scheme is None:
        name = _SPELLINGS.get(method.lower(), method if re.fullmatch(r"[\w-]{1,40}", method) else show(method))
        raise FormatError(f"{file} says that it is quantized with {name}, which is not read")
    try:
        weights = {weight.key: weight for weight in scheme(tensors, settings)}
    except FormatError as error:
        raise FormatError(f"{file} says that it is quantized with {method}, but {error}") from None
    taken = {part for weight in weights.values() for part in weight.parts}
    for key, weight in weights.items():
        if key in tensors and key not in weight.parts:
            raise FormatError(f"it holds both {show(key)} and {show(weight.parts[0])}, which stand for one weight")
    return weights | _plain_fp8({key: tensor for key, tensor in tensors.items() if key not in taken}, settings)


def _plain_fp8(tensors: Tensors, settings: Any) -> dict[str, Quantized]:
    """Under any method, a model may keep some weights in fp8, and the config may give the size of their blocks."""
    block = settings.get("weight_block_size") if isinstance(settings, dict) else None
    return {weight.key: weight for weight in fp8.find(tensors, {"weight_block_size": block})}


def _levels(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [level for level in (config, config.get("text_config")) if isinstance(level, Mapping)]


def _settings(config: Mapping[str, Any]) -> Any:
    stated = (level.get(name) for name in ("quantization_config", "compression_config") for level in _levels(config))
    settings: Any = next(filter(None, stated), {})
    if not isinstance(settings, dict):
        return settings
    settings = _flattened(settings)
    if settings.get("quant_method") is None:
        settings.pop("quant_method", None)
    for level in _levels(config):
        if "expert_dtype" in level:  # DeepSeek-V4 has it outside the quantization_config
            settings.setdefault("expert_dtype", level["expert_dtype"])
    return settings


def _flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """ModelOpt's own form has its settings a level down."""
    inner = settings.get("quantization")
    return {**settings, **inner} if isinstance(inner, dict) else dict(settings)


def _method(config: Mapping[str, Any], settings: Any) -> str:
    if not isinstance(settings, dict):
        raise FormatError(f"config.json has the quantization_config {show(settings)}, which is not an object")
    method = settings.get("quant_method")
    if str(method).lower().startswith("modelopt") or (method in (None, "fp8") and "quant_algo" in settings):
        return "modelopt"
    if method is not None:
        return method if isinstance(method, str) else show(method)
    if any(isinstance(mlx := level.get("quantization"), dict) and "bits" in mlx for level in _levels(config)):
        return "MLX"
    for name, method in _TELLING_SETTINGS.items():
        if settings.get(name):
            return method
    if settings.keys() - {"weight_block_size", "activation_scheme", "fmt", "expert_dtype"}:
        raise FormatError(f"config.json has the quantization_config {show(settings)}, with no quant_method")
    return "fp8"


def adapted_modules(keys: Iterable[str]) -> list[str]:
    """The module of each key that is a half of a LoRA pair."""
    return [match[1] for key in keys if "lora" in key and (match := _ADAPTER.fullmatch(key))]


def _foreign_format(keys: Set[str]) -> str:
    """Say why these keys are no model that can be read, or nothing."""
    if telling := [key for key in keys if key.rpartition(".")[2] in _FOREIGN]:
        key = min(telling)
        return f"{show(key)} shows that it is quantized with {_FOREIGN[key.rpartition('.')[2]]}, which is not read"
    adapted = adapted_modules(keys)
    bases = (f"{module}.{name}" for module in adapted for name in ("weight", "base_layer.weight"))
    if 2 * len(adapted) >= len(keys) > 0 and keys.isdisjoint(bases):
        return "it is a LoRA adapter, without the model that it adapts; merge the two first"
    return ""


def _unexplained_scales(tensors: Tensors, explained: Set[str]) -> dict[str, str]:
    """Give a reason to refuse each scale-like tensor that no weight takes in, and the tensors that it may be for."""
    loose = [key for key in tensors if key not in explained]
    codes: dict[str, list[str]] = {}  # by module
    for key in loose:
        if is_fp8(tensors[key]) or holds_codes(tensors[key]):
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
            owners = [owner for owner in owners if key.startswith(f"{owner}_")]
            weight = None
        if weight and (is_sure or is_fp8(weight) or holds_codes(weight)):
            owners.append(weight.key)
        if owners or is_sure:
            reason = f"{show(key)} looks like part of a quantized weight, and config.json does not explain it"
            if name in ("scales", "biases") and weight and weight.dtype.name == "uint32":
                reason = f"{show(key)} shows that it is quantized with MLX, which is not read"
            doubts |= dict.fromkeys([key, *owners], reason)
    return doubts


def holds_codes(tensor: StoredTensor) -> bool:
    """Whether these are integers that may stand for a weight, unlike positions, masks and counters."""
    is_narrow = tensor.dtype.kind in "iu" and tensor.dtype.itemsize < 8
    return is_narrow and len(tensor.shape) >= 2 and not _NOT_CODES.fullmatch(tensor.key)
