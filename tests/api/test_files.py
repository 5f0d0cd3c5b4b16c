import errno
import os
import pickle
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.tensorbin import counting, file_bytes, flip, join, split
from tt_tensor.core.tensor import host_storage
from tt_tensor.serialization import open_file

WRITTEN_BY_TTNN = Path(__file__).parents[1] / "conformance" / "files"
MESH = tt.MeshShape(2, 4)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.tensorbin"


def reloaded(path, tensor, **options):
    tt.dump_tensor(path, tensor)
    return tt.load_tensor(path, **options)


def shard_values(tensor):
    return [tt.to_numpy(shard).tolist() for shard in tt.get_device_tensors(tensor)]


def test_the_files_of_the_latest_ttnn_are_written_again_byte_for_byte(path):
    samples = sorted(WRITTEN_BY_TTNN.glob("0.81.1_*.tensorbin"))
    assert len(samples) > 25
    for sample in samples:
        tt.dump_tensor(path, tt.load_tensor(sample), checksum=False)
        assert path.read_bytes() == sample.read_bytes(), sample.name


def test_the_files_of_older_releases_lose_nothing_when_written_again(path):
    samples = sorted(WRITTEN_BY_TTNN.glob("0.[67]*.tensorbin"))
    assert len(samples) > 10
    for sample in samples:
        old = tt.load_tensor(sample)
        new = reloaded(path, old)
        assert (new.spec, shard_values(new)) == (old.spec, shard_values(old)), sample.name


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 5), (7,), (2, 3, 33)])
@pytest.mark.parametrize("dtype", [dtype for dtype in tt.DataType if dtype is not tt.fp8_e4m3])
def test_round_trip(path, shape, dtype):
    values = counting(*shape) % 7
    tensor = tt.from_numpy(np.asarray(values), dtype, layout=tt.TILE_LAYOUT)
    loaded = reloaded(path, tensor)
    assert loaded.spec == tensor.spec
    np.testing.assert_array_equal(tt.to_numpy(loaded).astype(np.float32), values)


@pytest.mark.parametrize("dims", [(0, 1), (-1, None), (None, -2), (None, None)])
@pytest.mark.parametrize("rows", [8, 0])
def test_a_loaded_mesh_tensor_needs_no_composer(path, dims, rows):
    values = counting(rows, 12)
    loaded = reloaded(path, tt.from_numpy(values, mesh_mapper=tt.ShardTensor2dMesh(MESH, MESH, dims)))
    np.testing.assert_array_equal(tt.to_numpy(loaded), values)


def test_replicas_are_stored_once_and_share_a_buffer_when_loaded(path):
    loaded = reloaded(path, tt.from_numpy(counting(64, 64), mesh_mapper=tt.ShardTensor2dMesh(MESH, MESH, (0, None))))
    assert open_file(path).header.payload_size == 64 * 64 * 4
    assert len(host_storage(loaded).distinct()) == 2


def labelled(path, **topology):
    """Four distinct shards, under another topology than their own."""
    tensor = tt.from_numpy(counting(4, 4), mesh_mapper=tt.ShardTensor2dMesh(tt.MeshShape(2, 2), (2, 2), (0, 1)))
    root, payload = split(file_bytes(tensor))
    root["topology"] = root["topology"] | topology if topology else None
    path.write_bytes(join(root, payload))
    return tensor


def axis(dim):
    return {"sharded": dim is not None, "dim": -1 if dim is None else dim}


@pytest.mark.parametrize(
    "topology",
    [
        {},
        {"placements": [axis(None), axis(None)]},
        {"placements": [axis(0), axis(None)]},
        {"placements": [axis(0), axis(2)]},
        {"placements": [axis(1), axis(-1)]},
        {"coordinates": [{"values": [0, 0]}] * 4},
        {"coordinates": [{"values": [0, index]} for index in range(4)]},
    ],
)
def test_a_topology_that_the_shards_belie_is_not_believed_and_merges_nothing(path, topology):
    tensor = labelled(path, **topology)
    loaded = tt.load_tensor(path)
    with pytest.raises(tt.SpecError, match="composer"):
        tt.to_numpy(loaded)
    assert shard_values(reloaded(path, loaded)) == shard_values(tensor)


