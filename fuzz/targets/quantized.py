"""Any config, beside any tensors, gives an Error, or weights whose windows are parts of the whole."""

import json
import math
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tt_tensor as tt
from tt_tensor.checkpoint import Checkpoint, plan
from tt_tensor.weights.nodes import Reader, part_of

from .checkpoint import ITEM_SIZES, SEPARATOR, framed, safetensors

SIZES = [0, 1, 2, 3, 4, 8, 16, 17, 32, 64]
ODD_VALUES = [None, True, False, -1, 2**40, 1.5, "", "group", "block", "float", "re:(", [], {}, [2, 2], *SIZES]
LARGEST = 1 << 16


def compressed(format: str, **weights: object) -> dict[str, object]:
    groups = {"g": {"targets": ["Linear", "re:p"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def seeds() -> Iterator[bytes]:
    """Each is a quantization_config, and each tensor's dtype and shape."""
    packed = {"_packed": ("I32", [4, 8]), "_scale": ("F16", [4, 2]), "_zero_point": ("I32", [1, 2])}
    for config, tensors in (
        ({"quant_method": "fp8", "weight_block_size": [2, 16]}, {"": ("F8_E4M3", [3, 17]), "_scale": ("F32", [2, 2])}),
        ({"quant_method": "mxfp8"}, {"": ("F8_E4M3", [2, 64]), "_scale_inv": ("U8", [2, 2])}),
        ({"quant_method": "mxfp4"}, {"_blocks": ("U8", [2, 3, 2, 16]), "_scales": ("U8", [2, 3, 2])}),
        (compressed("int-quantized", strategy="channel"), {"": ("I8", [4, 17]), "_scale": ("BF16", [4, 1])}),
        (
            compressed("pack-quantized", num_bits=4, group_size=32, symmetric=False, actorder="group"),
            packed | {"_shape": ("I64", [2]), "_g_idx": ("I32", [64])},
        ),
        (
            compressed("nvfp4-pack-quantized", num_bits=4, type="float", group_size=16, strategy="tensor_group"),
            {"_packed": ("U8", [2, 16]), "_scale": ("F8_E4M3", [2, 2]), "_global_scale": ("F32", [1])},
        ),
        (
            {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"p": {"quant_algo": "NVFP4", "group_size": 16}}},
            {"": ("U8", [2, 2, 16]), "_scale": ("F8_E4M3", [2, 2, 2]), "_scale_2": ("F32", [])},
        ),
        (
            {"quant_method": "modelopt", "quantization": {"quant_algo": "FP8_PB_WO", "group_size": 16}},
            {"": ("F8_E4M3", [17, 32]), "_scale": ("F32", [2, 1, 2, 1])},
        ),
    ):
        yield json.dumps([config, {f"p.weight{suffix}": entry for suffix, entry in tensors.items()}]).encode()
    expert = {"experts.0.weight": ("I8", [3, 32]), "experts.0.scale": ("U8", [3, 2])}
    yield json.dumps([{"quant_method": "fp8", "expert_dtype": "fp4"}, expert]).encode()


def mutate(data: bytes, rng: random.Random) -> bytes | None:
    """Change or remove one value anywhere in the JSON."""
    try:
        containers = [json.loads(data)]
    except (ValueError, RecursionError):
        return None
    places = []
    for container in containers:
        if isinstance(container, dict | list):
            keys = list(container) if isinstance(container, dict) else range(len(container))
            places += [(container, key) for key in keys]
            containers += [container[key] for key in keys]
    if not places:
        return None
    container, key = rng.choice(places)
    if rng.random() < 0.2:
        del container[key]
    else:
        container[key] = rng.choice([*ODD_VALUES, *SIZES, *ITEM_SIZES])
    return json.dumps(containers[0]).encode()


def write_model(data: bytes) -> bool:
    try:
        config, tensors = json.loads(data)
        sizes = {key: math.prod(map(int, shape)) * ITEM_SIZES[dtype] for key, (dtype, shape) in tensors.items()}
        if not all(0 <= size <= LARGEST and isinstance(tensors[key][1], list) for key, size in sizes.items()):
            return False
        header = safetensors(tensors).partition(SEPARATOR)[0]
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return False
    values = {"p.weight_shape": np.array([4, 64]).tobytes(), "p.weight_g_idx": np.array([0, 1], np.int32).tobytes()}
    payload = b"".join((values.get(key, b"\x38\x7f\xc1") * size)[:size] for key, size in sizes.items())
    for name, content in (
        ("model.safetensors", framed(header + SEPARATOR + payload)),
        ("config.json", json.dumps({"quantization_config": config}).encode()),
    ):
        Path(name).unlink(missing_ok=True)
        Path(name).write_bytes(content)
    return True


def check(data: bytes) -> bool:
    """Return whether `data` was accepted."""
    if not write_model(data):
        return False
    try:
        checkpoint = Checkpoint("model.safetensors")
        for weight in checkpoint.values():
            whole = weight.read()
            assert whole.shape == weight.shape
            if weight.node.has_decoding() and whole.size:
                box = tuple(range(size // 3, size) for size in weight.shape)
                window = weight.node.window(box, Reader(narrow=False))
                assert np.array_equal(window, part_of(whole, box), equal_nan=True)
        plan(checkpoint, recipe="compact")
    except tt.Error:
        return False
    return True
