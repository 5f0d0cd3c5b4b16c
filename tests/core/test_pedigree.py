"""A lazy weight that goes through `from_torch` and `dump_tensor`, as in newer models."""

import sys

import pytest
import torch
from safetensors.torch import save_file

import tt_tensor as tt
from support import memory
from tt_tensor.core import pedigree

WEIGHT = torch.arange(64 * 64.0).reshape(64, 64)


@pytest.fixture
def lazy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file({"w": WEIGHT, "other": -WEIGHT}, "model.safetensors")
    return tt.checkpoint.Checkpoint("model.safetensors").state_dict()


def status(tensor, **changes):
    """What `verify` says of the tensor's file once the checkpoint has these changes."""
    tt.dump_tensor("w.tensorbin", tensor)
    save_file({"w": WEIGHT, "other": -WEIGHT} | changes, "later.safetensors")
    (file,) = tt.checkpoint.verify(".", "later.safetensors").files
    return file.status


@pytest.mark.parametrize("is_on_device", [False, True])
@pytest.mark.parametrize("dim", [None, 0])
def test_the_file_records_its_sources(lazy, is_on_device, dim):
    device = tt.open_mesh_device(tt.MeshShape(1, 2)) if is_on_device else None
    mapper = None if dim is None else tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim)

    def made():
        return tt.from_torch(lazy["w"].T, tt.bfloat8_b, mesh_mapper=mapper, device=device)

    assert [status(made()), status(made(), other=WEIGHT + 1), status(made(), w=WEIGHT + 1)] == ["ok", "ok", "stale"]


def test_values_that_are_mixed_in_or_written_over_are_not_vouched_for(lazy):
    plain = tt.from_torch(WEIGHT + 1)
    overwritten = tt.from_torch(lazy["w"], device=tt.open_device(0))
    tt.copy_host_to_device_tensor(plain, overwritten)
    joined = tt.concat([tt.from_torch(lazy["w"]), plain], 0)
    beside = tt.from_host_shards([tt.from_torch(lazy["w"]), plain], tt.MeshShape(1, 2))
    assert [status(tensor) for tensor in (overwritten, joined, beside)] == ["unchecked"] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("dumps_from_device", [False, True])
def test_the_device_leaves_a_dumped_weight_in_its_file(lazy, dumps_from_device):
    device, weights, before = tt.open_device(0), [], memory.anonymous()
    for number in range(24):
        source = lazy["w"].reshape(1, -1).expand(256, -1)  # 4 MiB
        tensor = tt.from_torch(source, device=device if dumps_from_device else None)
        tt.dump_tensor(f"{number}.tensorbin", tensor)
        weights.append(tt.to_device(tensor, device))
    assert memory.anonymous() - before < 48
    assert torch.equal(tt.to_torch(weights[0])[-1], WEIGHT.flatten())


def test_nothing_is_remembered_of_bytes_that_are_gone(lazy):
    before = pedigree._homes.keys() | pedigree._traces.keys()
    tt.dump_tensor("w.tensorbin", tt.from_torch(lazy["w"]))
    tt.load_tensor("w.tensorbin")
    assert pedigree._homes.keys() | pedigree._traces.keys() <= before
