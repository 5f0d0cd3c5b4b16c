"""Tensors in a DataLoader's workers, and on their way to the main process."""

import os
import pickle
import resource
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from torch.utils.data import DataLoader

import tt_tensor as tt
from support.meshes import contents
from tt_tensor.core.tensor import host_storage

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")


def batch(indices):
    values = np.arange(302 * 301, dtype=np.float32).reshape(302, 301) + indices[0]
    return tt.from_numpy(values, mesh_mapper=tt.ShardTensor2dMesh(tt.MeshShape(2, 2), (2, 2), (None, 0)))


def in_a_worker(collate, count=1, **options):
    return list(DataLoader(range(count), num_workers=1, collate_fn=collate, multiprocessing_context="fork", **options))


def test_batches_arrive_whole_and_outlive_their_worker():
    for number, (large, small) in enumerate(in_a_worker(lambda indices: (batch(indices), tt.arange(3)), 3)):
        assert contents(large) == contents(batch([number]))
        assert [stored.flags.writeable for stored in host_storage(large).distinct()] == [False, False]
        assert pickle.loads(pickle.dumps(large)).to_list() == batch([number]).to_list()
        assert small.to_list() == [0, 1, 2]


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="no files in memory here")
def test_a_batch_passes_by_the_pipe_and_holds_no_descriptor():
    [size] = in_a_worker(lambda indices: len(ForkingPickler.dumps(batch(indices))))
    assert size < 4096
    before = len(os.listdir("/dev/fd"))
    batches = in_a_worker(batch, 40)
    assert len(os.listdir("/dev/fd")) - before < len(batches) / 2


def test_a_batch_takes_the_pipe_when_shared_memory_runs_out():
    def allow_only_small_files(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    [arrived] = in_a_worker(batch, worker_init_fn=allow_only_small_files, timeout=30)
    assert contents(arrived) == contents(batch([0]))


def test_any_other_process_sends_a_pickle_that_needs_no_sender():
    assert len(ForkingPickler.dumps(batch([0]))) > batch([0]).nbytes


def test_a_worker_takes_one_thread_unless_it_asks_for_more(monkeypatch):
    monkeypatch.setenv("TT_TENSOR_NUM_THREADS", "5")
    tt.set_num_threads(4)
    try:
        assert in_a_worker(lambda _: tt.get_num_threads()) == [1]
        assert in_a_worker(lambda _: tt.get_num_threads(), worker_init_fn=lambda _: tt.set_num_threads(3)) == [3]
    finally:
        tt.set_num_threads(None)
