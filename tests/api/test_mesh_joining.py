"""Putting a mesh tensor together with no composer."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from support.memory import tracing
from support.meshes import counting, line, mapper_of
from tt_tensor import testing
from tt_tensor.core.tensor import host_storage

MESH = tt.MeshShape(2, 4)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(testing.specs(shape=testing.shapes(min_size=0), memory_config=tt.DRAM_MEMORY_CONFIG), st.data())
def test_compose_after_shard_gives_each_slice_as_it_converts_alone(spec, data):
    source, mapper = data.draw(testing.arrays(spec.shape, spec.dtype)), data.draw(testing.mappers(spec.shape))
    form = {"dtype": spec.dtype, "layout": spec.layout, "tile": spec.tile if spec.layout == tt.TILE_LAYOUT else None}
    tensor = tt.from_numpy(source, mesh_mapper=mapper, **form)
    topology = tensor.tensor_topology()
    whole = tt.to_numpy(tensor)
    testing.assert_close(tensor, source)

    shards = dict(zip(sorted(topology.mesh_coords()), tt.get_device_tensors(tensor), strict=True))
    for position, at in zip(np.ndindex(*topology.distribution_shape()), topology.mesh_coords(), strict=True):
        part, composed = source, whole
        for placement, index, count in zip(topology.placements(), position, topology.distribution_shape(), strict=True):
            if isinstance(placement, tt.PlacementShard):
                part, composed = (np.split(array, count, placement.dim)[index] for array in (part, composed))
        alone = tt.to_numpy(tt.from_numpy(part, **form))
        assert alone.tobytes() == tt.to_numpy(shards[at]).tobytes() == composed.tobytes()


def test_to_torch_joins_too_and_converts_on_the_way():
    source = torch.arange(64.0).reshape(4, 16)
    tensor = tt.from_torch(source, tt.bfloat16, layout=tt.TILE_LAYOUT, mesh_mapper=mapper_of(MESH, [1, 0]))
    assert tt.to_torch(tensor).dtype == torch.bfloat16
    assert torch.equal(tt.to_torch(tensor, torch.float32), source)


def test_a_device_tensor_is_joined_with_its_replicas_taken_once():
    with tt.create_mesh_device(MESH) as device:
        tensor = tt.from_numpy(counting(2, 8), mesh_mapper=mapper_of(MESH, [None, 1]), device=device)
        assert np.array_equal(tt.to_numpy(tensor), counting(2, 8))
        assert np.array_equal(tt.to_numpy(tt.from_numpy(counting(2, 8), device=device)), counting(2, 8))


def test_the_true_axis_is_followed_where_the_topology_goes_stale():
    tensor = tt.unsqueeze(tt.from_numpy(counting(4, 8), mesh_mapper=line(2, 0)), 0)
    assert tensor.tensor_topology().placements() == [tt.PlacementShard(0)]
    assert np.array_equal(tt.to_numpy(tensor), counting(1, 4, 8))
    assert np.array_equal(tt.to_numpy(tt.redistribute(tensor, line(4, 2))), counting(1, 4, 8))


def test_redistribute_renews_a_stale_topology_for_a_file_and_copies_nothing(tmp_path):
    stale = tt.unsqueeze_to_4D(tt.from_numpy(counting(4, 8), mesh_mapper=line(2, 1)))
    renewed = tt.redistribute(stale, line(2, 3))
    assert all(map(np.shares_memory, host_storage(stale).distinct(), host_storage(renewed).distinct()))
    tt.dump_tensor(tmp_path / "w.tensorbin", renewed)
    assert np.array_equal(tt.to_numpy(tt.load_tensor(tmp_path / "w.tensorbin")), counting(1, 1, 4, 8))


def test_a_reshape_that_mixes_the_split_dimension_asks_for_a_composer():
    tensor = tt.reshape(tt.from_numpy(counting(4, 8), mesh_mapper=line(2, 1)), (16,))
    for call in (tt.to_numpy, tt.to_torch, lambda tensor: tt.redistribute(tensor, line(4, 0))):
        with pytest.raises(tt.SpecError, match=r"2 shards of shape \[16\].*pass a composer"):
            call(tensor)
    assert tt.to_numpy(tensor, mesh_composer=tt.ConcatMeshToTensor((1, 2), 0)).shape == (32,)


def test_replicas_that_differ_are_never_taken_for_one():
    distinct = tt.from_numpy(counting(2, 8), mesh_mapper=line(2, 0))
    mislabelled = tt.Tensor._of(distinct.spec, distinct._storage, distinct.tensor_topology(), (None,))
    with pytest.raises(tt.SpecError, match=r"at \[0, 1\] is called a replica but differs"):
        tt.to_numpy(mislabelled)


def test_sharding_and_joining_hold_only_their_result():
    source = np.ones((2048, 2048), np.float32)
    with tracing() as peak_so_far:
        tensor = tt.from_numpy(source.T, tt.bfloat8_b, mesh_mapper=mapper_of([2, 2, 2], [0, None, 1]))
        stored, peak = 4 * tensor.spec.nbytes, peak_so_far()
        assert stored <= peak < 1.2 * stored
        tt.to_numpy(tensor)
        assert source.nbytes < peak_so_far() - stored < 1.1 * source.nbytes


def test_distribute_sets_defaults_for_its_block_only():
    with pytest.raises(KeyError), tt.distribute(line(2, 0)):
        tensor = tt.from_torch(torch.ones(4, 3))
        assert tt.from_numpy(counting(4, 3), mesh_mapper=None).shape == (4, 3)
        raise KeyError
    assert tensor.shape == (2, 3) and tt.from_torch(torch.ones(4, 3)).shape == (4, 3)
    with tt.distribute(tt.ConcatMeshToTensor((1, 2), 1)):
        assert tt.to_torch(tensor).shape == tt.to_numpy(tensor).shape == (2, 6)
    with pytest.raises(tt.SpecError, match="pass a mapper or a composer"), tt.distribute(MESH):
        pass


def test_a_loss_in_the_last_of_many_large_shards_reaches_the_caller():
    source = np.ones((2048, 2048), np.float32)
    source[-1, -1] = np.inf
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="infinity") as caught:
        tt.from_numpy(source, tt.bfloat8_b, mesh_mapper=line(8, 1))
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(tt.ConversionError, match="the value inf"):
        tt.from_numpy(source, tt.int32, mesh_mapper=line(8, 1))


def test_the_advice_on_a_value_out_of_range_holds_for_every_shard():
    source = np.ones((2048, 2048), np.int32)
    source[0, 0], source[-1, -1] = 300, -5
    with pytest.raises(tt.ConversionError, match="the value -5 or 300; use dtype=int32"):
        tt.from_numpy(source, tt.uint8, mesh_mapper=line(8, 1))


def test_distribute_reaches_a_function_that_was_imported_before_and_no_other_thread():
    from_numpy = tt.from_numpy
    with tt.distribute(line(2, 0)), ThreadPoolExecutor(1) as other:
        assert from_numpy(counting(4, 3)).shape == (2, 3)
        assert other.submit(from_numpy, counting(4, 3)).result().shape == (4, 3)


@pytest.mark.parametrize("name", ["from_numpy", "from_torch"])
def test_both_names_of_the_conversion_follow_distribute_and_sign_their_own_errors(name):
    convert = getattr(tt, name)
    with tt.distribute(line(2, 0)):
        assert convert(np.ones((4, 3))).shape == (2, 3)
        assert convert(np.ones((4, 3)), mesh_mapper=None).shape == (4, 3)
    with pytest.raises(tt.SpecError, match=f"^{name}: dtype"):
        convert(np.ones(2), "float")
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected"):
        convert(np.ones(2), layuot=None)
    assert pickle.loads(pickle.dumps(convert)) is convert
