"""`run --report`, what `prune` makes of it, and `run`'s lines in a log."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import tensor_names
from support.llama import write_checkpoint
from support.running import COMMAND
from tt_tensor.checkpoint import prune

ONES = np.ones((32, 32), np.float32)
QUICK_LINES = "from tt_tensor.cli import display, main; display.SECONDS_BETWEEN_LINES = 0.02; main()"
# Holds the program until the test has seen the line that it waits for.
HALFWAY = """
import sys, numpy as np, ttnn
{load}
ttnn.as_tensor(weights["a"], ttnn.float32, cache_file_name="cache/a")
sys.stdin.read()
ttnn.as_tensor(weights["b"], ttnn.float32, cache_file_name="cache/b")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(script, *options):
    Path("script.py").write_text(f"import os, numpy as np, ttnn\n{script}")
    command = [*COMMAND, *options, "script.py"]
    return subprocess.run(command, capture_output=True, text=True)


def test_prune_keeps_what_a_run_wrote_hit_or_loaded():
    for stem in ("hit", "unused"):
        tt.as_tensor(ONES, cache_file_name=f"cache/{stem}")
    tt.dump_tensor("cache/loaded.tensorbin", tt.from_numpy(ONES))
    script = """
os.chdir("cache")
for stem in ("hit", "below/written"):
    ttnn.as_tensor(np.ones((32, 32), np.float32), cache_file_name=stem)
ttnn.dump_tensor("dumped.tensorbin", ttnn.load_tensor("loaded.tensorbin"))
"""
    assert run(script, "--report", "report.json").returncode == 0
    report = json.loads(Path("report.json").read_text())
    assert (report["status"], report["command"]) == (0, ["script.py"])
    assert sorted(report["files"].values()) == ["hit", "hit", "written", "written"]
    (gone,) = prune("cache", report="report.json", delete=True).files
    assert gone.path.startswith("cache/unused_") and len(list(Path("cache").rglob("*.tensorbin"))) == 4

    assert run("ttnn.matmul()", "--report", "report.json").returncode == 1
    assert json.loads(Path("report.json").read_text())["stops"][0]["name"].endswith("matmul")
    with pytest.raises(tt.FormatError, match="its run failed"):
        prune("cache", report="report.json")


def test_a_report_holds_none_of_the_programs_arguments():
    Path("module.py").write_text("")
    subprocess.run([*COMMAND, "--report", "report.json", "-m", "module", "--token", "secret"], check=True)
    text = Path("report.json").read_text()
    assert json.loads(text)["command"] == ["-m", "module"] and "secret" not in text


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 15)"])
def test_a_run_that_ends_hard_has_a_report_with_its_files_which_prune_refuses(ending):
    fill_cache("early", "late")
    run(f"{USE}use('cache/early')\n{ending}", "--report", "report.json")
    assert list(json.loads(Path("report.json").read_text())["files"].values()) == ["hit"]
    with pytest.raises(tt.FormatError, match="run it again"):
        prune("cache", report="report.json", delete=True)


def fill_cache(*stems):
    for stem in stems:
        tt.as_tensor(ONES, cache_file_name=f"cache/{stem}")


USE = "def use(stem): ttnn.as_tensor(None, cache_file_name=stem)\n"
CHILDREN = """
import multiprocessing, subprocess, sys
use("cache/parent")
pooled = multiprocessing.get_context("fork").Process(target=use, args=["cache/pooled"])
pooled.start(), pooled.join()
subprocess.run([sys.executable, "-c", "import tt_tensor; tt_tensor.as_tensor(None, cache_file_name='cache/spawned')"])
if not os.fork():
    use("cache/forked")
    sys.exit()
os.wait()
"""


def test_a_report_has_the_files_of_child_processes():
    fill_cache("parent", "pooled", "spawned", "forked", "unused")
    ended = run(USE + CHILDREN, "--report", "report.json")
    assert re.findall(r"\d+ files?: .*", ended.stderr) == ["4 files: 0 written, 4 hit, 0 refused"]
    with pytest.warns(UserWarning, match=r"started other processes \(a fork, python"):
        (gone,) = prune("cache", report="report.json", delete=True, force=True).files
    assert gone.path.startswith("cache/unused_")


@pytest.mark.parametrize(
    ("then", "gap"),
    [
        ("ttnn.matmul()", "stopped at .*matmul"),
        ("os.system('true')", r"other processes \(sh\)"),
        ("import multiprocessing as m; m.get_context('spawn').Process(daemon=True).start()", "multiprocessing"),
        ("try: use('cache/absent')\nexcept Exception: pass", "was refused .*absent"),
    ],
)
def test_a_run_that_may_have_missed_files_deletes_none(then, gap):
    fill_cache("early", "late")
    assert run(f"{USE}use('cache/early')\n{then}", "--until-compute", "--report", "report.json").returncode == 0
    with pytest.raises(tt.CacheError, match=f"may lack files .*{gap}"):
        prune("cache", report="report.json", delete=True)
    assert len(tensor_names("cache")) == 2


def test_a_path_that_leaves_a_linked_folder_is_reported_as_it_was_opened():
    fill_cache("plain", "roundabout", "below/unused")
    os.symlink("cache/below", "link")
    script = "use('cache/plain'); use('link/../roundabout'); import platform; platform.processor()"  # runs uname
    assert run(USE + script, "--report", "report.json").returncode == 0
    (gone,) = prune("cache", report="report.json", delete=True).files
    assert gone.path.startswith("cache/below/unused_")


@pytest.mark.parametrize(("path", "message"), [("absent/report.json", "folder"), ("script.py", "is no report")])
def test_a_report_that_cannot_be_saved_is_refused_before_the_program_runs(path, message):
    ended = run("print('ran')", "--report", path)
    assert (ended.returncode, ended.stdout) == (1, "") and message in ended.stderr
    assert "ran" in Path("script.py").read_text()


def line_at_halfway(load, *options):
    Path("script.py").write_text(HALFWAY.format(load=load))
    command = [sys.executable, "-c", QUICK_LINES, "run", *options, "script.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        line = next(line for line in process.stderr if ": 1 file" in line)
        process.communicate()
    assert process.returncode == 0
    return re.sub(r"\d+:\d\d:\d\d", "TIME", line.strip())


def test_a_log_gets_the_time_left_once_a_report_says_what_is_to_come():
    load = "weights = dict.fromkeys('ab', np.ones((32, 32), np.float32))"
    first, second = (line_at_halfway(load, "--report", "report.json") for _ in range(2))
    assert first == "tt-tensor: after TIME: 1 file (4.5 kB), time left not known"
    assert second == "tt-tensor: after TIME: 1 file; of the last run's, 4.5 kB of 9.1 kB (50%), about TIME left"


def test_lazy_weights_say_what_is_to_come_too():
    pytest.importorskip("torch")
    write_checkpoint("model", {"a": ONES, "b": np.ones((96, 32), np.float32)})
    load = "import safetensors.torch; weights = safetensors.torch.load_file('model/model.safetensors')"
    assert line_at_halfway(load, "--lazy").endswith("of the checkpoint, 4.1 kB of 16.4 kB (25%), about TIME left")