def test_replicas_that_an_old_release_stored_apart_are_merged(path):
    root, payload = split(file_bytes(tt.from_numpy(np.ones((2, 3)), mesh_mapper=tt.ShardTensorToMesh((1, 2), 0))))
    path.write_bytes(join(root | {"topology": None}, payload))
    loaded = tt.load_tensor(path)
    assert (len(host_storage(loaded).distinct()), tt.to_numpy(loaded).tolist()) == (1, [[1, 1, 1]])


@pytest.mark.parametrize(
    "move",
    [
        lambda tensor: tt.transpose(tensor, 0, 1),
        lambda tensor: tt.permute(tensor, (2, 0, 1)),
        lambda tensor: tt.unsqueeze(tensor, 0),
        lambda tensor: tt.squeeze(tt.unsqueeze(tt.transpose(tensor, 1, 2), 0), 0),
    ],
)
@pytest.mark.parametrize("dims", [(0, 1), (None, -1), (1, None)])
def test_a_mesh_tensor_whose_dimensions_moved_comes_back_as_it_was(path, move, dims):
    values = counting(8, 8, 8)
    moved = move(tt.from_numpy(values, mesh_mapper=tt.ShardTensor2dMesh(MESH, MESH, dims)))
    for loaded in (reloaded(path, moved), reloaded(path, tt.load_tensor(path))):
        assert loaded.tensor_topology() == moved.tensor_topology()
        np.testing.assert_array_equal(tt.to_numpy(loaded), tt.to_numpy(move(tt.from_numpy(values))))


def test_a_mesh_tensor_that_needs_a_composer_needs_one_after_it_is_loaded(path):
    shards = tt.get_device_tensors(tt.from_numpy(counting(4, 8), mesh_mapper=tt.ShardTensorToMesh(MESH, 1)))
    loaded = reloaded(path, tt.from_host_shards(shards, MESH))
    with pytest.raises(tt.SpecError, match="composer"):
        tt.to_numpy(loaded)
    np.testing.assert_array_equal(tt.to_numpy(loaded, mesh_composer=tt.ConcatMeshToTensor(MESH, 1)), counting(4, 8))


def test_dumping_a_stale_topology_with_no_trailer_warns(path):
    sharded = tt.from_numpy(counting(4, 8), mesh_mapper=tt.ShardTensorToMesh(MESH, 1))
    for stale in (tt.unsqueeze(sharded, 0), tt.from_host_shards(tt.get_device_tensors(sharded), MESH)):
        with pytest.warns(UserWarning, match="pass a mesh_composer"):
            tt.dump_tensor(path, stale, checksum=False)
        assert path.read_bytes() == file_bytes(stale)


def test_a_negative_dim_is_not_stale_after_unsqueeze(path):
    sharded = tt.from_numpy(counting(4, 8), mesh_mapper=tt.ShardTensorToMesh(MESH, -1))
    np.testing.assert_array_equal(tt.to_numpy(reloaded(path, tt.unsqueeze(sharded, 0))), counting(1, 4, 8))


def test_a_device_tensor_dumps_and_loads_with_its_memory_config(path):
    device = tt.open_mesh_device(tt.MeshShape(1, 2))
    try:
        tensor = tt.from_numpy(counting(32, 32), device=device, memory_config=tt.L1_MEMORY_CONFIG)
        tt.dump_tensor(path, tensor, mode=tt.DumpTensorMode.LOCAL)
        assert open_file(path).header.payload_size == 32 * 32 * 4
        loaded = tt.load_tensor(path, device=device)
        assert (loaded.device(), loaded.memory_config()) == (device, tt.L1_MEMORY_CONFIG)
        assert shard_values(loaded) == [counting(32, 32).tolist()] * 2
    finally:
        tt.close_mesh_device(device)


@linux_only
def test_a_mapping_that_was_asked_for_lasts_until_the_last_view_goes(path):
    def mapped():
        return str(path) in Path("/proc/self/maps").read_text()

    owning = reloaded(path, tt.from_numpy(counting(64, 64)))
    assert not mapped()
    stored = np.asarray(reloaded(path, owning, mmap=True).host_buffer().get_shard((0, 0)))
    assert mapped()
    with pytest.raises(ValueError, match="WRITEABLE"):
        stored.flags.writeable = True
    assert stored.tobytes() == counting(64, 64).tobytes()
    del stored
    assert not mapped()


