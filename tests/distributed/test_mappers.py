"""Expected coordinates and values here are what ttnn 0.81.1 gives for the same calls."""

import pickle
import re

import numpy as np
import pytest

import tt_tensor as tt
from support.meshes import buffers, contents, counting, line, mapper_of

MESH = tt.MeshShape(2, 4)
ALL = "00 01 02 03 10 11 12 13"


def placed(tensor):
    topology = tensor.tensor_topology()
    return (
        list(topology.distribution_shape()),
        " ".join("".join(map(str, at)) for at in topology.mesh_coords()),
        [tt.to_numpy(shard).flat[0] for shard in tt.get_device_tensors(tensor)],
    )


@pytest.mark.parametrize(
    ("mapper", "expected"),
    [
        (tt.ShardTensorToMesh(mesh_device=MESH, dim=1), ([8], ALL, [*range(8)])),
        (tt.shard_tensor_to_mesh_mapper(mesh_device=MESH, dim=-1), ([8], ALL, [*range(8)])),
        (tt.ReplicateTensorToMesh(mesh_device=MESH), ([8], ALL, [0] * 8)),
        (tt.replicate_tensor_to_mesh_mapper(mesh_device=MESH), ([8], ALL, [0] * 8)),
        (tt.ShardTensor2dMesh(MESH, mesh_shape=(1, 8), dims=(None, 1)), ([1, 8], ALL, [*range(8)])),
        (tt.ShardTensor2dMesh(MESH, (1, 4), (None, 1)), ([1, 4], "00 01 02 03", [0, 2, 4, 6])),
        (tt.ShardTensor2dMesh(MESH, tt.MeshShape(4, 2), (1, 0)), ([4, 2], ALL, [0, 8, 2, 10, 4, 12, 6, 14])),
        (mapper_of([2, 4], [0, 1, None], [2, 2, 2]), ([2, 2, 2], ALL, [0, 0, 4, 4, 8, 8, 12, 12])),
        (mapper_of([2, 4], [0, 1, None], [2, 2, 1]), ([2, 2, 1], "00 01 02 03", [0, 4, 8, 12])),
        (mapper_of([2, 4], [1, 0], [4, 1]), ([4, 1], "00 01 02 03", [0, 2, 4, 6])),
        (mapper_of([2, 4], [0, 1], [2, 2], [0]), ([2, 2], "00 01 10 11", [0, 4, 8, 12])),
        (mapper_of([2, 4], [0, 1], [1, 1], [1, 1]), ([1, 1], "11", [0])),
        (mapper_of([8], [1], [4], [1]), ([4], "1 2 3 4", [0, 2, 4, 6])),
        (mapper_of([2, 3, 2], [0, 1, None], [2, 2, 1], [0, 1, 1]), ([2, 2, 1], "011 021 111 121", [0, 4, 8, 12])),
    ],
)
def test_slices_land_where_ttnn_puts_them(mapper, expected):
    assert placed(tt.from_numpy(counting(2, 8), mesh_mapper=mapper)) == expected


def test_the_topology_keeps_a_negative_dim():
    tensor = tt.from_numpy(counting(2, 8), mesh_mapper=mapper_of([2, 4], [None, -1]))
    assert tensor.tensor_topology().placements() == [tt.PlacementReplicate(), tt.PlacementShard(-1)]


def test_replicas_share_one_buffer():
    shards = buffers(tt.from_numpy(counting(2, 8), mesh_mapper=mapper_of([2, 4], [None, 1])))
    assert all(np.shares_memory(shards[0, column], shards[1, column]) for column in range(4))
    assert not np.shares_memory(shards[0, 0], shards[0, 1])


def test_a_device_and_its_shape_make_the_same_mapper():
    with tt.create_mesh_device(MESH) as device:
        assert tt.ShardTensorToMesh(device, 1) == tt.ShardTensorToMesh(MESH, 1) != tt.ShardTensorToMesh(MESH, 0)
        config = tt.MeshMapperConfig(0, 1)
        by_device = tt.create_mesh_mapper(mesh_device=device, config=config)
        assert by_device == tt.create_mesh_mapper(mesh_shape=MESH, config=config)
        assert by_device.config() == config


def test_mappers_pickle():
    for mapper in (tt.ReplicateTensorToMesh(MESH), mapper_of([2, 4], [0, 1], [2, 2], [0, 1])):
        copy = pickle.loads(pickle.dumps(mapper))
        assert copy == mapper and hash(copy) == hash(mapper)
        assert contents(tt.from_numpy(counting(2, 8), mesh_mapper=copy)) == contents(
            tt.from_numpy(counting(2, 8), mesh_mapper=mapper)
        )


def test_configs_take_both_of_ttnns_forms():
    listed = tt.MeshMapperConfig(
        placements=[tt.PlacementShard(1), tt.PlacementReplicate()],
        mesh_shape_override=tt.MeshShape(1, 2),
        mesh_offset_override=tt.MeshCoordinate(0, 1),
    )
    assert listed == tt.MeshMapperConfig(1, None, tt.MeshShape(1, 2), tt.MeshCoordinate(0, 1))
    assert repr(listed) == (
        "MeshMapperConfig(placements: [PlacementShard(1), PlacementReplicate()], "
        "mesh_shape_override=MeshShape([1, 2]), mesh_offset_override=MeshCoordinate([0, 1]))"
    )
    assert tt.MeshMapperConfig().placements == [tt.PlacementReplicate()] * 2
    assert tt.MeshMapperConfig(col_dim=np.int64(2)).placements == [tt.PlacementReplicate(), tt.PlacementShard(2)]
    assert tt.MeshComposerConfig(row_dim=0, col_dim=1) == tt.MeshComposerConfig(dims=[0, 1])


