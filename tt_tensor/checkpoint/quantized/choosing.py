"""Which scheme a checkpoint has, and what in it no scheme explains."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tt_tensor.arguments import show
from tt_tensor.checkpoint.quantized import compressed, fp8, mxfp4, mxfp8, suspects
from tt_tensor.checkpoint.quantized.scheme import Quantized, Scheme, Settings, Tensors
from tt_tensor.errors import FormatError

_SCHEMES: dict[str, Scheme] = {
    "fp8": fp8.find,
    "fbgemm-fp8": fp8.find,
    "mxfp8": mxfp8.find,
    "mxfp4": mxfp4.find,
    "compressed-tensors": compressed.find,
}
# What a quantization_config is known by when it names no method.
_TELLING_SETTINGS = {
    "config_groups": "compressed-tensors",
    "load_in_4bit": "bitsandbytes",
    "load_in_8bit": "bitsandbytes",
    "quant_algo": "modelopt",
}
_SPELLINGS = {"gptq": "GPTQ", "awq": "AWQ", "gguf": "GGUF", "mlx": "MLX"}


class Reading(NamedTuple):
    weights: dict[str, Quantized]
    refusal: str = ""  # why no weight can be trusted
    doubts: Mapping[str, str] = {}  # by stored key, why that tensor cannot be


def interpret(tensors: Tensors, config: Mapping[str, Any]) -> Reading:
    """Find the quantized weights. Nothing is raised, since a Python recipe may know what we do not."""
    settings = _settings(config)
    try:
        weights = _found(_method(config, settings), tensors, settings)
    except FormatError as error:
        return Reading(_plain_fp8(tensors, settings), str(error))
    # An fp8 tensor with no scale may be a scale itself, or have one under a name that we do not know.
    whole = (weight for weight in weights.values() if weight.parts[1:] or not fp8.is_fp8(tensors[weight.parts[0]]))
    explained = {part for weight in whole for part in weight.parts}
    refusal = suspects.foreign_format(tensors.keys() - explained)
    return Reading(weights, refusal, suspects.unexplained_scales(tensors, explained))


def _found(method: str, tensors: Tensors, settings: Settings) -> dict[str, Quantized]:
    scheme = _SCHEMES.get(method.lower().replace("_", "-"))
    if scheme is None:
        name = _SPELLINGS.get(method.lower(), method if re.fullmatch(r"[\w-]{1,40}", method) else show(method))
        raise FormatError(f"config.json says that it is quantized with {name}, which is not read")
    try:
        weights = {weight.key: weight for weight in scheme(tensors, settings)}
    except FormatError as error:
        raise FormatError(f"config.json says that it is quantized with {method}, but {error}") from None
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
    if isinstance(settings, dict) and settings.get("quant_method") is None:
        return {name: value for name, value in settings.items() if name != "quant_method"}
    return settings


def _method(config: Mapping[str, Any], settings: Any) -> str:
    if not isinstance(settings, dict):
        raise FormatError(f"config.json has the quantization_config {show(settings)}, which is not an object")
    if (method := settings.get("quant_method")) is not None:
        return method if isinstance(method, str) else show(method)
    if any(isinstance(mlx := level.get("quantization"), dict) and "bits" in mlx for level in _levels(config)):
        return "MLX"
    for name in filter(settings.get, _TELLING_SETTINGS):
        return _TELLING_SETTINGS[name]
    if settings.keys() - {"weight_block_size", "activation_scheme", "fmt"}:
        raise FormatError(f"config.json has the quantization_config {show(settings)}, with no quant_method")
    return "fp8"
