"""The stand-in against recordings of ttnn 0.81.1 on its mock boards."""

import hashlib
import json
from pathlib import Path

import pytest

from tt_tensor.device.boards import BOARDS

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "small_model.py"


def recorded(name):
    return json.loads((HERE / "answers" / f"{name}.json").read_text())


@pytest.mark.parametrize("board", BOARDS)
def test_the_answers_about_a_board_are_ttnns(run, board):
    run("--board", board, HERE / "probes.py", "found.json", "board")
    assert json.loads(Path("found.json").read_text()) == recorded(board)


def test_enums_configs_helpers_and_preprocessing_are_ttnns(run):
    expected = recorded("values")
    groups = dict.fromkeys(key.partition(":")[0] for key in expected)
    assert len(groups) == 8
    run("--board", "t3k", HERE / "probes.py", "found.json", *groups)
    assert json.loads(Path("found.json").read_text()) == expected


@pytest.mark.parametrize(("board", "folder"), [("n150", "N150"), ("t3k", "T3K"), ("p150x4", "P150_X4")])
def test_the_example_writes_ttnns_files(run, board, folder):
    report = run("--board", board, "--until-compute", EXAMPLE, "cache").stderr
    assert "8 written, 0 hit, 0 refused" in report
    assert "stopped at the kernel ttnn.embedding" in report
    expected = recorded("small_model")[folder]  # each file's size and SHA-256
    assert {path.name for path in Path("cache", folder).iterdir()} == {*expected, "tt-tensor-manifest.json"}
    for name, (size, digest) in expected.items():
        assert hashlib.sha256(Path("cache", folder, name).read_bytes()[:size]).hexdigest() == digest, name
