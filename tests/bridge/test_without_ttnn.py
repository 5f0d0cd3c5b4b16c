import enum
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize("call", [tt.accelerate, lambda: tt.to_ttnn(tt.zeros((2,))), lambda: tt.from_ttnn(None)])
def test_a_missing_ttnn_is_named(monkeypatch, call):
    monkeypatch.setitem(sys.modules, "ttnn", None)
    with pytest.raises(tt.Error, match="this needs ttnn"):
        call()


@pytest.mark.parametrize("options", [{"cache_mode": "laod"}, {"cache_overlay": 3}, {"min_elements": -1}])
def test_bad_arguments_are_named(options):
    with pytest.raises(tt.SpecError, match=f"accelerate: {next(iter(options))}"):
        tt.accelerate(**options)


def test_a_value_of_ttnns_is_called_so():
    theirs = enum.Enum("DataType", ["BFLOAT16"], module="ttnn._ttnn.tensor")
    with pytest.raises(tt.SpecError, match=r"got ttnn's DataType\.BFLOAT16 \(use tt_tensor's own"):
        tt.from_numpy(np.ones(2), theirs.BFLOAT16)


def test_importing_tt_tensor_leaves_the_bridge_out():
    assert python("-c", "import sys, tt_tensor; sys.exit('tt_tensor.bridge' in sys.modules)").returncode == 0


@pytest.mark.parametrize("flag", [["--board", "t3k"], ["--until-compute"]])
def test_real_goes_with_none_of_the_stand_ins_flags(flag):
    done = python("-m", "tt_tensor.cli", "run", "--real", *flag, __file__)
    assert done.returncode == 2 and "for the stand-in" in done.stderr


def test_real_says_when_there_is_no_ttnn():
    hidden = "import sys; sys.modules['ttnn'] = None; from tt_tensor.cli import main; main()"
    done = python("-c", hidden, "run", "--real", __file__)
    assert done.returncode == 1 and "--real needs ttnn" in done.stderr


STAND_IN = """
import numpy as np, ttnn, tt_tensor as tt
weight = np.ones((2, 2), np.float32)
assert tt.from_ttnn(tt.to_ttnn(ttnn.as_tensor(weight, cache_file_name="w"))).shape == [2, 2]
with tt.accelerate(cache_mode="load"):
    print(tt.to_numpy(ttnn.as_tensor(weight * 2, cache_file_name="w")).max())
print(tt.to_numpy(ttnn.as_tensor(weight * 3, cache_file_name="w")).max())
"""


def test_a_program_that_accelerates_runs_on_the_stand_in_in_the_mode_that_it_asks_for(tmp_path):
    Path(tmp_path, "model.py").write_text(STAND_IN)
    done = python("-m", "tt_tensor.cli", "run", "--cache-mode", "refresh", "model.py", cwd=tmp_path)
    assert (done.returncode, done.stdout.split()) == (0, ["1.0", "3.0"]), done.stderr
