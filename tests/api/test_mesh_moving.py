"""distribute_tensor, aggregate_tensor and redistribute."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from support.memory import tracing
from support.meshes import buffers, contents, counting, line, mapper_of
from tt_tensor import testing
from tt_tensor.core import windows

MESH = tt.MeshShape(2, 4)
BLOCK_FLOATS = [tt.bfloat8_b, tt.bfloat4_b]
INTERLEAVED = testing.specs(shape=testing.shapes(min_size=0, max_size=40), memory_config=tt.L1_MEMORY_CONFIG)


def weights(*shape):
    random = np.random.default_rng(0)
    return np.ldexp(random.normal(size=shape), random.integers(-3, 3, shape, np.int32)).astype(np.float32)


def width_sharded(height, width, cores):
    grid = tt.CoreRangeSet([tt.CoreRange((0, 0), (cores - 1, 0))])
    return tt.MemoryConfig(tt.TensorMemoryLayout.WIDTH_SHARDED, tt.BufferType.DRAM, tt.ShardSpec(grid, [height, width]))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(testing.mesh_tensors(INTERLEAVED), st.data())
def test_redistribute_is_decoding_and_sharding_again_and_warns_exactly_when_values_change(tensor, data):
    before = tt.to_numpy(tensor)
    mapper = data.draw(testing.mappers(before.shape))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        moved = tt.redistribute(tensor, mapper)
    tile = tensor.tile if tensor.layout == tt.TILE_LAYOUT else None
    form = {"layout": tensor.layout, "tile": tile, "memory_config": tensor.memory_config()}
    assert contents(moved) == contents(tt.from_numpy(before, tensor.dtype, mesh_mapper=mapper, **form))
    changed = np.count_nonzero(tt.to_numpy(moved) != before)
    assert [(w.category, f"rounded {changed} of" in str(w.message)) for w in caught] == (
        [(tt.PrecisionWarning, True)] if changed else []
    )


@pytest.mark.parametrize("dtype", BLOCK_FLOATS)
@pytest.mark.parametrize("tile", [tt.Tile([32, 32]), tt.Tile([2, 16]), tt.Tile([32, 32], True)])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (line(6, 2), line(2, 2)),
        (line(12, 2), line(4, 2)),
        (line(3, 1), mapper_of(MESH, [1, 2])),
        (line(2, 0), mapper_of(MESH, [None, 2])),
    ],
)
def test_cuts_between_groups_give_the_bytes_of_the_source(monkeypatch, dtype, tile, old, new):
    monkeypatch.setattr(windows, "BAND_VOLUME", 2048)
    source = weights(2, 96, 192)
    direct = contents(tt.from_numpy(source, dtype, tile=tile, mesh_mapper=new))
    plain, sharded = (tt.from_numpy(source, dtype, tile=tile, mesh_mapper=mapper) for mapper in (None, old))
    assert contents(tt.redistribute(sharded, new)) == contents(tt.distribute_tensor(plain, new)) == direct
    composer = tt.ConcatMeshToTensor(sharded.host_buffer().shape(), old.config().placements[0].dim)
    assert contents(tt.aggregate_tensor(sharded, composer)) == contents(plain)


@pytest.mark.parametrize("dtype", BLOCK_FLOATS)
@pytest.mark.parametrize(("rows", "columns"), [(1, 2), (1, 8), (8, 1), (8, 8)])
def test_whole_groups_keep_even_the_values_that_would_not_survive_rounding_again(dtype, rows, columns):
    source = weights(40, 128)
    source[::3] *= 2.0**-126
    source[1, 5], source[2, 40] = np.inf, np.nan
    mapper = mapper_of([rows, columns], [0, 1])
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning):
        plain, direct = (tt.from_numpy(source, dtype, mesh_mapper=each) for each in (None, mapper))
    assert contents(tt.distribute_tensor(plain, mapper)) == contents(direct)
    assert contents(tt.redistribute(direct, line(1, 0)))[2] == contents(plain)[2]


def test_groups_move_at_the_highest_rank():
    source = weights(2, 3, 64).reshape(2, *[1] * 29, 3, 64)
    direct = tt.from_numpy(source, tt.bfloat4_b, mesh_mapper=line(3, -2))
    assert contents(tt.distribute_tensor(tt.from_numpy(source, tt.bfloat4_b), line(3, -2))) == contents(direct)


def test_cuts_inside_groups_warn_in_each_call():
    source = np.tile(np.float32([1] * 8 + [1000] * 8), (2, 1))
    halves = tt.from_numpy(source, tt.bfloat8_b, mesh_mapper=line(2, 1))
    with pytest.warns(tt.PrecisionWarning, match="aggregate_tensor: .* rounded 16 of 32"):
        tt.aggregate_tensor(halves, tt.ConcatMeshToTensor((1, 2), 1))
    with pytest.warns(tt.PrecisionWarning, match="redistribute: .* rounded 16 of 32"):
        tt.redistribute(halves, line(2, 0))
    plain = tt.from_numpy(np.repeat(np.float32([[1, 1, 1000]]), 16, axis=1), tt.bfloat8_b)
    with pytest.warns(tt.PrecisionWarning, match=r"distribute_tensor: .*\[1, 48\] to \[1, 24\].* rounded 8 of 48"):
        tt.distribute_tensor(plain, line(2, 1))


def test_replicating_shares_the_buffer():
    plain = tt.from_numpy(weights(32, 64), tt.bfloat8_b)
    shards = buffers(tt.distribute_tensor(plain, tt.ReplicateTensorToMesh(MESH)))
    assert len(shards) == 8 and all(np.shares_memory(shard, buffers(plain)[0, 0]) for shard in shards.values())


def test_as_in_ttnn_the_alignment_is_kept_and_padding_becomes_zero():
    padded = tt.from_numpy(counting(2, 8)).pad([4, 16], [0, 0], 7)
    spread = tt.distribute_tensor(tensor=padded, mapper=line(8, 1))
    assert spread.padded_shape == (4, 16)
    assert tt.get_device_tensors(spread)[3].to_torch_with_padded_shape().sum() == 3 + 11
    assert tt.aggregate_tensor(tensor=spread, composer=tt.ConcatMeshToTensor((1, 8), 1)).padded_shape == (4, 16)
    assert tt.redistribute(spread, line(2, 1)).padded_shape == (2, 4)


def test_distribute_tensor_takes_replicas_but_not_shards():
    replicated = tt.from_numpy(counting(2, 8), mesh_mapper=tt.ReplicateTensorToMesh(MESH))
    assert np.array_equal(tt.to_numpy(tt.distribute_tensor(replicated, line(4, 1))), counting(2, 8))
    with pytest.raises(tt.SpecError, match="split into 2 shards already; use redistribute"):
        tt.distribute_tensor(tt.from_numpy(counting(2, 6), mesh_mapper=line(2, 1)), line(2, 1))


def test_redistribute_follows_a_composer():
    rows = tt.from_host_shards([tt.from_numpy(row[None]) for row in counting(2, 8)], (1, 2))
    moved = tt.redistribute(rows, line(4, 1), mesh_composer=tt.ConcatMeshToTensor((1, 2), 0))
    assert np.array_equal(tt.to_numpy(moved), counting(2, 8))


def test_a_sharded_memory_config_that_no_longer_fits_is_refused_with_a_way_out():
    source, wider = weights(32, 256), width_sharded(32, 64, 2)
    tensor = tt.from_numpy(source, tt.bfloat8_b, memory_config=width_sharded(32, 32, 2), mesh_mapper=line(4, 1))
    with pytest.raises(tt.SpecError, match=r"redistribute: .*shape \[32, 128\].*pass a memory_config"):
        tt.redistribute(tensor, line(2, 1))
    direct = tt.from_numpy(source, tt.bfloat8_b, memory_config=wider, mesh_mapper=line(2, 1))
    assert contents(tt.redistribute(tensor, line(2, 1), memory_config=wider)) == contents(direct)

    composer = tt.ConcatMeshToTensor((1, 4), 1)
    with pytest.raises(tt.SpecError, match=re.escape("clone(tensor, memory_config=DRAM_MEMORY_CONFIG)")):
        tt.aggregate_tensor(tensor, composer)
    assert tt.aggregate_tensor(tt.clone(tensor, memory_config=tt.DRAM_MEMORY_CONFIG), composer).shape == (32, 256)


def test_device_tensors_come_and_go():
    plain = tt.from_numpy(counting(2, 8), memory_config=tt.L1_MEMORY_CONFIG)
    with tt.create_mesh_device(MESH) as device:
        spread = tt.distribute_tensor(plain, tt.ShardTensorToMesh(device, 1), mesh_device=device)
        assert spread.device() is device and spread.memory_config() == tt.L1_MEMORY_CONFIG
        assert contents(tt.aggregate_tensor(spread, tt.ConcatMeshToTensor(device, 1))) == contents(plain)
        direct = tt.distribute_tensor(plain, mapper_of(MESH, [0, 1]))
        assert contents(tt.from_device(tt.redistribute(spread, mapper_of(MESH, [0, 1]), device))) == contents(direct)
        assert contents(
            tt.distribute_tensor(tt.to_device(plain, device, tt.L1_MEMORY_CONFIG), mapper_of(MESH, [0, 1]))
        ) == contents(direct)


def test_the_whole_tensor_is_never_decoded_at_once(monkeypatch):
    monkeypatch.setattr(windows, "BAND_VOLUME", 1 << 16)
    tensor = tt.from_numpy(np.ones((2000, 2000), np.float32), tt.bfloat8_b, mesh_mapper=line(2, 1))
    with tracing() as peak_so_far:
        result = tt.aggregate_tensor(tensor, tt.ConcatMeshToTensor((1, 2), 1))
        assert result.spec.nbytes <= peak_so_far() < 1.25 * result.spec.nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: tt.distribute_tensor(counting(2), line(2, 0)), "distribute_tensor: expected a tt_tensor.Tensor"),
        (lambda tensor: tt.distribute_tensor(tensor, None), "distribute_tensor: got None as the mapper"),
        (lambda tensor: tt.aggregate_tensor(tensor, None), "aggregate_tensor: got None as the composer"),
        (lambda tensor: tt.redistribute(tensor, MESH), "redistribute: got MeshShape([2, 4]) as the mapper"),
        (lambda tensor: tt.redistribute(tensor, line(8, 0)), "pad it to 24"),
        (lambda tensor: tt.redistribute(tensor, line(2, 0), memory_config="L1"), "memory_config must be"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(tt.SpecError, match=re.escape(message)):
        call(tt.from_numpy(counting(20)))
