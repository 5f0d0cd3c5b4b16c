import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from tt_tensor.mlir import TensorType, format_type, parse_type
from tt_tensor.spec.tensor_spec import make_spec
from tt_tensor.testing import strategies

L1 = tt.BufferType.L1
GRID = tt.CoreRangeSet([tt.CoreRange((0, 0), (2, 1))])
TILED = tt.TensorSpec([3, 50, 70], tt.bfloat16, tt.TILE_LAYOUT, L1)


def _is_spellable(spec):
    memory = spec.memory_config
    by_columns = memory.shard_spec and memory.shard_spec.orientation is tt.ShardOrientation.COL_MAJOR
    return not (
        spec.dtype in (tt.int8, tt.fp8_e4m3) or spec.tile.transpose_of_faces or (by_columns and not memory._given_as_nd)
    )


@settings(max_examples=300)
@given(strategies.specs(shape=strategies.shapes(min_size=0, max_size=300)))
def test_a_spec_comes_back_equal_or_is_refused(spec):
    if not _is_spellable(spec):
        with pytest.raises(tt.SpecError, match="cannot spell"):
            format_type(spec)
        return
    assert parse_type(format_type(spec)) == TensorType(spec)
    on_host = make_spec(spec.shape, spec.dtype, spec.layout, None, spec.tile)
    assert parse_type(format_type(spec, on_host=True)) == TensorType(on_host, on_host=True)


@given(
    strategies.shapes(max_size=300),
    st.sampled_from(["height", "width", "block"]),
    st.sampled_from(tt.Layout),
    st.sampled_from(tt.ShardOrientation),
)
def test_a_built_spec_comes_back_equal(shape, kind, layout, orientation):
    assume(0 not in shape)
    spec = getattr(tt.TensorSpec(shape, tt.float32, layout, L1), f"{kind}_sharded")(GRID, orientation)
    assert parse_type(format_type(spec)).spec == spec


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (tt.default_spec([64, 64], tt.float32).block_sharded(GRID), "block sharding in DRAM"),
        (TILED.sharded([2, 32, 64], tt.CoreRangeSet([tt.CoreRange((1, 1), (2, 2))])), "starts at core"),
        (
            TILED.sharded([1, 32, 96], GRID, shard_distribution_strategy=tt.ShardDistributionStrategy.CONTIGUOUS_1D),
            "CONTIGUOUS_1D",
        ),
        (make_spec([3, 3], tt.float32, tt.TILE_LAYOUT, padded_shape=[64, 64]), "the alignment"),
        ("tensor<1xf32>", "must be of type TensorSpec"),
    ],
)
def test_what_mlir_cannot_spell(spec, message):
    with pytest.raises(tt.SpecError, match=message):
        format_type(spec)
