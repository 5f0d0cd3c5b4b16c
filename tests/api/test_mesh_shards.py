"""get_device_tensors and its inverses."""

import re

import numpy as np
import pytest

import tt_tensor as tt
from support.meshes import buffers, counting, line, mapper_of

MESH = tt.MeshShape(2, 4)


@pytest.fixture
def device():
    with tt.create_mesh_device(MESH) as device:
        yield device


def test_host_shards_are_plain_tensors_on_the_same_buffers():
    tensor = tt.from_numpy(counting(2, 8), mesh_mapper=mapper_of(MESH, [0, 1], [2, 2], [0, 1]))
    shards = tt.get_device_tensors(tensor=tensor)
    assert [tt.to_numpy(shard).tolist() for shard in shards] == counting(4, 1, 4).tolist()
    for shard, stored in zip(shards, buffers(tensor).values(), strict=True):
        assert shard.tensor_topology() == tt.from_numpy(counting(1)).tensor_topology()
        assert np.shares_memory(buffers(shard)[0, 0], stored)


@pytest.mark.parametrize(("mesh", "named"), [((2, 2), (2, 2)), ((2, 1, 2), (2, 1, 2)), ((4,), (1, 4))])
def test_from_host_shards_has_ttnns_topology_and_needs_a_composer(mesh, named):
    tensor = tt.from_host_shards(tensors=[tt.from_numpy(row) for row in counting(4, 3)], mesh_shape=tt.MeshShape(mesh))
    coordinates = [tt.MeshCoordinate(at) for at in np.ndindex(named)]
    assert tensor.tensor_topology() == tt.TensorTopology(tt.MeshShape([4]), [tt.PlacementShard(0)], coordinates)
    assert list(buffers(tensor)) == list(np.ndindex(mesh))
    assert np.array_equal(tt.to_numpy(tensor, mesh_composer=tt.ConcatMeshToTensor(mesh, 0)), counting(12))
    with pytest.raises(tt.SpecError, match="pass a composer"):
        tt.to_numpy(tensor)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda one: [one] * 3, "got 3 tensors for a mesh of shape [1, 2]"),
        (lambda one: [], "got none"),
        (lambda one: one, "got one tensor"),
        (lambda one: None, "must be a list or tuple, got None"),
        (lambda one: [one, counting(2)], "expected a tt_tensor.Tensor, got numpy.ndarray"),
        (lambda one: [one, tt.from_numpy(counting(3))], "tensor 1 has TensorSpec(shape=[3]"),
        (lambda one: [one, tt.from_numpy(counting(4), mesh_mapper=line(2, 0))], "tensor 1 has 2 shards"),
    ],
)
def test_from_host_shards_refuses_what_is_not_one_shard_for_each_device(make, message):
    with pytest.raises(tt.SpecError, match=re.escape(message)):
        tt.from_host_shards(make(tt.from_numpy(counting(2))), tt.MeshShape(1, 2))


def test_from_host_shards_refuses_device_tensors(device):
    with pytest.raises(tt.DeviceError, match="tensor 0 is on a device"):
        tt.from_host_shards([tt.from_numpy(counting(2), device=device)], tt.MeshShape(1, 1))


def test_device_shards_read_their_own_chip(device):
    tensor = tt.from_numpy(counting(2, 8), mesh_mapper=mapper_of(MESH, [0, 1], [2, 2], [0, 1]), device=device)
    shards = tt.get_device_tensors(tensor)
    assert [tt.to_numpy(shard).tolist() for shard in shards] == counting(4, 1, 4).tolist()
    assert shards[2].tensor_topology() == tensor.tensor_topology()
    assert list(buffers(tt.from_device(shards[2]))) == [(1, 1)]
    assert len(tt.get_device_tensors(shards[2])) == 1
    assert tt.to_numpy(tt.reshape(shards[2], (4,))).tolist() == [8, 9, 10, 11]


def test_device_shards_share_the_buffer_and_keep_it_alive(device):
    tensor = tt.from_numpy(counting(2, 8), mesh_mapper=tt.ShardTensorToMesh(device, 1), device=device)
    first, *_, last = tt.get_device_tensors(tensor)
    assert first.buffer_address() == last.buffer_address() == tensor.buffer_address()
    tt.deallocate(tensor, force=False)
    del tensor
    assert tt.to_numpy(last).tolist() == [[7], [15]]
    tt.deallocate(first, force=True)
    assert not last.is_allocated()
    with pytest.raises(tt.DeviceError):
        tt.get_device_tensors(last)


def test_combine_device_tensors_takes_shards_of_one_buffer(device):
    tensor, other = (tt.from_numpy(counting(8), mesh_mapper=tt.ShardTensorToMesh(MESH, 0), device=device) for _ in "ab")
    shards = tt.get_device_tensors(tensor)
    some = tt.combine_device_tensors(tensors=shards[5:2:-1])
    assert some.buffer_address() == tensor.buffer_address()
    assert tt.to_numpy(some, mesh_composer=tt.ConcatMeshToTensor(device, 0)).tolist() == [3, 4, 5]
    with pytest.raises(tt.SpecError, match="pass a composer"):
        tt.to_numpy(some)
    for bad, message in (
        ([shards[0], tt.get_device_tensors(other)[1]], "tensor 1 is not a shard of the same"),
        ([shards[0], tt.from_numpy(counting(1))], "tensor 1 is on the host"),
        ([shards[0], shards[0]], r"\[0, 0\] twice"),
    ):
        with pytest.raises(tt.Error, match=message):
            tt.combine_device_tensors(tensors=bad)
