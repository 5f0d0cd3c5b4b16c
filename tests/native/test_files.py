"""The C++ library reads and writes .tensorbin files as Python does."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.cpp import described
from support.tensorbin import counting, every_field, file_bytes
from tt_tensor.core.tensor import host_storage
from tt_tensor.serialization.paths import FileAccessError

TESTS = Path(__file__).parents[1]
SAMPLES = [
    *sorted(TESTS.glob("conformance/files/*.tensorbin")),
    *sorted(TESTS.glob("api/trailer_v1/*.tensorbin")),
    *sorted(TESTS.glob("checkpoint/released/caches/llama/*.tensorbin")),
]


def assert_reads_as_python(cpp, path, scratch):
    tensor = tt.load_tensor(path)
    assert cpp.load(path) == described(tensor.spec)
    for device, shard in zip(sorted(host_storage(tensor).shards), tt.get_device_tensors(tensor), strict=True):
        assert np.array_equal(cpp.values(device), tt.to_numpy(shard, np.float64), equal_nan=True)
    try:
        whole = tt.to_numpy(tensor, np.float64)
    except tt.SpecError:
        with pytest.raises(tt.SpecError, match="as_mapped_by"):
            cpp.values()
    else:
        assert np.array_equal(cpp.values(), whole, equal_nan=True)
    tt.dump_tensor(scratch / "again.tensorbin", tensor)
    assert cpp.file_bytes() == (scratch / "again.tensorbin").read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.tensorbin"


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_a_file_of_any_release_gives_pythons_values_and_is_written_again_alike(cpp, sample, tmp_path):
    assert_reads_as_python(cpp, sample, tmp_path)


def test_the_trailer_says_which_dimension_a_transposed_mesh_tensor_splits(cpp, path):
    array = counting(4, 6)
    sharded = tt.from_numpy(array, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=0))
    tt.dump_tensor(path, tt.transpose(sharded, 0, 1))
    assert_reads_as_python(cpp, path, path.parent)
    assert np.array_equal(cpp.values(), array.T)
    with pytest.raises(tt.SpecError, match="keep the checksum"):
        cpp.file_bytes(checksum=False)


def test_any_damage_to_a_file_with_a_checksum_is_refused(cpp, path):
    tt.dump_tensor(path, every_field()[1])
    sound = path.read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :] for at in range(len(sound))]
    body_size = len(file_bytes(every_field()[1]))  # cut there, it is a plain file
    cut = [sound[:size] for size in range(len(sound)) if size != body_size]
    for data in [*flipped, *cut, sound + b"\0", sound[:body_size] + b"stray", sound + bytes(5 << 20)]:
        path.write_bytes(data)
        with pytest.raises(tt.FormatError, match=f"load_tensor: {path}: "):
            cpp.load(path)


@pytest.mark.parametrize("which", [0, 1])
def test_a_plain_file_with_a_changed_header_is_refused_or_read_as_in_python(cpp, path, which):
    sound = file_bytes(every_field()[which])
    read = 0
    for at in range(8 + int.from_bytes(sound[:8], "little")):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 3]) + sound[at + 1 :])
        try:
            found = cpp.load(path)
        except tt.FormatError as error:
            refusal = str(error)
        else:
            tensor = tt.load_tensor(path)
            assert (found, cpp.file_bytes(checksum=False)) == (described(tensor.spec), file_bytes(tensor)), at
            read += 1
            continue
        if not refusal.endswith("bytes is damaged"):  # the verifier also checks parts that Python never reads
            with pytest.raises(tt.FormatError):
                tt.load_tensor(path)
    assert read > 20


def test_what_is_no_such_file_is_named(cpp, tmp_path):
    os.mkfifo(tmp_path / "pipe.tensorbin")
    (tmp_path / "old.tensorbin").write_bytes(b"\xff" * 64)
    for name, kind, message in [
        ("\x1b[2J.tensorbin", FileAccessError, r"\\x1b\[2J.tensorbin: cannot read it: No such file"),
        ("pipe.tensorbin", FileAccessError, "Not a regular file"),
        ("old.tensorbin", tt.FormatError, "ttnn 0.62"),
        ("weight.npy", tt.FormatError, "must end in .tensorbin"),
    ]:
        with pytest.raises(kind, match=message):
            cpp.load(tmp_path / name)


def test_a_replaced_file_keeps_its_permissions(cpp, path):
    path.write_bytes(b"old")
    path.chmod(0o640)
    cpp.encode(counting(3), tt.float32, tt.ROW_MAJOR_LAYOUT)
    cpp.call("dump", path, True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert tt.to_numpy(tt.load_tensor(path)).tolist() == [0, 1, 2]


def test_a_link_is_replaced_and_the_private_file_behind_it_stays(cpp, path):
    blob = path.with_name("blob")
    blob.write_bytes(b"old")
    blob.chmod(0o600)
    path.symlink_to(blob)
    cpp.encode(counting(3), tt.float32, tt.ROW_MAJOR_LAYOUT)
    cpp.call("dump", path, True)
    assert blob.read_bytes() == b"old"
    assert path.lstat().st_mode == stat.S_IFREG | 0o600


def test_a_write_that_fails_leaves_things_as_they_were(cpp, path):
    path.mkdir()
    cpp.encode(counting(3), tt.float32, tt.ROW_MAJOR_LAYOUT)
    with pytest.raises(FileAccessError, match="cannot write it: Is a directory"):
        cpp.call("dump", path, True)
    cpp.encode(counting(3), tt.fp8_e4m3, tt.ROW_MAJOR_LAYOUT)
    with pytest.raises(tt.SpecError, match="cannot hold FP8_E4M3"):
        cpp.call("dump", path.with_stem("fp8"), True)
    assert list(path.parent.iterdir()) == [path]
