import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from tt_tensor import testing
from tt_tensor.device.boards import BOARDS

QUICK = settings(max_examples=60, deadline=None, derandomize=True)
SEARCH = settings(max_examples=500, derandomize=True, phases=[Phase.generate])


@pytest.mark.parametrize("layout", tt.TensorMemoryLayout)
def test_specs_reach_every_memory_layout(layout):
    found = find(testing.specs(), lambda spec: spec.memory_config.memory_layout == layout, settings=SEARCH)
    assert found.memory_config.is_sharded() == (layout != tt.TensorMemoryLayout.INTERLEAVED)


def test_mappers_reach_three_axes_with_an_offset():
    def is_rich(mapper):
        topology = tt.from_numpy([[0.0] * 8] * 8, mesh_mapper=mapper).tensor_topology()
        return len(topology.placements()) == 3 and any(topology.mesh_coords()[0]) and len(topology.mesh_coords()) > 4

    assert "mesh_offset_override" in repr(find(testing.mappers([8, 8]), is_rich, settings=SEARCH))


@QUICK
@given(testing.shapes(min_rank=2, max_rank=3, min_size=5, max_size=20))
def test_shapes_keep_their_bounds(shape):
    assert len(shape) in (2, 3) and all(5 <= size <= 20 for size in shape)


@QUICK
@given(testing.specs(shape=[3, 40], layout=tt.TILE_LAYOUT, tile=tt.Tile([8, 16])))
def test_specs_keep_what_is_fixed(spec):
    assert (spec.shape, spec.layout, spec.tile) == ((3, 40), tt.TILE_LAYOUT, tt.Tile([8, 16]))


@QUICK
@given(testing.specs(tile=tt.Tile([8, 16])))
def test_a_fixed_tile_means_tile_layout(spec):
    assert (spec.layout, spec.tile) == (tt.TILE_LAYOUT, tt.Tile([8, 16]))


@QUICK
@given(testing.specs(shape=testing.shapes(min_size=0, max_size=40)), st.data())
def test_tensors_and_shards_have_the_spec_asked_for(spec, data):
    assert data.draw(testing.tensors(spec)).spec == spec
    assert data.draw(testing.mesh_tensors(spec)).spec == spec


def test_a_plain_tensor_stays_whole_within_distribute():
    spec = tt.default_spec([4], tt.int32)
    with tt.distribute(tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=0)):
        assert find(testing.tensors(spec), lambda _: True, settings=SEARCH).spec == spec


def test_impossible_bounds_are_refused():
    with pytest.raises(tt.SpecError, match="max_rank must be from 3"):
        testing.shapes(min_rank=3, max_rank=2)


def test_many_specs_have_several_whole_tiles_both_ways():
    drawn = []
    settings(QUICK, max_examples=300)(given(testing.specs())(lambda spec: drawn.append(spec)))()
    usual = [spec for spec in drawn if spec.layout == tt.TILE_LAYOUT and spec.tile == tt.Tile()]
    assert sum(min(spec.padded_shape[-2:]) > 32 for spec in usual) >= 60


@settings(QUICK, max_examples=100)
@given(st.sampled_from(list(BOARDS)), st.data())
def test_what_is_drawn_for_a_board_fits_it(board, data):
    tensor = data.draw(testing.mesh_tensors(board=board) | testing.tensors(board=board))
    device = tt.open_mesh_device(tt.MeshShape(BOARDS[board].mesh), board=board)
    try:
        testing.assert_same_bytes(tt.to_device(tensor, device, tensor.memory_config()), tensor)
    finally:
        tt.close_mesh_device(device)


@QUICK
@given(testing.specs(shape=[8192, 8192], dtype=tt.float32, board="n150"))
def test_what_is_too_large_for_l1_goes_to_dram(spec):
    assert spec.memory_config.buffer_type == tt.BufferType.DRAM


@pytest.mark.parametrize(
    ("strategy", "words"),
    [
        (testing.specs(board="n151"), "no board 'n151'"),
        (testing.specs(dtype=tt.fp8_e4m3, board="n150"), "cannot hold FP8_E4M3"),
        (testing.specs(shape=[8192, 8192], dtype=tt.int32, memory_config=tt.L1_MEMORY_CONFIG, board="n150"), "no room"),
        (testing.specs(dtype=tt.bfloat8_b, layout=tt.ROW_MAJOR_LAYOUT), "only in tiles"),
        (testing.specs(layout=st.just("tile")), "layout must be"),
        (testing.arrays([2], tt.float32, max_magnitude=-1), "pass 0 or more"),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_its_reason(strategy, words):
    with pytest.raises(tt.Error, match=words):
        find(strategy, lambda _: True, settings=SEARCH)


@QUICK
@given(st.data())
def test_every_argument_takes_a_strategy(data):
    shape = testing.shapes(min_rank=st.just(2), max_rank=st.just(2), min_size=st.just(8), max_size=st.just(8))
    layout, board = st.sampled_from(tt.Layout), st.sampled_from(["n150", "p150"])
    memory = testing.memory_configs(shape, st.just(tt.TILE_LAYOUT), st.just(tt.Tile()), board=board)
    spec = testing.specs(
        shape=shape, dtype=testing.dtypes(), layout=layout, tile=testing.tiles(), memory_config=memory, board=board
    )
    assert data.draw(testing.tensors(spec, board=board)).shape == [8, 8]
    values = data.draw(testing.arrays(shape, testing.dtypes(), max_magnitude=st.just(1)))
    assert tt.from_numpy(values, mesh_mapper=data.draw(testing.mappers(shape, board=board))).global_shape == [8, 8]


@QUICK
@given(testing.specs(), st.data())
def test_the_other_parts_are_drawn_to_suit_a_memory_config(other, data):
    spec = data.draw(testing.specs(memory_config=other.memory_config))
    asked, found = other.memory_config, spec.memory_config
    assert found.buffer_type == asked.buffer_type
    assert found.shard_spec == asked.shard_spec or found.nd_shard_spec == asked.nd_shard_spec


def test_a_failure_prints_its_memory_config():
    @given(testing.tensors())
    def is_not_in_blocks(tensor):
        assert tensor.memory_config().memory_layout != tt.TensorMemoryLayout.BLOCK_SHARDED

    with pytest.raises(AssertionError) as failure:
        is_not_in_blocks()
    assert "L1 BLOCK_SHARDED" in (report := "".join(failure.value.__notes__))
    assert "ShardSpec(" in report
