"""Writing the tensors of a quantized checkpoint from NumPy arrays of any dtype."""

import json
from pathlib import Path

import numpy as np

_NAMES = {
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
}


def write_tensors(folder, tensors, quantization=None, **config):
    header, end = {}, 0
    for key, array in tensors.items():
        dtype = _NAMES.get(array.dtype.name, f"{array.dtype.kind.upper()}{8 * array.itemsize}")
        header[key] = {"dtype": dtype, "shape": array.shape, "data_offsets": [end, end + array.nbytes]}
        end += array.nbytes
    text, folder = json.dumps(header).encode(), Path(folder)
    text += b" " * (-len(text) % 8)
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "model.safetensors", "wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *(array.tobytes() for array in tensors.values())])
    if config := config | ({"quantization_config": quantization} if quantization else {}):
        (folder / "config.json").write_text(json.dumps(config))
    return folder


def compressed_config(format, targets=("Linear",), **weights):
    groups = {"group_0": {"targets": targets, "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def random_bytes(shape, dtype=np.uint8, low=0, high=256, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape, np.uint8).view(dtype)


def unpack_fp4(packed):
    """The values of the two e2m1 codes in each byte, the low one first."""
    codes = np.stack([packed.view(np.uint8) & 15, packed.view(np.uint8) >> 4], -1).reshape(*packed.shape[:-1], -1)
    return np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.float32([1, -1])[codes >> 3]
