import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from tt_tensor import testing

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
