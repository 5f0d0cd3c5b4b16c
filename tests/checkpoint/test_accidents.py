"""Whatever befalls a conversion, running it again ends in the cache that a clean run gives."""

import errno
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import tt_tensor as tt
from support.caches import contents, file_of, tensor_names
from tt_tensor.checkpoint import convert, verify
from tt_tensor.checkpoint.manifest import NAME

OPTIONS = {"recipe": "llama", "mesh": "1x2"}
# Kills the process at the fourth call of an `os` function, either before or after it has its effect.
SABOTAGE = """
import itertools, os, signal
real, calls = os.{step}, itertools.count(1)
def fatal(*arguments):
    due = next(calls) == 4
    result = None if due and {before} else real(*arguments)
    if due:
        os.kill(os.getpid(), signal.SIGKILL)
    return result
os.{step} = fatal
"""


@pytest.fixture
def clean(model, weights, tmp_path):
    convert(model, tmp_path / "clean", sync=False, **OPTIONS)
    return contents(tmp_path / "clean")


def start(model, out, prelude=""):
    script = f"import sys, tt_tensor as tt\nconvert = tt.checkpoint.convert\n{prelude}\n"
    script += f"convert(*sys.argv[1:], **{OPTIONS})"
    return subprocess.Popen([sys.executable, "-c", script, model, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.parametrize(("step", "before"), [("writev", True), ("fsync", True), ("replace", True), ("replace", False)])
def test_a_kill_at_each_step_of_a_write(model, out, clean, step, before):
    with start(model, out, "tt.set_num_threads(1)" + SABOTAGE.format(step=step, before=before)) as process:
        assert process.wait() == -signal.SIGKILL
    finished = {name: data for name, data in contents(out).items() if name.endswith(".tensorbin")}
    assert finished and finished.items() < clean.items()
    assert list(out.glob(".*.partial")) or not before
    assert {file.status for file in verify(out).files} == {"unfinished", "missing"}
    assert sorted(convert(model, out, **OPTIONS).up_to_date) == sorted(finished)
    assert contents(out) == clean


def test_a_full_disk(model, out, clean, monkeypatch):
    calls, writev = itertools.count(), os.writev

    def filling(descriptor, parts):
        call = next(calls)
        if call > 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return writev(descriptor, parts[:1] if call == 5 else parts)

    with monkeypatch.context() as patch:
        patch.setattr(os, "writev", filling)
        with pytest.raises(tt.Error, match=r"\.weight: cannot write .*No space left") as caught:
            convert(model, out, **OPTIONS)
    assert caught.value.errno == errno.ENOSPC
    assert contents(out).items() - clean.items() == {(NAME, (out / NAME).read_bytes())} and not verify(out)
    assert len(convert(model, out, **OPTIONS).up_to_date) == 4  # the manifest took one call
    assert contents(out) == clean


def test_an_interruption_starts_no_more_files_and_leaves_no_part_of_one(model, out, clean):
    class Lazy(ThreadPoolExecutor):
        def submit(self, call):
            futures.append(Future() if futures else super().submit(call))
            return futures[-1]

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    futures = []
    with Lazy() as executor, pytest.raises(KeyboardInterrupt):
        convert(model, out, executor=executor, progress=interrupt, **OPTIONS)
    assert all(future.cancelled() for future in futures[1:])
    assert len(contents(out).items() & clean.items()) == len(os.listdir(out)) - 1 == 1


def test_two_processes_fill_one_cache(model, out, clean):
    gate = "print(flush=True); sys.stdin.read()"
    with start(model, out, gate) as first, start(model, out, gate) as second:
        for process in (first, second):
            process.stdout.readline()
        for process in (first, second):
            process.stdin.close()
    assert (first.returncode, second.returncode) == (0, 0)
    assert contents(out) == clean


def test_a_kill_just_before_the_manifest_is_complete(model, out, clean):
    prelude = "import os; tt.checkpoint.conversion.list_conversion = lambda *_, **__: os._exit(9)"
    with start(model, out, prelude) as process:
        assert process.wait() == 9
    assert {file.status for file in verify(out).files} == {"unfinished"}
    assert convert(model, out, **OPTIONS).written == []
    assert contents(out) == clean


def test_a_process_pool(model, out, clean):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert len(convert(model, out, executor=executor, **OPTIONS).written) == len(tensor_names(out))
        file_of(out, "norm.weight").write_bytes(b"")
        with pytest.warns(UserWarning, match="^model.norm.weight: .*writing it again"):
            convert(model, out, executor=executor, **OPTIONS)
    assert contents(out) == clean


def test_workers_that_do_not_share_the_folder(model, weights, out):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, call):
            return super().submit(lambda: (call(), *map(os.unlink, out.glob("*.tensorbin")))[0])

    with Elsewhere(1) as executor, pytest.raises(tt.CacheError, match="use shared storage"):
        convert(model, out, executor=executor, sync=False)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_dask_worker_killed_in_the_middle_of_a_write(model, out, clean, recipe_file, tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, local_directory=tmp_path, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.run(exec, SABOTAGE.format(step="replace", before=True), {})
        doomed = set(client.run(os.getpid).values())
        convert(model, out, dask=cluster.scheduler_address, **OPTIONS)
        assert doomed.isdisjoint(client.run(os.getpid).values())
        assert contents(out) == clean

        text = "from tt_tensor.checkpoint import *\ndef flip(w): return w[::-1]\n"
        recipe = recipe_file(text + "def recipe(s, t): yield Output('w', apply(flip, s['lm_head.weight']))", "r.py")
        convert(model, tmp_path / "custom", recipe=recipe, dask=cluster.scheduler_address)
        assert verify(tmp_path / "custom", model, recipe=recipe).ok


def test_an_address_that_is_none_of_dask_s(model, weights, out):
    pytest.importorskip("distributed")
    with pytest.raises(tt.Error, match="cannot reach a Dask scheduler at nonsense:"):
        convert(model, out, dask="nonsense://127.0.0.1")
    assert not out.exists()
