import numpy as np
import pytest
from hypothesis import assume

import tt_tensor as tt
from support.ops import BLOCK_FLOATS, ROWS, TILE, assert_holds, counting, for_all, stored, tensors

TWO_CORES = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 0))])
WIDTH_SHARDED = tt.MemoryConfig(
    tt.TensorMemoryLayout.WIDTH_SHARDED,
    tt.BufferType.L1,
    tt.ShardSpec(TWO_CORES, [64, 32], tt.ShardOrientation.ROW_MAJOR),
)


@for_all
def test_untilize_keeps_every_value(data):
    tensor = data.draw(tensors())
    result = tt.untilize(tensor)
    assert (result.layout, result.dtype) == (ROWS, tt.bfloat16 if tensor.dtype in BLOCK_FLOATS else tensor.dtype)
    assert_holds(result, tt.to_numpy(tensor))


@for_all
def test_tilize_reaches_any_tile(data):
    tensor, tile = data.draw(tensors()), data.draw(tt.testing.tiles())
    assume(tensor.dtype != tt.fp8_e4m3)
    result = tt.tilize(tensor, tile=tile)
    assert (result.layout, result.dtype, result.tile) == (TILE, tensor.dtype, tile)
    assert_holds(result, tt.to_numpy(tensor))


@for_all
def test_to_dtype_converts_as_from_numpy_does(data):
    spec, dtype = data.draw(tt.testing.specs()), data.draw(tt.testing.dtypes())
    values = np.abs(data.draw(tt.testing.arrays(spec.shape, tt.float32))) % 100
    tensor = tt.from_numpy(values, spec=spec)
    result = tt.to_dtype(tensor, dtype)
    assert result.dtype == dtype
    assert result.layout == (TILE if dtype in BLOCK_FLOATS else ROWS if dtype == tt.fp8_e4m3 else spec.layout)
    assert_holds(result, tt.to_numpy(tensor))


@pytest.mark.parametrize("layout", [ROWS, TILE])
@pytest.mark.parametrize(
    ("value", "source", "target"),
    [(-1, tt.int32, tt.uint32), (256, tt.uint16, tt.uint8), (2**31, tt.uint32, tt.int32), (1e12, tt.float32, tt.int32)],
)
def test_a_typecast_never_wraps(value, source, target, layout):
    with pytest.raises(tt.ConversionError, match=r"^typecast: "):
        tt.typecast(tt.full([3, 5], value, source, layout), target)


def test_typecast_takes_both_of_its_forms():
    tensor = counting([2])
    assert tt.typecast(tensor, tt.float32, tt.int32).dtype == tt.int32
    assert tt.typecast(tensor, input_dtype=tt.float32, output_dtype=tt.uint8).dtype == tt.uint8
    with pytest.raises(tt.SpecError, match="input_dtype"):
        tt.typecast(tensor, tt.bfloat16, tt.int32)


def test_padding_is_kept_converted_or_filled():
    values = tt.to_numpy(counting([3, 5]))
    assert_holds(tt.to_layout(counting([3, 5]), TILE, pad_value=7), values, pad_value=7)
    assert_holds(tt.to_layout(counting([3, 5]).pad_to_tile(7), TILE), values, pad_value=7)
    assert_holds(tt.to_dtype(counting([3, 5], layout=TILE, pad_value=7), tt.int32), values, pad_value=7)


def test_to_layout_changes_the_dtype_too():
    values = tt.to_numpy(counting([3, 5]))
    for source, layout, dtype in [(ROWS, TILE, tt.bfloat8_b), (TILE, ROWS, tt.uint8), (ROWS, ROWS, tt.int32)]:
        result = tt.to_layout(counting([3, 5], layout=source), layout, dtype)
        assert (result.layout, result.dtype) == (layout, dtype)
        assert_holds(result, values)


def test_the_alignment_is_the_one_that_ttnn_writes():
    def alignment(tensor):
        return list(tt.to_layout(tensor, TILE).spec.tensor_layout.alignment)

    assert alignment(counting([70, 50])) == [32, 32]
    assert alignment(counting([70, 50]).pad([72, 64], [0, 0], 0)) == [32, 32]
    assert alignment(counting([3, 50]).pad_to_tile(0)) == [32, 64]
    assert alignment(counting([2, 3, 5]).pad([3, 32, 32], [0, 0, 0], 0)) == [96, 32, 32]


def test_the_memory_config_survives_where_it_does_in_ttnn():
    sharded = counting([64, 60], memory_config=WIDTH_SHARDED)
    assert tt.to_layout(sharded, TILE).memory_config().shard_spec == WIDTH_SHARDED.shard_spec
    assert tt.to_dtype(sharded, tt.bfloat16).memory_config() == sharded.memory_config()
    assert tt.to_layout(tt.to_layout(sharded, TILE), ROWS).memory_config() == tt.DRAM_MEMORY_CONFIG
    in_l1 = counting([3, 5], memory_config=tt.L1_MEMORY_CONFIG)
    assert tt.to_layout(in_l1, TILE).memory_config() == tt.DRAM_MEMORY_CONFIG


def test_only_clone_copies_what_is_already_there():
    tensor = counting([3, 5], tt.bfloat8_b)
    assert stored(tt.to_layout(tensor, TILE)) is stored(tt.to_dtype(tensor, tt.bfloat8_b)) is stored(tensor)
    copy = tt.clone(tensor)
    assert copy.spec == tensor.spec
    assert stored(copy).tobytes() == stored(tensor).tobytes()
    assert not np.shares_memory(stored(copy), stored(tensor))


@pytest.mark.parametrize(("dim", "padded"), [(None, True), (0, True), (1, False), (-1, False)])
def test_has_tile_padding(dim, padded):
    assert tt.has_tile_padding(counting([3, 32], layout=TILE), dim=dim) is padded
