"""`tt-tensor convert --no-sync` of SmolLM2-135M as a whole process, beside a ttnn script that writes the same files.

It imports nothing large, because a child's peak memory starts at its parent's.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import RUNS, header, row, ttnn_python

FETCH = """from huggingface_hub import hf_hub_download
print(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))"""


def run(command: list[str], out: Path) -> tuple[float, float]:
    """Return the seconds and peak megabytes of a process that fills `out`."""
    shutil.rmtree(out, ignore_errors=True)
    start = time.perf_counter()
    child = subprocess.Popen([*command, str(out)], cwd=out.parent, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    source = subprocess.check_output([sys.executable, "-c", FETCH], text=True).strip()
    commands = {"tt-tensor": [str(Path(sys.executable).with_name("tt-tensor")), "convert", "--no-sync", source]}
    if python := ttnn_python():
        commands["ttnn"] = [*python, str(Path(__file__).resolve().with_name("ttnn_convert.py")), source]
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [[run(command, Path(scratch, name)) for name, command in commands.items()] for _ in range(RUNS + 1)]
        for theirs in Path(scratch, "ttnn").glob("*"):
            if not Path(scratch, "tt-tensor", theirs.name).read_bytes().startswith(theirs.read_bytes()):
                sys.exit(f"{theirs.name} differs from ttnn's")
    header("The whole job", "SmolLM2-135M", "Time", "Peak memory")
    for name, runs in zip(commands, zip(*rounds[1:], strict=True), strict=True):
        duration, peak = map(statistics.median, zip(*runs, strict=True))
        row(name, f"{duration:.3f} s", f"{peak:.0f} MB")


if __name__ == "__main__":
    main()
