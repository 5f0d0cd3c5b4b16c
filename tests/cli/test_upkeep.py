"""`verify`, `diff` and `prune` on the command line."""

import json
import os

import numpy as np
import pytest

import tt_tensor as tt
from support.llama import write_checkpoint
from tt_tensor.cli import main

ONES = np.ones((32, 32), np.float32)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.out

    return run


def test_verify_says_when_it_checked_nothing(run):
    tt.dump_tensor("w.tensorbin", tt.from_numpy(ONES), checksum=False)
    assert "1 file: 1 unchecked.\nNothing was checked: no file could be compared" in run("verify .")
    assert "Nothing was checked" in run("verify . --strict", 1)
    assert json.loads(run("verify . --json"))["checked"] == 0


def test_diff(run):
    for name, values in (("a", ONES), ("b", ONES[None]), ("c", ONES[1:])):
        tt.dump_tensor(f"{name}.tensorbin", tt.from_numpy(values))
    assert run("diff a.tensorbin a.tensorbin").startswith("1 file equal, 0 different")
    assert run("diff a.tensorbin b.tensorbin", 1).splitlines()[:2] == [
        "only the rank differs: a.tensorbin and b.tensorbin",
        "  rank: shape [32, 32] against [1, 32, 32]",
    ]
    assert "values: not compared" in run("diff a.tensorbin c.tensorbin", 1)
    assert json.loads(run("diff a.tensorbin b.tensorbin --json", 1))["different"][0]["changed_values"] == 0


def test_prune(run):
    write_checkpoint("model", {"w": ONES})
    run("convert model out")
    run("convert model out --dtype bfloat4_b")
    assert "2 could not be judged" in run("prune out")
    assert "Pass --delete to delete 1 file (1." in run("prune out --source model --dtype bfloat4_b")
    assert len(os.listdir("out")) == 2
    assert json.loads(run("prune out --source model --dtype bfloat4_b --delete --json"))["deleted"]
    assert os.listdir("out") == ["w_dtype_BFLOAT4_B_layout_TILE.tensorbin"]
