"""`tt-tensor run --mock`, as a command."""

import json
import os
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import tt_tensor as tt
from tt_tensor.device.boards import BOARDS

ROOT = Path(__file__).parents[3]


def run(*arguments):
    command = [sys.executable, "-m", "tt_tensor.cli", "run", *map(str, arguments)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TT_METAL_")}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def run_text(program, *options, board="n150"):
    Path("program.py").write_text(program)
    done = run("--mock", board, "--report", "report.json", *options, "program.py")
    return done, json.loads(Path("report.json").read_text())


DESCRIBE = """
import json, ttnn
if ttnn.get_num_devices() > 1:
    ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
with ttnn.create_mesh_device() as mesh:
    ttnn.relu(ttnn.empty([512, 512], ttnn.bfloat16, ttnn.TILE_LAYOUT, mesh))
    grid, dram = mesh.compute_with_storage_grid_size(), ttnn.get_memory_view(mesh, ttnn.BufferType.DRAM)
    kind = ttnn.cluster.get_cluster_type().name
    print("=", json.dumps([kind, list(mesh.shape), [grid.x, grid.y], dram.num_banks, dram.total_bytes_per_bank]))
"""
KINDS = {"p150x4": "P150_X4", "p150x8": "P150_X8", "bh-galaxy": "BLACKHOLE_GALAXY"}


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_ttnn_finds_the_board_of_our_table(board):
    done, _ = run_text(DESCRIBE, board=board.name)
    assert done.returncode == 0, done.stderr
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("= "))
    kind = KINDS.get(board.name, board.name.upper())
    mesh = [2, 1] if board.name == "n300" else list(board.mesh)  # ttnn finds its two chips as a column
    assert json.loads(line[2:]) == [kind, mesh, list(board.compute_grid), board.dram_banks, board.dram.size]
    assert sorted(os.listdir()) == ["program.py", "report.json"]


def test_two_runs_at_once_write_the_examples_whole_cache():
    example = ROOT / "examples/lazy_model.py"
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda board: run("--mock", board, example, board), ["n150", "t3k"]))
    for done in runs:
        assert done.returncode == 0, done.stderr
        assert "6 files: 6 written" in done.stderr and "the program reached its end" in done.stderr
    (listed,) = json.loads(Path("t3k/tt-tensor-manifest.json").read_text())["groups"]
    assert len(listed["files"]) == 6 and listed["board"] == "t3k"
    shards = tt.get_device_tensors(tt.load_tensor("t3k/2.up.tensorbin"))
    weight = runpy.run_path(example)["random_weights"]()[2][0]
    assert torch.cat([tt.to_torch(each) for each in shards], 1).equal(weight.T)


INEXACT = """
import subprocess, sys, torch, ttnn
if sys.argv[1:]:
    ttnn.dump_tensor("child.tensorbin", ttnn.from_torch(torch.tensor([float(sys.argv[1])])))
    sys.exit()
device = ttnn.open_device(device_id=0)
drawn = ttnn.rand([32, 32], device=device, memory_config=ttnn.L1_MEMORY_CONFIG)
number = ttnn.to_torch(drawn)[0, 0].item()
subprocess.run([sys.executable, __file__, str(number)], check=True)
ttnn.close_device(device)
"""


def test_an_unknown_read_and_a_withheld_file_are_reported_with_a_status_of_their_own():
    done, report = run_text(INEXACT)
    program, mock = Path("program.py").resolve(), report["mock"]
    assert done.returncode == 3, done.stderr
    assert f"a read at {program}:8 gave unknown values. They come from ttnn.rand at {program}:7" in done.stderr
    assert "child.tensorbin was not written" in done.stderr and not Path("child.tensorbin").exists()
    assert mock["reached_end"] and not report["complete"] and mock["l1"]["used"] == 2048
    assert [each["name"] for each in mock["kernels_without_values"]] == ["ttnn.rand"]


CHILDREN = """
import subprocess, sys, ttnn
STORE = "import numpy, tt_tensor as tt; tt.dump_tensor('ours.tensorbin', tt.from_numpy(numpy.float32([{}])))"
DUMP = "import ttnn; ttnn.dump_tensor('unhooked.tensorbin', ttnn.ones([32, 32], device=ttnn.open_device(device_id=0)))"
device = ttnn.open_device(device_id=0)
number = ttnn.to_torch(ttnn.exp(ttnn.ones([32, 32], layout=ttnn.TILE_LAYOUT, device=device)))[0, 0].item()
ttnn.close_device(device)
subprocess.run([sys.executable, "-c", STORE.format(number)])
subprocess.run([sys.executable, "-I", "-c", DUMP])
"""


