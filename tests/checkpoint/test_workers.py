"""Dask on loopback, with a worker in a mount namespace of its own, which decides what it shares with us."""

import contextlib
import errno
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tt_tensor as tt
from support.caches import contents, file_of, flip_a_bit
from support.llama import write_checkpoint
from tt_tensor.checkpoint import Output, apply, convert, verify, workers

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")

ONES = np.ones((64, 64), np.float32)
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]
SCHEDULER = """
import asyncio, distributed
async def serve():
    async with distributed.Scheduler(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0") as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
WORKER = """
import asyncio, distributed, sys
async def work():
    options = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", nthreads=1, local_directory=sys.argv[2])
    async with distributed.Worker(sys.argv[1], **options) as worker:
        print(worker.address, flush=True)
        await worker.finished()
asyncio.run(work())
"""


@contextlib.contextmanager
def started(*command):
    """Give a process and the address that it prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """The address of a scheduler with one worker, and a function that runs a command among that worker's mounts."""
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    with (
        started(sys.executable, "-c", SCHEDULER) as (_, address),
        started(*UNSHARE, sys.executable, "-c", WORKER, address, tmp_path_factory.mktemp("worker")),
        distributed.Client(address, set_as_default=False) as client,
    ):

        def on_worker(line, *paths):
            client.run(subprocess.run, line.format(*map(shlex.quote, map(str, paths))), shell=True, check=True)

        yield address, on_worker


@pytest.fixture
def source(model, out):
    out.mkdir()
    return write_checkpoint(model, {"a": ONES, "b": 2 * ONES})


def test_a_worker_with_its_own_mount_of_the_shared_folder(remote, source, out):
    address, on_worker = remote
    on_worker("mount --bind {0} {0}", out)
    assert len(convert(source, out, dask=address).written) == 2
    assert len(convert(source, out, dask=address).up_to_date) == 2
    assert verify(out, source).ok


def test_a_worker_whose_folder_is_not_ours(remote, source, out):
    address, on_worker = remote
    on_worker("mount -t tmpfs none {}", out)
    with pytest.raises(tt.CacheError, match="lacks it here; use shared storage"):
        convert(source, out, dask=address)
    with pytest.raises(tt.CacheError, match=r"the worker on .* has no folder .*use shared storage"):
        convert(source, out / "below", dask=address)
    (out / "below").rmdir()

    convert(source, out)
    flip_a_bit(file_of(out, "b"))  # its trailer is still that of the worker's file
    with pytest.raises(tt.CacheError, match=r"made b_dtype.* has another file of that name here"):
        convert(source, out, dask=address)

    stale = contents(out)
    with pytest.raises(tt.CacheError, match="has another file of that name here"):
        convert(write_checkpoint(source, {"a": 3 * ONES, "b": 4 * ONES}), out, dask=address)
    assert contents(out) == stale


def test_a_worker_s_copy_of_the_source_must_be_equal(remote, source, out, tmp_path):
    address, on_worker = remote
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    on_worker("mount --bind {} {}", theirs, source)
    with pytest.raises(tt.Error, match=r"the worker on .* cannot read .*or a copy") as caught:
        convert(source, out, dask=address)
    assert caught.value.errno == errno.ENOENT

    for arrays, message in (({"a": ONES}, "bytes in"), ({"a": -ONES, "b": -ONES}, "other values of")):
        write_checkpoint(theirs, arrays)
        with pytest.raises(tt.FormatError, match=f"the worker on .* {message}"):
            convert(source, out, dask=address)
        assert contents(out) == {}

    write_checkpoint(theirs, {"a": ONES, "b": 2 * ONES})
    os.utime(theirs / "model.safetensors", (0, 0))
    assert len(convert(source, out, dask=address).written) == 2
    convert(source, tmp_path / "local")
    assert contents(out) == contents(tmp_path / "local")


@pytest.mark.parametrize(("options", "code"), [("ro", errno.EROFS), ("size=4k", errno.ENOSPC)])
def test_a_worker_s_error_keeps_its_class_and_errno(remote, source, out, options, code):
    address, on_worker = remote
    on_worker(f"mount -t tmpfs -o {options} none {{}}", out)
    with pytest.raises(tt.Error, match=f"^[ab]: cannot write .*{os.strerror(code)}$") as caught:
        convert(source, out, dask=address)
    assert isinstance(caught.value, OSError) and caught.value.errno == code
    on_worker("umount {}", out)
    with pytest.raises(tt.SpecError, match="where the plan has"):
        convert(source, out, dask=address, recipe=lambda source, _: [Output("w", apply(np.ravel, source["a"]))])


def test_no_workers_and_then_no_scheduler(source, out, monkeypatch, capfd):
    with started(sys.executable, "-c", SCHEDULER) as (scheduler, address):
        monkeypatch.setattr(workers, "PATIENCE_SECONDS", 3)
        with pytest.raises(tt.Error, match=f"{address} has had no workers for 3 s; start some"):
            convert(source, out, dask=address)
        monkeypatch.setattr(workers._Cluster, "require_alive", killing(scheduler, workers._Cluster.require_alive))
        with pytest.raises(tt.Error, match=f"^lost the Dask scheduler at {address}"):
            convert(source, out, dask=address)
        with pytest.raises(tt.Error, match=f"^cannot reach a Dask scheduler at {address}"):
            convert(source, out, dask=address)
    assert capfd.readouterr().err == ""


def killing(process, function):
    def call(*arguments):
        process.kill()
        function(*arguments)

    return call


def test_an_address_without_a_port_makes_no_client_to_hang_at_our_exit(source, out, monkeypatch):
    monkeypatch.delattr(distributed, "Client")
    with pytest.raises(tt.Error, match=r"cannot reach a Dask scheduler at 127\.0\.0\.1: missing port"):
        convert(source, out, dask="127.0.0.1")
