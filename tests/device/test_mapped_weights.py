"""A tensor from a file stays in that file while it is on the device, and behaves as a copied one."""

import os
import sys

import numpy as np
import pytest

import tt_tensor as tt
from support import memory

VALUES = np.arange(128 * 96, dtype=np.int32).reshape(128, 96)


@pytest.fixture(params=["replicated", "sharded"])
def twins(request, tmp_path):
    """The same tensor on two devices: from a file, and from memory."""
    mapper = tt.ShardTensorToMesh(tt.MeshShape(1, 2), 0) if request.param == "sharded" else None
    host = tt.from_numpy(VALUES, layout=tt.TILE_LAYOUT, mesh_mapper=mapper)
    tt.dump_tensor(tmp_path / "w.tensorbin", host)
    first, second = (tt.open_mesh_device(tt.MeshShape(1, 2)) for _ in range(2))
    mapped = tt.load_tensor(tmp_path / "w.tensorbin", device=first)
    (tmp_path / "w.tensorbin").unlink()
    return mapped, tt.to_device(host, second)


def contents(tensor):
    return [tt.to_numpy(shard).tolist() for shard in tt.get_device_tensors(tensor)]


def test_it_reads_back_whole_and_by_pages(twins):
    mapped, copied = twins
    assert contents(mapped) == contents(copied)
    pages = [tensor._storage.buffer.read(2, 3, coord=tt.MeshCoordinate(0, 1)) for tensor in twins]
    assert np.array_equal(*pages) and pages[0].any() and pages[0].flags.writeable


def test_its_banks_hold_the_same_bytes(twins):
    at = tt.MeshCoordinate(0, 1)
    banks = [tensor.device().read_bank(3, tensor.buffer_address(), 4096, coord=at) for tensor in twins]
    assert np.array_equal(*banks) and banks[0].any()
    assert contents(twins[0]) == contents(twins[1])


@pytest.mark.parametrize("whole", [False, True])
def test_a_write_to_one_chip_leaves_the_rest(twins, whole):
    before = contents(twins[0])
    for buffer in (tensor._storage.buffer for tensor in twins):
        data = np.full(buffer.size() if whole else buffer.page_size(), 7, np.uint8)
        buffer.write(data, coord=tt.MeshCoordinate(0, 1))
    after = contents(twins[0])
    assert after == contents(twins[1]) and after[0] == before[0] and after[1] != before[1]


def test_it_replaces_what_the_buffer_held(tmp_path):
    tt.dump_tensor(tmp_path / "w.tensorbin", tt.from_numpy(VALUES))
    target = tt.from_numpy(-VALUES, device=tt.open_device(0))
    tt.copy_host_to_device_tensor(tt.load_tensor(tmp_path / "w.tensorbin"), target)
    assert np.array_equal(tt.to_numpy(target), VALUES)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_takes_no_anonymous_memory(tmp_path):
    tt.dump_tensor(tmp_path / "w.tensorbin", tt.from_numpy(np.ones((1024, 2048), np.float32)))
    device, before = tt.open_device(0), memory.anonymous()
    weights = [tt.load_tensor(tmp_path / "w.tensorbin", device=device) for _ in range(16)]
    device.read_bank(0, weights[0].buffer_address(), 32)  # copies that weight alone
    assert memory.anonymous() - before < 24
    assert tt.to_numpy(weights[-1]).all()


LARGE = np.arange(300 * 1024, dtype=np.int32).reshape(300, 1024)
READS = {
    "whole": tt.to_numpy,
    "an op": lambda tensor: tt.transpose(tensor, 0, 1),
    "pages": lambda tensor: tensor._storage.buffer.read(298, 1),
    "a bank": lambda tensor: tensor.device().read_bank(0, tensor.buffer_address(), 32),
    "a partial write": lambda tensor: tensor._storage.buffer.write(bytes(4096)),
}


def overwrite_in_secret(path):
    """As `cp -p` of a file with the same size and time does."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(-5000, os.SEEK_END)
        file.write(b"other")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("accident", [overwrite_in_secret, lambda path: os.truncate(path, 0)], ids=["cp", "cut"])
@pytest.mark.parametrize("how", ["load_tensor", "mmap", "first as_tensor"])
def test_no_read_gives_the_bytes_of_a_file_that_has_changed(tmp_path, how, accident, read):
    where = {"device": tt.open_device(0), "memory_config": tt.DRAM_MEMORY_CONFIG}
    tensor = tt.as_tensor(LARGE, cache_file_name=tmp_path / "w", **where)
    (path,) = tmp_path.iterdir()
    if how != "first as_tensor":
        tensor = tt.load_tensor(path, device=where["device"], mmap=how == "mmap")
    earlier = tt.from_device(tensor)
    accident(path)
    with pytest.raises(tt.FormatError, match=f"keeps this tensor in {path}"):
        READS[read](tensor)
    assert np.array_equal(tt.to_numpy(earlier), LARGE)
    tt.copy_host_to_device_tensor(earlier, tensor)
    assert np.array_equal(tt.to_numpy(tensor), LARGE)


@pytest.mark.parametrize(("first", "count"), [(0, 1), (63, 2), (64, 64), (10, 280), (299, 1), (300, 0)])
def test_pages_are_read_across_the_blocks_that_are_checked(tmp_path, first, count):
    tt.dump_tensor(tmp_path / "w.tensorbin", tt.from_numpy(LARGE))
    tensor = tt.load_tensor(tmp_path / "w.tensorbin", device=tt.open_device(0))
    assert tensor._storage.buffer.read(first, count).tobytes() == LARGE[first : first + count].tobytes()


def test_a_tensor_that_was_only_dumped_does_not_depend_on_the_file(tmp_path):
    tensor = tt.from_numpy(VALUES, device=tt.open_device(0))
    tt.dump_tensor(tmp_path / "w.tensorbin", tensor)
    os.truncate(tmp_path / "w.tensorbin", 0)
    assert np.array_equal(tt.to_numpy(tensor), VALUES)
