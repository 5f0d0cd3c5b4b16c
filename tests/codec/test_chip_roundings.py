"""A chip's roundings, in every instruction set, against the slow twin."""

import ml_dtypes
import numpy as np
import pytest

import tt_tensor as tt
from tt_tensor import codec
from tt_tensor.codec import _reference
from tt_tensor.codec.buffers import packed_from_bfloat16, tile_format
from tt_tensor.codec.dtypes import BFLOAT16, WRITABLE
from tt_tensor.errors import collected_warnings
from tt_tensor.native import _native
from tt_tensor.spec.tensor_spec import make_spec

pytestmark = pytest.mark.usefixtures("instruction_set", "flattening")

FLOAT8 = np.dtype(ml_dtypes.float8_e4m3fn)
PACKINGS = [
    ("typecast", tt.bfloat8_b, _native.PACK_ONCE),
    ("typecast", tt.bfloat4_b, _native.PACK_TWICE),
    ("tilize", tt.bfloat8_b, _native.PACK_TWICE),
    ("copy", tt.bfloat8_b, _native.PACK_TWICE),
    ("copy", tt.bfloat4_b, _native.PACK_TWICE),
]


def every_bfloat16(step):
    """Each value once, beside neighbours whose bits lie `step` apart."""
    return (np.arange(65536, dtype=np.uint32) * step).astype(np.uint16).view(BFLOAT16).reshape(256, 256)


def widened(values, lower=0):
    return (values.view(np.uint16).astype(np.uint32) << 16 | np.uint32(lower)).view(np.float32)


def encoded(values, dtype, rounding, tile=None):
    with collected_warnings():
        return codec.encode(values, make_spec(values.shape, dtype, tt.TILE_LAYOUT, None, tile), rounding=rounding)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("step", [1, 17, 131])
@pytest.mark.parametrize(("rounding", "dtype", "packing"), PACKINGS)
def test_every_bfloat16_packs_as_in_the_twin(rounding, dtype, packing, step, order):
    values = every_bfloat16(step)
    expected = _reference.encode(widened(values), packed_from_bfloat16(tile_format(32, 32, dtype)), 0, packing)
    assert np.array_equal(encoded(np.asarray(values, order=order), dtype, rounding), expected)


@pytest.mark.parametrize("lower", [0x7FFF, 0x8000, 0xFFFF])
@pytest.mark.parametrize(("rounding", "dtype", "packing"), PACKINGS)
def test_a_float32_is_truncated_before_it_is_packed(rounding, dtype, packing, lower):
    values = widened(every_bfloat16(17), lower)
    values[np.isnan(values)] = np.nan
    expected = _reference.encode(values, tile_format(32, 32, dtype), 0, packing)
    assert np.array_equal(encoded(values, dtype, rounding), expected)
    assert np.array_equal(encoded(np.asfortranarray(values), dtype, rounding), expected)


@pytest.mark.parametrize("tile", [(32, 32), (16, 16), (4, 32), (1, 16)])
@pytest.mark.parametrize(("rounding", "dtype", "packing"), PACKINGS)
def test_sizes_around_a_tiles_borders_pack_as_in_the_twin(rounding, dtype, packing, tile):
    for size in (1, 15, 16, 17, 31, 32, 33):
        values = np.random.default_rng(size).standard_normal((size, 34 - size), np.float32)
        expected = _reference.encode(values, tile_format(*tile, dtype), 0, packing)
        assert np.array_equal(encoded(values, dtype, rounding, tt.Tile(tile)), expected)


def near_ties(source, largest):
    """Values of `source` at, just below and just above each place where a bfloat16 rounds."""
    floats = np.concatenate([widened(every_bfloat16(1), lower).ravel() for lower in (0, 0xFFF, 0x7FFF, 0x8000, 0xF000)])
    floats = floats[np.isfinite(floats) & (np.abs(floats) <= largest)]
    if source.kind not in "iu":
        return floats.astype(source)
    whole = (floats.astype(np.int64)[:, None] + [-160, -1, 0, 1]).ravel()
    return whole[(whole >= np.iinfo(source).min) & (whole <= np.iinfo(source).max)].astype(source)


@pytest.mark.parametrize(
    ("rounding", "source", "target", "largest", "narrowing"),
    [
        ("tilize", np.float32, BFLOAT16, 3e38, _native.NARROW_AWAY),
        ("copy", np.float32, BFLOAT16, 3e38, _native.TRUNCATE),
        ("typecast", np.uint16, BFLOAT16, 2**16, _native.NARROW_AWAY),
        ("typecast", np.int32, BFLOAT16, 2**31, _native.NARROW_AWAY),
        ("typecast", np.uint32, BFLOAT16, 2**32, _native.NARROW_AWAY),
        ("typecast", np.float32, np.uint16, 65000, _native.NARROW_AWAY),
        ("typecast", BFLOAT16, np.uint16, 65000, _native.NARROW_AWAY),
        ("typecast", np.float32, FLOAT8, 448, _native.NARROW_AWAY),
        ("typecast", BFLOAT16, FLOAT8, 448, _native.NARROW_AWAY),
    ],
)
def test_plain_values_narrow_as_in_the_twin(rounding, source, target, largest, narrowing):
    source, target = np.dtype(source), np.dtype(target)
    values = near_ties(source, largest)
    if target == np.uint16:
        values = values[values.astype(np.float32) > -1]
    expected = _reference.narrow(values.astype(np.float64), WRITABLE[source], WRITABLE[target], narrowing)
    for step in (1, 3):
        out = np.empty(values.size, target)[::step]
        codec.copy(values[::step], out, rounding)
        assert np.array_equal(out.astype(np.float64), expected[::step])


@pytest.mark.parametrize("lower", [0, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
def test_tilizing_narrows_every_float_as_copying_does(lower):
    values = widened(every_bfloat16(1), lower).reshape(-1, 64)
    expected = np.empty(values.shape, BFLOAT16)
    codec.copy(values, expected, "tilize")
    spec = make_spec(values.shape, tt.bfloat16, tt.TILE_LAYOUT)
    found = codec.decode(codec.encode(values, spec, rounding="tilize"), spec)
    assert np.array_equal(found.view(np.uint16), expected.view(np.uint16))


@pytest.mark.parametrize("rounding", ["typecast", "tilize", "copy"])
def test_nan_and_negative_zero_stay_though_a_chip_loses_them(rounding):
    values = np.uint32([0x7FFFFFFF, 0xFFFF8000, 0x7F800001, 0x80000000, 0x00010000, 0xFF800000]).view(np.float32)
    out = np.empty(values.size, BFLOAT16)
    codec.copy(values, out, rounding)
    assert out.view(np.uint16).tolist() == [0x7FC0, 0x7FC0, 0x7FC0, 0x8000, 0x0001, 0xFF80]


@pytest.mark.parametrize("value", [-1, 65536, np.inf, np.nan])
def test_uint16_refuses_what_it_refuses_on_the_host(value):
    with pytest.raises(tt.ConversionError, match="uint16 cannot hold"):
        codec.copy(np.float32([value]), np.empty(1, np.uint16), "typecast")