def test_more_tensors_can_be_loaded_than_files_opened(path):
    tt.dump_tensor(path, tt.from_numpy(counting(3)))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        tensors = [tt.load_tensor(path, mmap=True) for _ in range(3000)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert {tuple(tt.to_numpy(tensor)) for tensor in tensors} == {(0, 1, 2)}


def test_a_loaded_tensor_can_be_dumped_over_its_own_file_and_pickled(path):
    loaded = reloaded(path, tt.from_numpy(counting(64, 64)), mmap=True)
    for tensor in (reloaded(path, loaded), loaded, pickle.loads(pickle.dumps(loaded))):
        np.testing.assert_array_equal(tt.to_numpy(tensor), counting(64, 64))


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("at", [5000, 2**18 - 1, 2**18, -53])
def test_a_changed_value_is_noticed(path, at, mmap):
    tt.dump_tensor(path, tt.from_numpy(counting(300, 512)))
    flip(path, at)
    with pytest.raises(tt.FormatError, match=r"w\.tensorbin: it is damaged.*checksum"):
        tt.load_tensor(path, mmap=mmap)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_file_whose_last_block_is_zeros_is_refused(path, mmap):
    tt.dump_tensor(path, tt.from_numpy(counting(64, 64)))
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(tt.FormatError, match="52 bytes follow the last shard"):
        tt.load_tensor(path, mmap=mmap)


@pytest.mark.parametrize(
    ("start", "message"), [(b"<html>no", "no .tensorbin"), (file_bytes(tt.ones([2])), "bytes follow the last shard")]
)
def test_a_huge_file_that_is_no_tensor_is_refused_unread(path, start, message):
    path.write_bytes(start)
    os.truncate(path, 2**40)
    with pytest.raises(tt.FormatError, match=message):
        tt.load_tensor(path)


def test_a_bare_name_is_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".tt-tensor-0.partial").touch()
    assert reloaded("w.tensorbin", tt.from_numpy(counting(3))).shape == [3]
    assert os.listdir() == ["w.tensorbin"]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("w.pt", tt.FormatError, r"must end in \.tensorbin$"),
        ("w.bin", tt.FormatError, r"\.bin is the format of ttnn 0\.62"),
        (None, tt.SpecError, "no file name"),
        (3, tt.SpecError, "no file name"),
        (b"w.tensorbin", tt.SpecError, "no file name"),
        ("w\0.tensorbin", tt.SpecError, "no file name"),
        ("\ud800.tensorbin", tt.SpecError, "no file name"),
        ("absent/w.tensorbin", tt.Error, "absent/w.tensorbin: No such file"),
        ("folder.tensorbin", tt.Error, "folder.tensorbin: (Is a directory|Not a regular file)"),
    ],
)
def test_bad_names(tmp_path, monkeypatch, name, error, message):
    monkeypatch.chdir(tmp_path)
    os.mkdir("folder.tensorbin")
    with pytest.raises(error, match=message):
        tt.load_tensor(name)
    with pytest.raises(error, match=message):
        tt.dump_tensor(name, tt.from_numpy(counting(3)))
    assert os.listdir() == ["folder.tensorbin"]


def test_a_missing_file_is_also_an_os_error(path):
    with pytest.raises(OSError) as raised:
        tt.load_tensor(path)
    assert raised.value.errno == errno.ENOENT


def test_a_pipe_is_refused_without_waiting(path):
    os.mkfifo(path)
    with pytest.raises(tt.Error, match="Not a regular file"):
        tt.load_tensor(path)


def test_what_cannot_be_dumped_writes_nothing(path):
    with pytest.raises(tt.SpecError, match=r"dump_tensor: expected a tt_tensor\.Tensor"):
        tt.dump_tensor(path, counting(3))
    with pytest.raises(tt.SpecError, match="dump_tensor: mode"):
        tt.dump_tensor(path, tt.from_numpy(counting(3)), mode="local")
    with pytest.raises(tt.SpecError, match="cannot hold fp8_e4m3; convert it to bfloat16"):
        tt.dump_tensor(path, tt.from_numpy(counting(3), tt.fp8_e4m3))
    assert not os.listdir(path.parent)
