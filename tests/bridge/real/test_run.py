"""`tt-tensor run --real`."""

import subprocess
import sys
from pathlib import Path

import torch
import ttnn

from conformance.suites.builders import values
from support.real_ttnn import observed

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


LAZY = """
import torch, ttnn
weight = torch.load("model.pt")["w"]
print(type(weight).__name__)
ttnn.as_tensor(weight.T, ttnn.bfloat8_b, layout=ttnn.TILE_LAYOUT, cache_file_name="w")
ttnn.dump_tensor("small.tensorbin", ttnn.from_torch(weight.T[:8]))
"""


def test_a_lazy_weight_gives_ttnns_bytes_whoever_converts_it():
    weight = values((64, 96), "bfloat16", "weights", 0)
    torch.save({"w": weight}, "model.pt")
    Path("model.py").write_text(LAZY)
    done = run("--lazy", "model.py")
    assert done.returncode == 0 and "LazyTensor" in done.stdout and "1 taken over" in done.stderr, done.stderr
    cached = ttnn.load_tensor("w_dtype_BFLOAT8_B_layout_TILE.tensorbin")
    assert observed(cached) == observed(ttnn.from_torch(weight.T, ttnn.bfloat8_b))
    assert observed(ttnn.load_tensor("small.tensorbin")) == observed(ttnn.from_torch(weight.T[:8]))


def test_a_childs_cache_is_checked_and_its_calls_are_counted():
    Path("model.py").write_text(PROGRAM)
    Path("parent.py").write_text(
        "import subprocess, sys\nfor n in '24': subprocess.run([sys.executable, 'model.py', n])"
    )
    done = run("parent.py")
    assert "other values" in done.stderr and "as_tensor with a cache: 2 taken over" in done.stderr
