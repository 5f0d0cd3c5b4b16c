"""Peak resident memory of `tt-tensor convert`, mapped pages included, for a made-up Llama and one ten times as deep.

Run it on Linux, with 3 GB free in the temporary folder: python benchmarks/checkpoint_memory.py
"""

import argparse
import json
import math
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from measuring import header, row

DIM, HIDDEN, VOCAB = 1024, 4096, 64_000
LARGEST = 2 * VOCAB * DIM
BOUND = 150e6 + 2 * LARGEST
JOBS = {
    "no recipe": [],
    "no recipe, bfloat16": ["--dtype", "bfloat16"],
    "llama, 1x1": ["--recipe", "llama"],
    "llama, 1x8": ["--recipe", "llama", "--mesh", "1x8"],
}
# The kernel's own high-water mark. getrusage would report this process's instead, if that were higher.
COMMAND = """
import atexit, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
from _tt_tensor_command import main
main()
"""


def write_model(folder: Path, layers: int) -> int:
    """Write the checkpoint a tensor at a time, and return its size."""
    shapes = {"model.embed_tokens": (VOCAB, DIM), "lm_head": (VOCAB, DIM), "model.norm": (DIM,)}
    layer = {
        **{f"self_attn.{name}_proj": (DIM, DIM) for name in "qkvo"},
        **{f"mlp.{name}_proj": (HIDDEN, DIM) for name in ("gate", "up")},
        **{f"{name}_layernorm": (DIM,) for name in ("input", "post_attention")},
        "mlp.down_proj": (DIM, HIDDEN),
    }
    shapes |= {f"model.layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    entries = {}
    end = 0
    for name, shape in shapes.items():
        start = end
        end += 2 * math.prod(shape)
        entries[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    values = np.random.default_rng(0).standard_normal(VOCAB * DIM, np.float32).astype(ml_dtypes.bfloat16)

    folder.mkdir()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            file.write(values[: math.prod(shape)].view(np.uint8))
    sizes = {"hidden_size": DIM, "intermediate_size": HIDDEN, "vocab_size": VOCAB, "num_hidden_layers": layers}
    (folder / "config.json").write_text(json.dumps({**sizes, "num_attention_heads": 16}))
    return end


def convert(model: Path, out: Path, options: list[str]) -> tuple[int, dict[str, tuple[int, int]]]:
    """Return the peak in bytes, and what identifies each file's last write."""
    command = [sys.executable, "-c", COMMAND, "convert", str(model), str(out), "--no-sync", *options]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    stamps = {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in out.iterdir()}
    return int(printed.split()[-1]) * 1024, stamps


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=3, help="of the smaller checkpoint")
    fewest = parser.parse_args().layers
    title = f"Peak memory of a conversion (largest tensor {megabytes(LARGEST)}, so the bound is {megabytes(BOUND)})"
    header(title, "Job", "Layers", "Checkpoint", "Peak", "Peak of a second run", "Files that it rewrote")
    for layers in (fewest, 10 * fewest):
        with tempfile.TemporaryDirectory() as folder:
            model, out = Path(folder, "model"), Path(folder, "out")
            size = write_model(model, layers)
            for job, options in JOBS.items():
                peak, first = convert(model, out, options)
                second_peak, second = convert(model, out, options)
                rewritten = len(second.items() - first.items())
                row(job, str(layers), *map(megabytes, (size, peak, second_peak)), str(rewritten))
                shutil.rmtree(out)


if __name__ == "__main__":
    main()
