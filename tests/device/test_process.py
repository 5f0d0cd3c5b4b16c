"""The device among threads, the garbage collector, fork, and the host's own memory."""

import gc
import itertools
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.devices import DRAM, random_bytes, used
from support.memory import MEGABYTE, resident
from tt_tensor.device.allocator import Allocator

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_threads_get_buffers_of_their_own():
    device = tt.open_device(0)

    def work(seed):
        kept = []
        for step in range(200):
            data = random_bytes(64 * (1 + step % 30), seed)
            buffer = tt.allocate_buffer(device, num_pages=data.size // 64, page_size=64)
            buffer.write(data)
            assert np.array_equal(buffer.read(), data)
            kept += [buffer] * (step % 3 == 0)
        return kept

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            kept = [buffer for part in pool.map(work, range(6)) for buffer in part]
    finally:
        sys.setswitchinterval(interval)
    spans = sorted((buffer.address(), -(-buffer.num_pages() // 12) * 64) for buffer in kept)
    assert all(start + size <= after for (start, size), (after, _) in itertools.pairwise(spans))
    assert used(device) == sum(size for _, size in spans)


def test_a_queue_never_mixes_two_writes():
    buffer = tt.allocate_buffer(tt.open_device(0, num_command_queues=2), num_pages=512, page_size=2048)

    def work(value):
        for _ in range(20):
            buffer.write(np.full(buffer.size(), value, np.uint8), queue_id=1)
            found = buffer.read(queue_id=tt.QueueId(1))
            assert found.min() == found.max()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [1, 2, 3]))


def test_the_collector_may_free_a_buffer_in_the_middle_of_an_allocation(monkeypatch):
    device, edit = tt.open_device(0), Allocator._settled
    garbage = [tt.allocate_buffer(device, num_pages=1, page_size=64)]
    start = garbage[0].address()
    garbage.append(garbage)

    def edit_and_collect(allocator, change):
        def interrupted(blocks):
            result = change(blocks)
            gc.collect()
            return result

        return edit(allocator, interrupted)

    monkeypatch.setattr(Allocator, "_settled", edit_and_collect)
    gc.disable()
    try:
        del garbage
        buffer = tt.allocate_buffer(device, num_pages=1, page_size=32)
    finally:
        gc.enable()
    assert (buffer.address(), used(device, DRAM)) == (start, 32)


def test_a_child_forked_during_transfers_gets_a_working_copy_of_the_device():
    device, stop = tt.open_device(0), threading.Event()
    mine, busy = (tt.allocate_buffer(device, num_pages=2048, page_size=2048) for _ in range(2))
    ones = np.ones(mine.size(), np.uint8)
    mine.write(ones)

    def keep_writing():
        while not stop.wait(0.0001):
            busy.write(ones)

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        for _ in range(5):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
                child = os.fork()
            if not child:
                status = 1
                try:
                    inherited = mine.read().all()
                    other = threading.Thread(target=mine.write, args=(ones * 7,))
                    other.start()
                    other.join(20)
                    status = int(other.is_alive() or not inherited or mine.read().min() != 7)
                finally:
                    os._exit(status)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        writer.join()
    assert mine.read().max() == 1


@on_linux
def test_a_full_galaxy_costs_only_the_pages_that_were_written():
    before = resident()
    mesh = tt.open_mesh_device(board="galaxy")
    buffer = tt.allocate_buffer(mesh, num_pages=6_000_000, page_size=2048)
    buffer.write(np.ones(24 * 2048, np.uint8), first_page=3_000_000)
    assert buffer.read(3_000_023, 1, coord=(7, 3)).all()
    assert resident() - before < 64


@on_linux
def test_replicas_share_host_memory_and_freeing_gives_it_back():
    buffer = tt.allocate_buffer(tt.open_mesh_device(board="t3k"), num_pages=64 * 512, page_size=2048)
    data = np.ones(64 * MEGABYTE, np.uint8)
    before = resident()
    buffer.write(data)
    assert 56 < resident() - before < 80
    buffer.deallocate()
    assert resident() - before < 8


def test_the_benchmark_runs():
    script = Path(__file__).parents[2] / "benchmarks" / "device.py"
    done = subprocess.run([sys.executable, script, "--megabytes=1", "--runs=1"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| galaxy | " in done.stdout and done.stdout.count(" ms |") == 4 * 3 + 8 * 2  # transfers, and conversions