@pytest.mark.parametrize(("size", "filled", "padded"), [(12, 6, 16), (7, 7, 8), (1, 1, 8), (35, 7, 40)])
def test_a_short_split_of_a_line_warns_and_leaves_devices_empty(size, filled, padded):
    with pytest.warns(UserWarning, match=f"only {filled} get a shard; pad it to {padded}") as caught:
        tensor = tt.from_numpy(counting(2, size), mesh_mapper=tt.ShardTensorToMesh(MESH, 1))
    assert [warning.filename for warning in caught] == [__file__]
    assert placed(tensor) == ([filled], ALL[: 3 * filled - 1], [*range(0, size, size // filled)])
    assert np.array_equal(tt.to_numpy(tensor), counting(2, size))
    assert np.array_equal(tt.to_numpy(tensor, mesh_composer=tt.ConcatMeshToTensor(MESH, 1)), counting(2, size))


@pytest.mark.parametrize(
    ("shape", "mapper", "message"),
    [
        ((2, 20), line(8, -1), "ShardTensorToMesh: dim 1 of shape [2, 20] has size 20, which 8 devices do not divide"),
        ((2, 100), line(8, 1), "pad it to 104"),
        ((2, 6), mapper_of([1, 4], [None, 1]), "pad it to 8"),
        ((1, 8), tt.ShardTensor2dMesh(MESH, (2, 4), (0, 1)), "ShardTensor2dMesh: dim 0 of shape [1, 8] has size 1"),
        ((2, 8), line(8, 2), "shape [2, 8] has no dim 2; pass a dim from -2 to 1"),
        ((2, 8), line(8, -3), "has no dim -3"),
        ((), line(1, 0), "a scalar can only be replicated"),
        ((2, 8), mapper_of([2, 4], [1, -1]), "[1, -1] names dim 1 of shape [2, 8] twice"),
        ((2, 8), "columns", "got 'columns' as the mapper"),
    ],
)
def test_a_bad_split_is_refused(shape, mapper, message):
    with pytest.raises(tt.SpecError, match=re.escape(message)):
        tt.from_numpy(counting(*shape), mesh_mapper=mapper)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mapper_of([2, 4], [1]), "describes 1 axes, but the mesh shape [2, 4] has 2"),
        (lambda: mapper_of([2, 4], [0, 1], [2, 8]), "[2, 8] has 16 devices"),
        (lambda: mapper_of([2, 4], [0, 1], [2, 2], [0, 3]), "shape [2, 2] at offset [0, 3] does not fit"),
        (lambda: mapper_of([2, 4], [0, 1], [2, 2], [1]), "at offset [1] does not fit"),
        (lambda: mapper_of([2, 4], [0, 1], None, [0, 1]), "shape [2, 4] at offset [0, 1] does not fit"),
        (lambda: mapper_of([2, 4], [1], [4], [1, 0]), "shape [4] at offset [1, 0] does not fit"),
        (lambda: tt.ReplicateTensorToMesh([]), "at least one axis"),
        (lambda: tt.ShardTensorToMesh(None, 0), "None"),
        (lambda: tt.ShardTensorToMesh(MESH, 1.0), "ShardTensorToMesh: a dim must be an integer, got 1.0"),
        (lambda: tt.ShardTensor2dMesh(MESH, (2, 4), (0,)), "dims=(0,)"),
        (lambda: tt.ShardTensor2dMesh(MESH, (2, 4), 1), "dims must be a list or tuple, got 1"),
        (lambda: tt.ShardTensor2dMesh(MESH, (8,), (0, 1)), "the mesh shape [8] has 1"),
        (lambda: tt.MeshMapperConfig([0, 1]), "got the placement 0"),
        (lambda: tt.MeshMapperConfig(0, 1, dims=[0]), "keywords ['dims']"),
        (lambda: tt.MeshMapperConfig(0, row_dim=1), "keywords ['row_dim']"),
        (lambda: tt.create_mesh_mapper(MESH), "config=None"),
        (lambda: tt.create_mesh_mapper(MESH, [tt.PlacementShard(0)]), "must be of type MeshMapperConfig"),
    ],
)
def test_a_bad_mapper_is_refused_when_it_is_made(make, message):
    with pytest.raises(tt.SpecError, match=re.escape(message)):
        make()


def test_a_mesh_of_4096_devices_works():
    mesh, source = tt.MeshShape(64, 64), counting(64, 128)
    tensor = tt.from_numpy(source, mesh_mapper=tt.ShardTensor2dMesh(mesh, mesh, (0, 1)))
    assert len(tt.get_device_tensors(tensor)) == 4096
    assert np.array_equal(tt.to_numpy(tensor), source)
    assert np.array_equal(tt.to_numpy(tt.redistribute(tensor, line(2, 0))), source)
    rebuilt = tt.from_host_shards(tt.get_device_tensors(tensor), mesh)
    assert np.array_equal(tt.to_numpy(rebuilt, mesh_composer=tt.ConcatMeshToTensor(mesh, 1)), source.reshape(1, -1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: tt.ShardTensorToMesh(tt.MeshShape(17, 241), 0),
        lambda: tt.ReplicateTensorToMesh((1, 4097)),
        lambda: tt.ShardTensor2dMesh((64, 64), (17, 241), (0, 1)),
        lambda: tt.ConcatMeshToTensor([4097], 0),
        lambda: tt.from_host_shards([tt.from_numpy(counting(1))] * 4097, (1, 4097)),
    ],
)
def test_a_mesh_of_4097_devices_is_refused(make):
    with pytest.raises(tt.SpecError, match="4097 devices, and the limit is 4096"):
        make()
