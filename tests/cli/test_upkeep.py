"""`verify`, `diff` and `prune` on the command line."""

import json

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import file_of, tensor_names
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


def test_verify_fails_when_it_checked_nothing(run):
    tt.as_tensor(ONES, cache_file_name="cache/w")
    write_checkpoint("other", {"x": ONES})
    assert "No manifest says which files belong here" in run("verify cache")
    assert "1 file: 1 unchecked.\nNothing was checked, so this fails" in run("verify cache --source other", 1)
    assert json.loads(run("verify cache --source other --json", 1))["checked"] == 0


def test_verify_says_what_a_cache_is_and_the_way_out(run):
    write_checkpoint("model", {"v": ONES, "w": ONES})
    run("convert model out --board t3k")
    assert run("verify out") == "Made for t3k.\n2 files: 2 ok.\n"
    file_of("out", "v").unlink()
    lines = run("verify out", 1).splitlines()
    assert lines[0].startswith("missing: out/v_dtype") and lines[-1].endswith("on purpose, add --accept.")
    assert run("verify out --accept") == run("verify out") == "Made for t3k.\n1 file: 1 ok.\n"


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


def test_a_folder_beside_a_file_stands_for_its_file_of_that_name(run, tmp_path):
    for name in ("w.tensorbin", "v.tensorbin", "cache/w.tensorbin"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tt.dump_tensor(name, tt.from_numpy(ONES))
    assert run("diff cache w.tensorbin").startswith("1 file equal")
    with pytest.raises(tt.CacheError, match=r"the folder cache has no v\.tensorbin"):
        tt.checkpoint.diff("cache", "v.tensorbin")


def test_prune(run):
    write_checkpoint("model", {"w": ONES})
    run("convert model out")
    run("convert model out --dtype bfloat4_b")
    assert "2 could not be judged" in run("prune out")
    assert "Pass --delete to delete 1 file (1." in run("prune out --source model --dtype bfloat4_b")
    assert len(tensor_names("out")) == 2
    assert json.loads(run("prune out --source model --dtype bfloat4_b --delete --json"))["deleted"]
    assert tensor_names("out") == ["w_dtype_BFLOAT4_B_layout_TILE.tensorbin"]
