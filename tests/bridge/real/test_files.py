"""ttnn's own `dump_tensor` and `load_tensor`, while it is accelerated."""

import os
from pathlib import Path

import pytest
import torch
import ttnn

import tt_tensor as tt
from conformance.suites.builders import values
from support.real_ttnn import mapper, observed
from support.tensorbin import flip
from tt_tensor.serialization import Trailer, UnsupportedError, open_file, reader

WEIGHT = values((64, 256), "bfloat16", "weights", 0)
PATH = Path("w.tensorbin")
NATIVE = ttnn._ttnn.tensor


@pytest.fixture
def accelerated():
    with tt.accelerate():
        yield


def made(**options):
    return ttnn.from_torch(WEIGHT, ttnn.bfloat8_b, layout=ttnn.TILE_LAYOUT, **options)


@pytest.mark.parametrize("mesh_mapper", [None, mapper((2, 4), None, 1)])
@pytest.mark.parametrize("mode", ["DISTRIBUTED_GATHER", "LOCAL"])
def test_a_dump_is_ttnns_file_and_then_a_trailer(mesh_mapper, mode):
    tensor, natives = made(mesh_mapper=mesh_mapper), (NATIVE.dump_tensor_flatbuffer, NATIVE.load_tensor_flatbuffer)
    ttnn.dump_tensor(PATH, tensor)
    body = PATH.read_bytes()
    PATH.chmod(0o600)
    with tt.accelerate():
        assert observed(ttnn.load_tensor(PATH)) == observed(tensor)
        ttnn.dump_tensor(PATH, tensor, mode=getattr(ttnn.DumpTensorMode, mode))
        assert observed(ttnn.load_tensor(PATH)) == observed(tensor)
    assert PATH.read_bytes() == body + Trailer.of([body]).encode()
    assert (PATH.stat().st_mode & 0o777, list(Path().glob(".tt-tensor*"))) == (0o600, [])
    assert observed(ttnn.load_tensor(PATH)) == observed(tensor)
    assert natives == (NATIVE.dump_tensor_flatbuffer, NATIVE.load_tensor_flatbuffer)


def test_plain_ttnn_loads_a_file_whose_trailer_corrects_its_topology():
    turned = tt.transpose(tt.from_torch(WEIGHT, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), 0)), 0, 1)
    tt.dump_tensor(PATH, turned)
    assert open_file(PATH).trailer.version == 2
    assert observed(ttnn.load_tensor(PATH)) == observed(tt.to_ttnn(turned))


@pytest.mark.parametrize("load", [ttnn.load_tensor, lambda path: NATIVE.load_tensor_flatbuffer(str(path))])
@pytest.mark.parametrize("at", [20, 5000, -20])
def test_a_damaged_file_is_refused(accelerated, load, at):
    ttnn.dump_tensor(PATH, made())
    flip(PATH, at)
    with pytest.raises(tt.FormatError, match=r"w\.tensorbin"):
        load(PATH)


def test_stray_bytes_are_refused(accelerated):
    ttnn.dump_tensor(PATH, made())
    PATH.write_bytes(PATH.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(tt.FormatError, match="no trailer"):
        ttnn.load_tensor(PATH)


def test_a_loaded_tensor_outlives_its_file(accelerated):
    ttnn.dump_tensor(PATH, made())
    loaded = ttnn.load_tensor(PATH)
    os.truncate(PATH, 0)
    assert observed(loaded) == observed(made())


def test_a_device_gets_what_ttnn_would_give_it(mesh):
    for mesh_mapper in (None, ttnn.ShardTensorToMesh(mesh, 1)):
        ttnn.dump_tensor(PATH, made(mesh_mapper=mesh_mapper, memory_config=ttnn.L1_MEMORY_CONFIG))
        theirs = ttnn.load_tensor(PATH, device=mesh)
        with tt.accelerate():
            ours = ttnn.load_tensor(PATH, device=mesh)
            ttnn.dump_tensor("again.tensorbin", ours)
        assert (ours.device(), ours.spec, ours.tensor_topology()) == (mesh, theirs.spec, theirs.tensor_topology())
        assert open_file("again.tensorbin").trailer


def test_a_file_for_other_chips_is_refused(accelerated, mesh):
    torch.save({"w": WEIGHT}, "model.pt")
    tt.checkpoint.convert("model.pt", "cache", board="p150")
    tt.checkpoint.convert("model.pt", "suited", board="n150")
    for device in (mesh, None):
        with pytest.raises(tt.CacheError, match="made for the board p150"):
            ttnn.load_tensor(next(Path("cache").glob("*.tensorbin")), device=device)
        assert ttnn.load_tensor(next(Path("suited").glob("*.tensorbin")), device=device).device() == device
    with pytest.raises(tt.CacheError, match="made for the board p150"):
        ttnn.as_tensor(None, ttnn.bfloat8_b, layout=ttnn.TILE_LAYOUT, cache_file_name="cache/w")


def test_a_placeholder_is_not_dumped_under_a_marker(accelerated, mesh):
    Path(".weights_complete").touch()
    ttnn.dump_tensor(PATH, ttnn.from_torch(WEIGHT))
    before = Path(PATH).read_bytes()
    for device in (mesh, None):
        with pytest.raises(tt.CacheError, match="was not written"):
            ttnn.dump_tensor(PATH, ttnn.from_torch(WEIGHT * 0, device=device))
    assert Path(PATH).read_bytes() == before


def test_a_header_that_only_ttnn_reads_is_loaded_if_its_checksum_holds(accelerated, monkeypatch):
    def refuse(_):
        raise UnsupportedError("it is from a later ttnn")

    monkeypatch.setattr(reader, "read_header", refuse)
    ttnn.dump_tensor(PATH, made())
    assert torch.equal(ttnn.to_torch(ttnn.load_tensor(PATH)), ttnn.to_torch(made()))
    flip(PATH, 5000)
    with pytest.raises(tt.FormatError, match="checksum"):
        ttnn.load_tensor(PATH)


def test_a_dump_that_ttnn_refuses_leaves_nothing(accelerated):
    before = os.listdir()
    with pytest.raises(TypeError):
        ttnn.dump_tensor(PATH, WEIGHT)
    assert os.listdir() == before


def test_a_dump_of_a_lazy_weight_records_its_source(accelerated, mesh):
    torch.save({"w": WEIGHT}, "model.pt")
    torch.save({"w": -WEIGHT}, "later.pt")
    lazy = tt.checkpoint.Checkpoint("model.pt").state_dict()["w"]
    os.mkdir("cache")
    ttnn.dump_tensor("cache/host.tensorbin", ttnn.from_torch(lazy.T, ttnn.bfloat8_b))
    ttnn.dump_tensor("cache/on_device.tensorbin", ttnn.from_torch(lazy, device=mesh))
    for name, statuses in (("model.pt", ["ok", "unchecked"]), ("later.pt", ["stale", "stale"])):
        assert [file.status for file in tt.checkpoint.verify("cache", name).files] == statuses
