"""No silent loss. Warnings are errors here, so a conversion that is not expected to warn is checked not to."""

import numpy as np
import pytest

import tt_tensor as tt
from support.numpy_model import BFLOAT16, stored_bytes, tiled_bytes


@pytest.mark.parametrize("layout", list(tt.Layout), ids=str)
@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([-1, 2**33], None, "-1 or 8589934592; no integer dtype holds"),
        ([5, -1000], None, "-1000; use dtype=int32"),
        (np.array([-3], np.int16), None, "-3; use dtype=int32"),
        ([17, -100], None, "-100; use dtype=int32"),
        (np.int8([-3]), tt.uint8, "-3; use dtype=int8"),
        (np.uint32([300]), tt.uint8, "300; use dtype=uint32"),
        ([2**31], tt.int32, "2147483648; use dtype=uint32"),
        (np.array([-1], np.int32), tt.uint32, "-1; use"),
        ([300.5], tt.uint8, "300.5; use dtype=int32"),
        ([1.0, np.nan], tt.int32, "nan; .*float32"),
        (np.array([1, np.nan], BFLOAT16), tt.int32, "nan"),
        ([1e12], tt.int32, "1000000000000.0; .*float32"),
    ],
)
def test_an_integer_never_wraps(values, dtype, message, layout):
    with pytest.raises(tt.ConversionError, match=message):
        tt.from_numpy(np.asarray(values), dtype, layout=layout)


def test_one_bad_value_is_found_in_any_threads_share():
    array = np.zeros((2000, 1000), np.int64)
    array[-1, -1] = -7
    with pytest.raises(tt.ConversionError, match="-7"):
        tt.from_numpy(array.T, layout=tt.TILE_LAYOUT)


@pytest.mark.parametrize("layout", list(tt.Layout), ids=str)
def test_reading_back_does_not_wrap_either(layout):
    with pytest.raises(tt.ConversionError, match="int8 cannot hold the value 200"):
        tt.to_numpy(tt.from_numpy(np.array([200], np.uint8), layout=layout), np.int8)


@pytest.mark.parametrize("pad_value", [-1, 256, float("nan"), "1", 10**400, 1j])
def test_a_pad_value_must_fit(pad_value):
    with pytest.raises(tt.ConversionError, match="pad_value"):
        tt.from_numpy(np.ones(3, np.uint8), layout=tt.TILE_LAYOUT, pad_value=pad_value)


@pytest.mark.parametrize("pad_value", [0, 0.5, -np.inf])
@pytest.mark.parametrize("source", [np.float32, BFLOAT16], ids=str)
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_block_float_warns_of_nan_and_infinity(odd, source, pad_value):
    array = np.ones((40, 48), source)
    array[39, 47] = odd
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="NaN or infinity") as caught:
        tensor = tt.from_numpy(array, tt.bfloat8_b, pad_value=pad_value)
    assert caught[0].filename == __file__
    assert (stored_bytes(tensor) == tiled_bytes(array, tt.bfloat8_b, pad=pad_value)).all()


@pytest.mark.parametrize("pad_value", [1000, -np.inf])
def test_padding_that_raises_an_exponent_warns(pad_value):
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="pad_value") as caught:
        tensor = tt.from_numpy(np.array([1, 2, 3], np.float32), tt.bfloat8_b, pad_value=pad_value)
    assert len(caught) == 1
    assert tt.to_numpy(tensor).tolist() == [0, 0, 0]


@pytest.mark.parametrize(("shape", "pad_value"), [((3, 16), -np.inf), ((3, 48), 1000), ((3, 5), 1.5)])
def test_padding_that_costs_nothing_is_quiet(shape, pad_value):
    assert (tt.to_numpy(tt.from_numpy(np.ones(shape, np.float32), tt.bfloat8_b, pad_value=pad_value)) == 1).all()


def test_the_groups_of_a_transposed_tile_run_down():
    options = {"tile": tt.Tile([32, 32], True), "pad_value": 1000}
    assert (tt.to_numpy(tt.from_numpy(np.ones((16, 3), np.float32), tt.bfloat8_b, **options)) == 1).all()
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="pad_value"):
        tt.from_numpy(np.ones((3, 16), np.float32), tt.bfloat8_b, **options)


@pytest.mark.parametrize(("dtype", "result"), [(None, np.inf), (tt.bfloat16, np.inf), (tt.fp8_e4m3, 448)])
def test_overflow_warns(dtype, result):
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="too large"):
        assert tt.to_numpy(tt.from_numpy(np.array([1e300]), dtype), np.float32).tolist() == [result]


def test_padding_takes_the_sources_dtype_first_as_in_ttnn():
    def padding(source):
        tensor = tt.from_numpy(np.ones(1, source), tt.float32, layout=tt.TILE_LAYOUT, pad_value=1.006)
        return stored_bytes(tensor).view(np.uint32)[1]

    assert [padding(source) for source in (np.float32, np.float16, BFLOAT16)] == [0x3F80C49C, 0x3F80C49C, 0x3F810000]
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="drops the fraction"):
        assert padding(np.int32) == 0x3F800000


@pytest.mark.parametrize(("source", "first"), [(np.int32, 1040), (np.uint16, 1040), (np.int16, 1024), (np.int64, 1024)])
def test_integers_that_ttnn_lacks_are_rounded_twice_as_in_ttnn(source, first):
    assert tt.to_numpy(tt.from_numpy(np.array([1033, 2000], source), tt.bfloat8_b)).tolist() == [first, 2000]


def test_block_floats_for_sharded_memory_are_rounded_twice_as_in_ttnn():
    array = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float32)
    memory = tt.create_sharded_memory_config([64, 64], tt.CoreGrid(y=1, x=2), tt.ShardStrategy.WIDTH)
    twice, once = tiled_bytes(array.astype(BFLOAT16), tt.bfloat8_b), tiled_bytes(array, tt.bfloat8_b)
    assert (twice != once).any()
    assert (stored_bytes(tt.from_numpy(array, tt.bfloat8_b, memory_config=memory)) == twice).all()
    assert (stored_bytes(tt.from_numpy(array.T, tt.bfloat8_b, memory_config=memory, col_tilize=True)) == once).all()


def test_col_tilize_rounds_only_once_as_in_ttnn():
    array = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float16)
    assert (
        stored_bytes(tt.from_numpy(array, tt.bfloat8_b, col_tilize=True)) == tiled_bytes(array.T, tt.bfloat8_b)
    ).all()


def test_a_pad_value_that_overflows_warns():
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning, match="too large"):
        tt.from_numpy(np.ones(3, np.float32), layout=tt.TILE_LAYOUT, pad_value=1e300)
