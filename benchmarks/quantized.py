"""Peak resident memory of `tt-tensor convert` on quantized stacks of experts, and the speed of their decoders.

Run it on Linux, with 2 GB free in the temporary folder: python benchmarks/quantized.py
"""

import argparse
import json
import math
import tempfile
import timeit
from pathlib import Path

import ml_dtypes
import numpy as np
from checkpoint_memory import convert, megabytes
from measuring import header, row

from tt_tensor.checkpoint import Checkpoint, plan
from tt_tensor.weights.quantized.scheme import Decoder

ROWS, COLUMNS = 4096, 2048
ITEM_SIZES = {"F8_E4M3": 1, "U8": 1, "BF16": 2, "F32": 4, "I32": 4, "I64": 8}


def compressed(format: str, **weights: object) -> dict[str, object]:
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


# The config, and the dtype and shape of each part of one expert.
SCHEMES = {
    "fp8 in blocks": (
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        {"": ("F8_E4M3", ROWS, COLUMNS), "_scale_inv": ("F32", ROWS // 128, COLUMNS // 128)},
    ),
    "MXFP8": ({"quant_method": "mxfp8"}, {"": ("F8_E4M3", ROWS, COLUMNS), "_scale_inv": ("U8", ROWS, COLUMNS // 32)}),
    "gpt-oss's MXFP4": (
        {"quant_method": "mxfp4"},
        {"_blocks": ("U8", ROWS, COLUMNS // 32, 16), "_scales": ("U8", ROWS, COLUMNS // 32)},
    ),
    "int4 with zero points": (
        compressed("pack-quantized", num_bits=4, group_size=128, symmetric=False),
        {
            "_packed": ("I32", ROWS, COLUMNS // 8),
            "_scale": ("BF16", ROWS, COLUMNS // 128),
            "_zero_point": ("I32", ROWS // 8, COLUMNS // 128),
            "_shape": ("I64",),
        },
    ),
    "NVFP4": (
        compressed("nvfp4-pack-quantized", num_bits=4, type="float", group_size=16, strategy="tensor_group"),
        {
            "_packed": ("U8", ROWS, COLUMNS // 2),
            "_scale": ("F8_E4M3", ROWS, COLUMNS // 16),
            "_global_scale": ("F32",),
        },
    ),
}


def write_model(folder: Path, scheme: str, experts: int) -> int:
    """Write two layers, and return the stored size of one. Every byte is a plausible code, and a finite scale."""
    config, parts = SCHEMES[scheme]
    whole = {"_shape": np.array([experts, ROWS, COLUMNS]), "_global_scale": np.ones(1, np.float32)}
    entries = {}
    payload = []
    end = 0
    for layer in range(2):
        for suffix, (dtype, *sizes) in parts.items():
            shape = whole[suffix].shape if suffix in whole else (experts, *sizes)
            start = end
            end += math.prod(shape) * ITEM_SIZES[dtype]
            entries[f"{layer}.weight{suffix}"] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
            low, high = (56, 64) if "scale" in suffix and dtype != "U8" else (112, 127)
            expert = np.random.default_rng(layer).integers(low, high, (end - start) // experts, np.uint8)
            payload += [whole[suffix]] if suffix in whole else [expert] * experts
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    with open(folder / "model.safetensors", "wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *payload])
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return end // 2


def decoding_speed(model: Path) -> float:
    """Values a second on one thread, for one expert in bands of 64 rows into bfloat16."""
    decoder = Decoder(next(node for node in Checkpoint(model)["0.weight"].node.walk() if node.decodes))
    band = np.empty((1, 64, COLUMNS), ml_dtypes.bfloat16)
    boxes = [(range(1), range(top, top + 64), range(COLUMNS)) for top in range(0, ROWS, 64)]
    seconds = timeit.repeat(lambda: [decoder.decode(box, band) for box in boxes], repeat=200, number=1)
    return ROWS * COLUMNS / min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experts", type=int, default=32, help=f"of {ROWS} x {COLUMNS} in each of two tensors")
    experts = parser.parse_args().experts
    title = f"Peak memory on quantized tensors of {megabytes(4 * experts * ROWS * COLUMNS)} as float32"
    header(title, "Scheme", "Stored", "Converted", "Bound", "Peak", "Decoding on one core")
    for scheme in SCHEMES:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model")
            stored = write_model(model, scheme, experts)
            converted = plan(model).files[0].size
            peak, _ = convert(model, Path(folder, "out"), [])
            speed = f"{decoding_speed(model) / 1e9:.1f} G values/s"
            row(scheme, *map(megabytes, (stored, converted, 150e6 + 2 * stored, peak)), speed)


if __name__ == "__main__":
    main()
