import codecs
import gzip
import io
import pickle
import tarfile
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

import tt_tensor as tt
from support.meshes import contents
from support.ops import counting

TENSOR = counting([4, 41], tt.uint8, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), 0))


def dumped(tensor=TENSOR, **options):
    tt.dump_tensor(file := io.BytesIO(), tensor, **options)
    return file.getvalue()


class Trickle(io.RawIOBase):
    """Takes a few bytes at a time until it is full, as a pipe does."""

    def __init__(self, room):
        self.data = b""
        self.room = room

    def write(self, data):
        taken = bytes(data[: min(7, self.room - len(self.data))])
        self.data += taken
        return len(taken) or None


@pytest.mark.parametrize("checksum", [True, False])
def test_a_file_object_gets_the_bytes_of_a_file(tmp_path, checksum):
    tt.dump_tensor(path := tmp_path / "a.tensorbin", TENSOR, checksum=checksum)
    tt.dump_tensor(slow := Trickle(10**6), TENSOR, checksum=checksum)
    assert dumped(checksum=checksum) == slow.data == path.read_bytes()
    with path.open("rb") as file:
        assert contents(tt.load_tensor(file)) == contents(TENSOR)


def test_a_file_object_names_a_weights_source_as_a_file_does(tmp_path):
    save_file({"w": np.ones((2, 3), np.float32)}, source := tmp_path / "w.safetensors")
    weight = tt.from_torch(tt.checkpoint.Checkpoint(source).state_dict()["w"])
    tt.dump_tensor(path := tmp_path / "a.tensorbin", weight)
    assert dumped(weight) == path.read_bytes()
    assert b'"w"' in dumped(weight)


def test_tensors_go_through_tar_and_gzip_with_their_true_split():
    turned = tt.transpose(TENSOR, 0, 1)
    with gzip.open(packed := io.BytesIO(), "wb") as file:
        tt.dump_tensor(file, turned)
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        member = tarfile.TarInfo("batch")
        member.size = len(packed.getvalue())
        tar.addfile(member, io.BytesIO(packed.getvalue()))
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as tar, gzip.open(tar.extractfile("batch")) as file:
        np.testing.assert_array_equal(tt.to_numpy(tt.load_tensor(file)), tt.to_numpy(TENSOR).T)


def test_a_tensor_is_read_from_the_position_and_owns_its_bytes():
    file = io.BytesIO(b"key" + dumped())
    file.seek(3)
    tensor = tt.load_tensor(file)
    file.getbuffer()[:] = bytes(file.tell())
    assert contents(tensor) == contents(TENSOR)


@pytest.mark.parametrize("data", [b"", dumped()[:-1], dumped() * 2, dumped(checksum=False) * 2], ids=len)
def test_anything_but_one_whole_file_is_refused(data):
    with pytest.raises(tt.FormatError, match="the BytesIO"):
        tt.load_tensor(io.BytesIO(data))


@pytest.mark.parametrize("checksum", [True, False])
def test_several_tensors_in_one_file_object_are_refused_with_where_the_first_ends(checksum):
    first = dumped(checksum=checksum)
    with pytest.raises(tt.FormatError, match=rf"several tensors.*read\({len(first)}\)"):
        tt.load_tensor(io.BytesIO(first + dumped(tt.ones([3])) + first))


def test_a_reader_may_give_a_few_bytes_at_a_time():
    source = io.BytesIO(dumped())
    assert contents(tt.load_tensor(SimpleNamespace(read=lambda: source.read(7)))) == contents(TENSOR)


def test_a_file_object_of_the_wrong_kind_is_refused():
    closed = io.BytesIO()
    closed.close()
    for call, words in [
        (lambda: tt.load_tensor(io.TextIOWrapper(io.BytesIO(dumped()), "utf-8")), "binary mode"),
        (lambda: tt.dump_tensor(io.StringIO(), TENSOR), "binary mode"),
        (lambda: tt.dump_tensor(codecs.getwriter("utf-8")(io.BytesIO()), TENSOR), "binary mode"),
        (lambda: tt.load_tensor(zipfile.ZipFile(io.BytesIO(), "w")), "pass one file"),
        (lambda: tt.dump_tensor(closed, TENSOR), "closed file"),
        (lambda: tt.dump_tensor(Trickle(20), TENSOR), "no more bytes"),
        (lambda: tt.load_tensor(dumped()), "io.BytesIO"),
        (lambda: tt.load_tensor(io.BytesIO(dumped()), mmap=True), "pass its name"),
    ]:
        with pytest.raises(tt.Error, match=words):
            call()


@pytest.mark.parametrize("mmap", [True, False])
def test_a_missing_file_is_a_file_not_found_error_in_any_process(tmp_path, mmap):
    with pytest.raises(FileNotFoundError) as failure:
        tt.load_tensor(tmp_path / "absent.tensorbin", mmap=mmap)
    again = pickle.loads(pickle.dumps(failure.value))
    assert isinstance(again, tt.Error) and isinstance(again, FileNotFoundError)