def test_a_child_without_ttnn_or_without_the_hook_stores_nothing_inexact():
    done, _ = run_text(CHILDREN)
    assert not list(Path().glob("*.tensorbin"))
    assert done.returncode == 3 and "ours.tensorbin was not written" in done.stderr
    assert "has-the-hook-of-tt-tensor-run" in done.stderr


PER_CORE = """
import os, torch, ttnn
os.environ["TT_METAL_ALLOCATOR_MODE_HYBRID"] = "1"

def on_core(x):
    core = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(x, 0), ttnn.CoreCoord(x, 0))])
    shards = ttnn.ShardSpec(core, [1, 32], ttnn.ShardOrientation.ROW_MAJOR)
    memory = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, shards)
    memory.experimental_set_per_core_allocation(True)
    return memory

hosts = [ttnn.from_torch(torch.full((1, 32), float(x))) for x in range(3)]
with ttnn.create_mesh_device(ttnn.MeshShape(1, 2)) as mesh:
    tensors = [hosts[x].to(mesh, on_core(x)) for x in range(2)]
    second_chip = ttnn.MeshCoordinate(0, 1)
    tensors.append(ttnn._ttnn.tensor.experimental_to_single_device(hosts[2], mesh, second_chip, on_core(2)))
    print("=", [ttnn.to_torch(ttnn.get_device_tensors(each.cpu())[0])[0, 0].item() for each in tensors])

    ttnn.copy_host_to_device_tensor(hosts[2], ttnn.get_device_tensors(tensors[1])[0])
    print("= through a view", ttnn.to_torch(ttnn.get_device_tensors(tensors[1].cpu())[0])[0, 0].item())
    print("= in a view", ttnn.to_torch(ttnn.get_device_tensors(tensors[0])[1])[0, 0].item())
"""


def test_tensors_that_are_allocated_core_by_core_keep_their_own_values():
    done, _ = run_text(PER_CORE, board="n300")
    assert done.returncode == 0 and "= [0.0, 1.0, 2.0]" in done.stdout, done.stderr
    assert "= through a view 2.0" in done.stdout and "= in a view 0.0" in done.stdout


CRASH = """
import ctypes, torch, ttnn

class Fatal:
    # ttnn asks it for its value, inside the call.
    def __index__(self):
        ctypes.string_at(0)

device = ttnn.open_device(device_id=0)
ttnn.zeros([Fatal(), 32], device=device)
"""


def test_a_crash_is_reported_with_its_call():
    done, report = run_text(CRASH)
    assert done.returncode == -signal.SIGSEGV and not report["mock"]["reached_end"]
    assert f"ttnn crashed in ttnn.zeros at {Path('program.py').resolve()}:10" in done.stderr


CACHE = """
import torch, ttnn
weight = torch.load("model.pt")["w"]
device = ttnn.open_device(device_id=0)
options = {"layout": ttnn.TILE_LAYOUT, "device": device, "memory_config": ttnn.DRAM_MEMORY_CONFIG}
print("max", ttnn.to_torch(ttnn.as_tensor(weight.T, ttnn.bfloat8_b, cache_file_name="cache/w", **options)).max().item())
ttnn.close_device(device)
"""


def test_the_cache_is_checked_and_knows_its_source():
    torch.save({"w": torch.full((256, 256), 2.0)}, "model.pt")
    first, _ = run_text(CACHE, "--lazy")
    assert first.returncode == 0 and "max 2.0" in first.stdout, first.stderr
    verified = subprocess.run(
        [sys.executable, "-m", "tt_tensor.cli", "verify", "--strict", "--source", "model.pt", "cache"],
        capture_output=True,
        text=True,
    )
    assert verified.returncode == 0 and "1 ok" in verified.stdout, verified.stdout + verified.stderr

    torch.save({"w": torch.full((256, 256), 4.0)}, "model.pt")
    stale, _ = run_text(CACHE)
    assert stale.returncode == 1 and "1 refused" in stale.stderr


def test_the_reciting_model_gives_its_answer():
    done = run("--mock", "n300", ROOT / "examples/reciting_model.py")
    assert done.returncode == 0, done.stderr
    assert "A mock board has no chip, and still it knows this line by heart.\n" in done.stdout
    assert "kinder than a chip" in done.stderr
