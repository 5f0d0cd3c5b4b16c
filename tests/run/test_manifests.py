"""`run` keeps the manifest of each folder that its program fills."""

import subprocess
from pathlib import Path

import pytest

from support.caches import file_of
from support.running import COMMAND
from tt_tensor.checkpoint import verify

HEAD = """
import os, sys, numpy as np, ttnn
def store(name): ttnn.as_tensor(np.ones((2, 2), np.float32), cache_file_name=f"cache/{name}")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(script, *options, name="script.py"):
    Path(name).write_text(HEAD + script)
    return subprocess.Popen([*COMMAND, *options, name], stderr=subprocess.DEVNULL)


def test_it_names_the_files_the_board_and_the_model():
    config = Path("hub/models--some--model/snapshots", "1" * 40, "config.json")
    config.parent.mkdir(parents=True)
    config.write_text("{}")
    assert start(f"open('{config}').close(); store('a'); store('b')", "--board", "t3k").wait() == 0
    found = verify("cache", strict=True)
    assert (found.ok, found.boards, found.models) == (True, ["t3k"], [f"some/model@{'1' * 40}"])
    file_of("cache", "a").unlink()
    assert [file.status for file in verify("cache").files] == ["ok", "missing"]


def test_runs_at_once_list_all_their_files_and_one_that_is_killed_says_so():
    runs = [start(f"store('w{n}')", name=f"script{n}.py") for n in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert verify("cache", strict=True).checked == 2
    assert start("store('last'); os.kill(os.getpid(), 9)").wait() != 0
    found = verify("cache")
    assert ([file.status for file in found.files], found.ok) == (["ok", "ok", "ok", "unfinished"], False)


def test_a_first_cache_is_unfinished_if_the_command_itself_is_killed():
    assert start("store('a'); os.kill(os.getppid(), 9); os._exit(0)").wait() == -9
    assert "unfinished" in [file.status for file in verify("cache").files]
    assert start("store('a'); store('b')").wait() == 0
    assert verify("cache", strict=True).checked == 2 and verify("cache", strict=True)


def test_a_folder_that_a_program_dumps_into_holds_nothing_else_meanwhile():
    dump = "os.mkdir('own'); ttnn.dump_tensor('own/w.tensorbin', ttnn.ones([2, 2]))"
    assert start(f"{dump}; assert os.listdir('own') == ['w.tensorbin']").wait() == 0
    assert verify("own", strict=True).manifests == 1
