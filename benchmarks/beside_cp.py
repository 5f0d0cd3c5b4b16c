"""`tt-tensor convert --no-sync` as a whole process, beside `cp` of the same model's bfloat16 checkpoint.

Each weight is 14336 x 4096, and is stored transposed in bfloat8_b. Run it on Linux, with 15 GB free in the temporary
folder: python benchmarks/beside_cp.py
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from checkpoint_memory import COMMAND, megabytes
from measuring import header, row, seconds

import tt_tensor

ROWS, COLUMNS = 14336, 4096
ROUNDS = 8
CONFIGS = {
    "fp8": {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}},
    "MXFP4": {"quantization_config": {"quant_method": "mxfp4"}},
}


def stored_parts(kind: str) -> dict[str, tuple[str, np.ndarray]]:
    """What a checkpoint holds of one weight, each part with the name of its dtype."""
    random = np.random.default_rng(0)
    if kind == "MXFP4":  # gpt-oss's layout, with one expert
        return {
            "proj_blocks": ("U8", random.integers(0, 256, (1, ROWS, COLUMNS // 32, 16), np.uint8)),
            "proj_scales": ("U8", random.integers(118, 124, (1, ROWS, COLUMNS // 32), np.uint8)),
        }
    values = random.standard_normal((ROWS, COLUMNS), np.float32)
    if kind == "fp8":
        scales = random.random((ROWS // 128, COLUMNS // 128), np.float32)
        return {"weight": ("F8_E4M3", values.astype(ml_dtypes.float8_e4m3fn)), "weight_scale_inv": ("F32", scales)}
    return {"weight": ("BF16", values.astype(ml_dtypes.bfloat16))}


def write_model(folder: Path, kind: str, weights: int) -> Path:
    """Return the checkpoint's file, which has its recipe beside it."""
    parts = stored_parts(kind)
    tensors = {f"w{n}.{name}": part for n in range(weights) for name, part in parts.items()}
    entries = {}
    end = 0
    for name, (dtype, values) in tensors.items():
        start = end
        end += values.nbytes
        entries[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    with open(folder / "model.safetensors", "wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *(part.view(np.uint8) for _, part in tensors.values())])
    (folder / "config.json").write_text(json.dumps(CONFIGS.get(kind, {})))
    # gpt-oss's decoded weight is the transpose already.
    (folder / "recipe.toml").write_text(f'[[rule]]\nmatch = "*"\ntranspose = {json.dumps(kind != "MXFP4")}\n')
    os.sync()
    return folder / "model.safetensors"


def evict(path: Path) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def compare(name: str, source: Path, plain: Path, cold: bool = False, cores: int | None = None) -> None:
    """Print the best time of each, since the cost of fresh page cache varies too much for a median."""
    out = source.with_name("out")
    copy = plain.with_name("copy")
    peaks = []
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    recipe = source.with_name("recipe.toml")
    ours = ["taskset", "-c", allowed, sys.executable, "-c", COMMAND, "convert", source, out, "--recipe", recipe]

    def timed(command: list[object], reads: Path) -> float:
        if cold:
            evict(reads)
        return seconds(lambda: peaks.extend(subprocess.check_output(list(map(str, command))).split()[-1:]))

    rounds = []
    for _ in range(ROUNDS):
        rounds.append((timed([*ours, "--no-sync"], source), timed(["cp", "--reflink=never", plain, copy], plain)))
        shutil.rmtree(out)
        copy.unlink()
    best, limit = map(min, zip(*rounds, strict=True))
    sizes = map(megabytes, (source.stat().st_size, 1024 * max(map(int, peaks))))
    row(name, *sizes, f"{best:.2f} s", f"{limit:.2f} s", f"{best / limit:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=int, default=16, help="of the model")
    parser.add_argument("--fewest", type=int, default=4, help="weights of a model that is then made tenfold")
    options = parser.parse_args()
    compileall.compile_dir(tt_tensor.__path__[0], quiet=2)  # as pip does, but for an editable install
    header("A whole job beside cp", "Job", "Checkpoint", "Peak memory", "tt-tensor", "cp", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        plain = write_model(Path(scratch, "bfloat16"), "bfloat16", options.weights)
        compare("from bfloat16", plain, plain)
        for kind in CONFIGS:
            compare(f"from {kind}", write_model(Path(scratch, kind), kind, options.weights), plain)
        compare("from bfloat16, on one core", plain, plain, cores=1)
        compare("from bfloat16, cold page cache", plain, plain, cold=True)
    for weights in (options.fewest, 10 * options.fewest):
        with tempfile.TemporaryDirectory() as scratch:
            plain = write_model(Path(scratch, "bfloat16"), "bfloat16", weights)
            compare(f"from bfloat16, {weights} weights", plain, plain)


if __name__ == "__main__":
    main()
