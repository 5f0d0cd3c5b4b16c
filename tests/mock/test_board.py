"""The board's description and its private folder. tests/mock/real/test_run.py opens them in ttnn."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tt_tensor.device.boards import BOARDS
from tt_tensor.mock import runtime
from tt_tensor.mock.cluster import describe_cluster
from tt_tensor.mock.variables import CLUSTER, point_at_board

CORES = "tt_metal/core_descriptors/wormhole_b0_80_arch.yaml"
GRIDS = "nebula_x1:\n  end: [7, 6]\n\nnebula_x2:\n  row:\n    end: [7, 6]\n\n    end: [7, 6]\ngalaxy:\n  end: [7, 6]\n"


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    files = {
        "__init__.py": "",
        CORES: GRIDS,
        "tt_metal/pre-compiled/1/fw": "",
        "runtime/hw/a": "",
        "runtime/sfpi/g": "",
    }
    for name, text in files.items():
        (tmp_path / "ttnn" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "ttnn" / name).write_text(text)
    monkeypatch.setattr(runtime, "find_wheel", lambda: tmp_path / "ttnn")
    return tmp_path / "ttnn"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_each_chip_is_on_one_card_and_each_channel_has_one_cable(board):
    cluster = describe_cluster(board)
    assert sorted(chip for card in cluster["boards"] for chip in card[2]["chips"]) == list(range(board.chips))
    ends = Counter((end["chip"], end["chan"]) for cable in cluster["ethernet_connections"] for end in cable)
    assert set(ends.values()) <= {1}
    assert {chip for chip, _ in ends} == (set(range(board.chips)) if board.chips > 1 else set())


def test_the_folder_mirrors_the_wheel_and_leaves_it_alone(wheel, tmp_path):
    before, folder = contents(wheel), tmp_path / "a board"
    folder.mkdir()
    runtime.prepare_board(BOARDS["t3k"], folder)
    root = folder / "root"
    assert contents(wheel) == before
    assert (root / "runtime/hw/a").exists() and not (root / "tt_metal/pre-compiled").exists()
    assert (root / CORES).read_text() == GRIDS.replace("    end: [7, 6]", "    end: [7, 7]")
    assert len(json.loads((folder / CLUSTER).read_text())["arch"]) == 8

    compiler = root / "runtime/sfpi/compiler/bin/riscv-tt-elf-g++"
    subprocess.run([compiler, "-c", "k.cc", "-o", "k.o", "-MF", "k.d"], cwd=folder, check=True)
    assert (folder / "k.o").read_bytes()[:4] == b"\x7fELF" and (folder / "k.d").read_text().startswith("k.o: ")


def test_no_variable_leads_to_another_board_or_kernel_cache(tmp_path):
    environment = {"TT_METAL_SIMULATOR": "sim.so", "TT_METAL_CACHE": "mine", "TT_METAL_MOCK_CLUSTER_DESC_PATH": "x"}
    point_at_board(tmp_path, environment)
    assert "TT_METAL_SIMULATOR" not in environment
    assert environment["TT_METAL_CACHE"].startswith(str(tmp_path))
    assert environment["TT_METAL_MOCK_CLUSTER_DESC_PATH"].startswith(str(tmp_path))


def run(*arguments, cwd):
    (cwd / "program.py").write_text("import ttnn")
    command = [sys.executable, "-m", "tt_tensor.cli", "run", *arguments, "program.py"]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_a_missing_ttnn_is_named_with_the_way_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "ttnn", None)
    with pytest.raises(RuntimeError, match=r"needs ttnn, .* pip install \"tt_tensor\[mock\]\""):
        runtime.find_wheel()


def test_a_ttnn_that_lacks_what_is_hooked_is_refused(wheel, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(wheel.parent), prepend=":")
    done = run("--mock", "n150", cwd=wheel.parent)
    assert done.returncode == 1 and "tt-tensor: error: --mock cannot follow the values of ttnn" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--mock", "t4k"], "there is no board 't4k'"), (["--mock", "t3k", "--until-compute"], "leave out --board")],
)
def test_a_wrong_command_is_refused(arguments, words, tmp_path):
    done = run(*arguments, cwd=tmp_path)
    assert done.returncode and words in done.stderr
