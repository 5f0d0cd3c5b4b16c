"""NVIDIA's ModelOpt: FP8 and NVFP4. A model may mix the two, so each weight's own tensors tell which it is."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.weights.documents import is_whole
from tt_tensor.weights.formats.stored import StoredTensor
from tt_tensor.weights.quantized import fp8
from tt_tensor.weights.quantized.scheme import Coding, Quantized, Settings, Tensors, decoded, described
from tt_tensor.weights.weight import Weight, stored_weight

CONFIG = "hf_quant_config.json"

_FP8 = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "MXFP8")
_NVFP4 = ("NVFP4", "W4A16_NVFP4", "W4A8_NVFP4_FP8")
_GROUP_SIZES = {"FP8_PB_WO": 128, "MXFP8": 32, **dict.fromkeys(_NVFP4, 16)}  # where the config gives none


def find(tensors: Tensors, settings: Settings) -> Iterator[Quantized]:
    algorithms = _algorithms(settings)
    nvfp4_groups = {size for name in _NVFP4 for size in algorithms.get(name, ())}
    rest = dict(tensors)
    for key, codes in tensors.items():
        is_stack = key.rpartition(".")[2] != "weight"  # such as experts.gate_up_proj
        scale_key = f"{key}_weight_scale" if is_stack else f"{key}_scale"
        if is_stack and scale_key not in tensors:
            continue
        if codes.dtype == np.uint8 and (nvfp4_groups or f"{scale_key}_2" in tensors):
            parts = [key, scale_key, f"{scale_key}_2"]
            make = functools.partial(_nvfp4, tensors, parts, nvfp4_groups)
        elif fp8.is_fp8(codes) and scale_key in tensors:
            parts = [key, scale_key]
            make = functools.partial(_fp8, codes, tensors[scale_key], algorithms)
        else:
            continue
        yield Quantized(key, [part for part in parts if rest.pop(part, None)], make)
    # A model that was published in fp8 keeps that form in the layers that ModelOpt left alone.
    yield from fp8.find(rest, settings)


def _algorithms(settings: Settings) -> dict[str, set[int]]:
    """Each quant_algo of the model, with its group sizes."""
    layers: Any = {"": settings}
    if settings.get("quant_algo") == "MIXED_PRECISION":
        layers = settings.get("quantized_layers")
    if not isinstance(layers, dict) or not all(isinstance(layer, dict) for layer in layers.values()):
        raise FormatError(f"its quantized_layers are {show(layers)}, and not an object for each layer")
    algorithms: dict[str, set[int]] = {}
    for layer in layers.values():
        name = layer.get("quant_algo")
        if name is None:  # only the key-value cache is quantized
            continue
        if not isinstance(name, str) or name.upper() not in _FP8 + _NVFP4:
            raise FormatError(f"its quant_algo {show(name)} is not read")
        size = layer.get("group_size") or _GROUP_SIZES.get(name.upper(), 1)
        if isinstance(size, float) and size.is_integer():
            size = int(size)
        if not is_whole(size, 1):
            raise FormatError(f"its group_size is {show(size)}; it must be a positive whole number, unquoted")
        algorithms.setdefault(name.upper(), set()).add(size)
    return algorithms


def _fp8(codes: StoredTensor, scale: StoredTensor, algorithms: dict[str, set[int]]) -> Weight:
    if scale.dtype == np.uint8 and "MXFP8" in algorithms:
        return fp8.scaled(codes, scale, (1, min(algorithms["MXFP8"])))
    if scale.dtype.kind in "biu":
        raise FormatError(f"{described(scale)}, and only the scales of MXFP8 are integers")
    if len(codes.shape) > 2 and len(scale.shape) == 2 and not set(scale.shape) <= {1}:
        raise FormatError(f"{described(scale)}, which does not tell whether it is for the experts' rows or columns")
    if "FP8_PB_WO" not in algorithms:
        return fp8.scaled(codes, scale, None)
    if len(algorithms["FP8_PB_WO"]) > 1:
        raise FormatError("the layers of FP8_PB_WO differ in their group_size, which is not read")
    (side,) = algorithms["FP8_PB_WO"]
    # These scales keep a dimension of 1 for each side of the block that they were taken over.
    counts = scale.shape[::2] if scale.shape[1::2] == (1, 1) and len(scale.shape) == 4 else scale.shape
    return fp8.scaled(codes, scale, (side, side), counts)


def _nvfp4(tensors: Tensors, parts: list[str], groups: set[int]) -> Weight:
    """Two codes to a byte, an fp8 scale for each group of inputs, and one number that multiplies all the scales."""
    if not groups:
        raise FormatError("it is stored as NVFP4 is, but no quant_algo says so")
    for key in parts:
        if key not in tensors:
            raise FormatError(f"NVFP4 calls for {show(key)}, which is missing")
    codes, scale, factor = (tensors[key] for key in parts)
    if not set(factor.shape) <= {1} or factor.dtype.kind in "biu":
        raise FormatError(f"{described(factor)}, and not one float")
    if scale.dtype.name != "float8_e4m3fn" or not 2 <= len(codes.shape) == len(scale.shape):
        raise FormatError(f"NVFP4 has a matrix of float8_e4m3fn scales, but {described(scale)}")
    # A stack of experts may have its inputs before its outputs, as Llama 4 does.
    is_turned = len(codes.shape) == 3 and codes.shape[-2] != scale.shape[-2]
    packed, scales = stored_weight(codes), stored_weight(scale)
    if is_turned:
        packed, scales = packed.transpose(0, 2, 1), scales.transpose(0, 2, 1)
    *rows, width = packed.shape
    for group in groups:
        if scales.shape == (*rows, 2 * width / group):
            weight = decoded(
                (*rows, 2 * width), Coding("e2m1", 4, (1, group)), packed, scales, factor=stored_weight(factor)
            )
            return weight.transpose(0, 2, 1) if is_turned else weight
    raise FormatError(f"NVFP4 has a scale for each {min(groups)} codes, but {described(codes)}, and {described(scale)}")
