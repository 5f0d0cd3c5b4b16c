"""`tt-tensor run --real`."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import os, sys
assert "ttnn" not in sys.modules, "a program may set ttnn's variables before it imports it"
import importlib.util; importlib.util.find_spec("ttnn")
import torch
from ttnn import TILE_LAYOUT, as_tensor, bfloat8_b, dump_tensor, from_torch, load_tensor, to_torch

weight = torch.full((256, 256), float(sys.argv[1]))
print(to_torch(as_tensor(weight, bfloat8_b, layout=TILE_LAYOUT, cache_file_name="cache/w")).max().item())
from_torch(weight[:32, :32], bfloat8_b)
if os.path.exists("own/w.tensorbin"):
    load_tensor("own/w.tensorbin")
else:
    os.mkdir("own")
    dump_tensor("own/w.tensorbin", from_torch(weight, bfloat8_b))
"""


def run(*arguments):
    command = [sys.executable, "-m", "tt_tensor.cli", "run", "--real", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_program_is_accelerated_checked_and_reported_on():
    Path("model.py").write_text(PROGRAM)
    first = run("model.py", "2")
    assert (first.returncode, first.stdout.split()[-1]) == (0, "2.0"), first.stderr
    for line in (
        "2 files: 2 written, 0 hit, 0 refused",
        "as_tensor with a cache: 1 taken over, 0 passed on",
        "from_torch: 1 taken over, 1 passed on",
        "1  a small tensor",
    ):
        assert line in first.stderr

    stale = run("model.py", "4")
    assert stale.returncode == 1 and "other values" in stale.stderr and "1 refused" in stale.stderr

    loaded = run("--cache-mode", "reuse", "model.py", "4")
    assert loaded.stdout.split()[-1] == "2.0" and "2 files: 0 written, 2 hit" in loaded.stderr
