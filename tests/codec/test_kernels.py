"""Every instruction set of this machine against the reference twin, and both against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tt_tensor as tt
from support.numpy_model import BFLOAT16, PLAIN, WIDTHS, tiled_bytes
from tt_tensor import codec
from tt_tensor.codec import _reference
from tt_tensor.codec.buffers import tile_format
from tt_tensor.codec.roundings import packing_for
from tt_tensor.native import _native
from tt_tensor.spec.tensor_spec import make_spec

pytestmark = pytest.mark.usefixtures("instruction_set", "flattening")

FLOATS = [tt.bfloat16, tt.float32, tt.bfloat8_b, tt.bfloat4_b]
BYTE_FLOATS = [getattr(ml_dtypes, name) for name in dir(ml_dtypes) if name.startswith(("float4", "float6", "float8"))]
EDGES = [1, 15, 16, 17, 31, 32, 33]
TILES = [(h, w, t) for h in (1, 2, 4, 8, 16, 32) for w in (16, 32) for t in (False, True) if h >= 16 or not t]


def tiled(shape, dtype, tile=None, padded_shape=None):
    return make_spec(shape, dtype, tt.TILE_LAYOUT, None, tile, padded_shape)


def near_ties(shape, seed=0):
    """Floats of mixed sizes whose low bits sit at, just below or just above a rounding midpoint."""
    draw = np.random.default_rng(seed).integers
    mantissas = ((draw(0, 1 << 23, shape) & (-1 << draw(8, 22, shape))) + draw(-1, 2, shape)) & 0x7FFFFF
    return (draw(0, 2, shape) << 31 | draw(118, 128, shape) << 23 | mantissas).astype(np.uint32).view(np.float32)


def near_a_power_of_two(shape):
    """Groups whose largest value is mostly a little past a power of two, so that the search has a close choice."""
    random = np.random.default_rng(5)
    values = random.uniform(-1, 1, shape)
    values[:, ::16] = 1 + 2.0 ** random.uniform(-9, 0, values[:, ::16].shape)
    return (values * 2.0 ** random.choice([-120, -119, -118, -117, -3, 0, 127], (shape[0], 1))).astype(np.float32)


def assert_same_bits(got, expected):
    assert got.shape == expected.shape
    assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("source", [np.float32, BFLOAT16], ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_tuned_paths_equal_the_reference(dtype, source, order):
    for rows, columns in [*itertools.product(EDGES, EDGES), (64, 1056), (545, 130), (288, 128)]:
        array = near_ties((rows, columns)).astype(source, order=order)
        spec, stored_as = tiled(array.shape, dtype), tile_format(32, 32, dtype)
        expected = _reference.encode(array.astype(np.float32, order="C"), stored_as, 0)
        assert_same_bits(codec.encode(array, spec), expected)
        values = _reference.decode(expected, stored_as, -(-columns // 32))[:rows, :columns]
        assert_same_bits(codec.decode(expected, spec, np.empty_like(array)), values.astype(source))


@pytest.mark.parametrize(("height", "width", "transposed"), TILES)
def test_every_tile_equals_the_model(height, width, transposed):
    array = near_ties((2, 37, 70))
    for dtype in FLOATS:
        spec = tiled(array.shape, dtype, tt.Tile([height, width], transposed))
        stored = codec.encode(array, spec, 0.25)
        assert_same_bits(stored, tiled_bytes(array, dtype, (height, width), transposed, 0.25))
        assert_same_bits(codec.encode(codec.decode(stored, spec, padded=True), spec), stored)
        reference = _reference.encode(array[0], tile_format(height, width, dtype), 0.25)
        assert_same_bits(reference, tiled_bytes(array[0], dtype, (height, width), pad=0.25))


@pytest.mark.parametrize("rounding", codec.ROUNDINGS)
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_every_bfloat16_packs_under_every_exponent_near_its_own(dtype, rounding):
    every = np.arange(1 << 16, dtype=np.uint16)
    groups = np.zeros((12, 1 << 13, 16), np.uint16)
    groups[:, :, :8] = every.reshape(-1, 8)
    for rise, group in zip([*range(10), 16, 200], groups, strict=True):
        group[:, 15] = np.minimum((group[:, 0] >> 7 & 255) + rise, 255) << 7
    array = groups.reshape(-1, 32).view(BFLOAT16)
    expected = tiled_bytes(array, dtype, rounding=rounding)
    for source, order in itertools.product([BFLOAT16, np.float32], "CF"):
        stored = codec.encode(array.astype(source, order=order), tiled(array.shape, dtype), rounding=rounding)
        assert_same_bits(stored, expected)


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_transposed_floats_break_ties_as_in_the_reference_under_every_exponent(dtype):
    draw = np.random.default_rng(2).integers
    shape = (64, 64)
    for largest in range(256):  # each in a call of its own, since one unusual group changes the kernel for a block
        mantissas = (draw(0, 1 << 23, shape) & -1 << draw(15, 23, shape)) | (1 << draw(0, 12, shape)) >> 2
        exponents = np.maximum(largest - draw(0, 11, shape), 0)
        exponents[:, ::16] = largest
        array = (draw(0, 2, shape) << 31 | exponents << 23 | mantissas).astype(np.uint32).view(np.float32)
        array[5] = -0.0
        expected = _reference.encode(array, tile_format(32, 32, dtype), 0)
        assert_same_bits(codec.encode(np.asfortranarray(array), tiled(shape, dtype)), expected)


@pytest.mark.parametrize("dtype", [tt.bfloat16, *WIDTHS], ids=str)
@pytest.mark.parametrize("step", [1, 77, 1031])
def test_every_float16_packs_as_in_the_reference(dtype, step):
    array = (np.arange(1 << 16) * step).astype(np.uint16).view(np.float16).reshape(256, 256)
    with np.errstate(invalid="ignore"):
        rounded = np.where(np.isnan(array), np.float32("nan"), array.astype(BFLOAT16).astype(np.float32))
    expected = _reference.encode(rounded, tile_format(32, 32, dtype), 0)
    for source in (array, np.asfortranarray(array), array.astype(">f2")):
        assert_same_bits(codec.encode(source, tiled(array.shape, dtype), via_bfloat16=True), expected)


@pytest.mark.parametrize("source", BYTE_FLOATS)
def test_every_byte_of_every_small_float_packs_as_its_value(source):
    codes = np.random.default_rng(3).integers(0, 1 << ml_dtypes.finfo(source).bits, (96, 200), np.uint8)
    codes[:32] = np.sort(codes[:32])  # groups of like values, most of which are then free of NaN
    whole = codes.view(source)
    for array in (whole, whole[:, :192], whole[:, :192].T, whole.T, whole[::-1, ::2]):
        values = array.astype(np.float32)
        one_nan = np.where(np.isnan(values), np.float32("nan"), values)
        for dtype in FLOATS:
            spec = tiled(array.shape, dtype)
            exact = one_nan if dtype is tt.bfloat16 else values
            assert_same_bits(codec.encode(array, spec), tiled_bytes(exact, dtype))
            assert_same_bits(codec.encode(array, spec, 0.3), tiled_bytes(exact, dtype, pad=0.3))
            if dtype in WIDTHS:
                assert_same_bits(codec.encode(array, spec, via_bfloat16=True), tiled_bytes(one_nan, dtype))


@pytest.mark.parametrize("source", [np.float32, BFLOAT16], ids=str)
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_the_search_equals_the_reference_and_the_model(dtype, source):
    for rows, columns in [*itertools.product(EDGES[::2], EDGES[::2]), (544, 160)]:
        array = near_a_power_of_two((rows, columns)).astype(source)
        expected = _reference.encode(array.astype(np.float32), tile_format(32, 32, dtype), 0, _native.PACK_BY_SEARCH)
        assert_same_bits(tiled_bytes(array, dtype, rounding="search"), expected)
        for laid_out in (array, np.asfortranarray(array)):
            assert_same_bits(codec.encode(laid_out, tiled(array.shape, dtype), rounding="search"), expected)
    assert (expected != tiled_bytes(array, dtype)).any()
    for height, width, transposed in TILES:
        stored = codec.encode(array, tiled(array.shape, dtype, tt.Tile([height, width], transposed)), rounding="search")
        assert_same_bits(stored, tiled_bytes(array, dtype, (height, width), transposed, rounding="search"))


def test_a_block_float_of_any_bytes_recodes_as_its_values():
    old, new = tiled((512, 64), tt.bfloat8_b), tiled((512, 64), tt.bfloat4_b)
    stored = np.random.default_rng(4).integers(0, 256, old.nbytes, np.uint8)
    tiles = stored.reshape(-1, old.page_size)
    tiles[:16, :64] %= 255  # one block without NaN, and one with
    assert_same_bits(codec.recode(stored, old, new), tiled_bytes(codec.decode(stored, old), tt.bfloat4_b))


@pytest.mark.parametrize("rounding", codec.ROUNDINGS)
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_random_bits_pack_as_in_the_reference(dtype, rounding):
    array = np.random.default_rng(1).integers(0, 1 << 32, (256, 256), np.uint32).view(np.float32)
    expected = _reference.encode(array, tile_format(32, 32, dtype), 0, packing_for(rounding, dtype))
    for laid_out in (array, np.asfortranarray(array)):
        assert_same_bits(codec.encode(laid_out, tiled(array.shape, dtype), rounding=rounding), expected)


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_every_exponent_and_code_decodes_as_in_the_reference(dtype):
    spec = tiled((256 * 32, 32), dtype)
    stored = np.empty((256, spec.page_size), np.uint8)
    stored[:, :64] = np.arange(256)[:, None]
    stored[:, 64:] = np.arange(spec.page_size - 64) % 256
    values = codec.decode(stored.ravel(), spec)
    assert_same_bits(values, _reference.decode(stored.ravel(), tile_format(32, 32, dtype), 1))
    narrowed = np.where(np.isnan(values), 0x7FC0, values.view(np.uint32) >> 16).astype(np.uint16)
    assert_same_bits(codec.decode(stored.ravel(), spec, dtype=BFLOAT16), narrowed)
    width = WIDTHS[dtype]
    codes = np.arange(16) if width == 7 else np.arange(16) // 2 * (1 - np.arange(16) % 2)
    assert values[130 * 32, :16].tolist() == (codes * 2.0 ** (130 - 126 - width)).tolist()


@pytest.mark.parametrize("shape", [(500, 1, 16), (70, 32, 32), (3, 5, 2, 48), (40, 7, 3)])
@pytest.mark.parametrize("tile", [(1, 16), (2, 32), (32, 32)])
def test_many_small_matrices(shape, tile):
    for array in (near_ties(shape), near_ties(shape[::-1]).T, near_ties(shape)[::-1]):
        for dtype in (tt.bfloat8_b, tt.float32):
            assert_same_bits(codec.encode(array, tiled(shape, dtype, tt.Tile(tile))), tiled_bytes(array, dtype, tile))
        stored = tiled_bytes(array, tt.float32, tile)
        assert_same_bits(codec.decode(stored, tiled(shape, tt.float32, tt.Tile(tile)), np.empty_like(array)), array)


@pytest.mark.parametrize("layout", list(tt.Layout), ids=str)
def test_padding_reaches_every_dimension(layout):
    array, padded = near_ties((2, 1, 5, 40)), np.full((3, 2, 64, 1024), 3, np.float32)
    padded[:2, :1, :5, :40] = array
    spec = make_spec(array.shape, tt.float32, layout, None, None, padded.shape)
    stored = codec.encode(array, spec, 3)
    assert_same_bits(codec.decode(stored, spec, padded=True), padded)
    assert_same_bits(codec.decode(stored, spec), array)


@pytest.mark.parametrize(("height", "width", "transposed"), [(32, 32, False), (2, 16, False), (16, 32, True)])
def test_recoding_equals_decoding_and_encoding(height, width, transposed):
    array, tile = np.abs(near_ties((2, 130, 200))) * 100, tt.Tile([height, width], transposed)
    for old, new in itertools.product([*FLOATS, tt.uint8, tt.int32], repeat=2):
        spec = tiled(array.shape, old, tile)
        stored = codec.encode(array, spec, 1)
        expected = tiled_bytes(codec.decode(stored, spec, padded=True), new, (height, width), transposed)
        assert_same_bits(codec.recode(stored, spec, tiled(array.shape, new, tile)), expected)


@pytest.mark.parametrize("dtype", [tt.uint8, tt.int8, tt.uint16, tt.int32, tt.uint32], ids=str)
def test_integers_keep_every_bit(dtype):
    limits = np.iinfo(PLAIN[dtype])
    array = np.random.default_rng(2).integers(limits.min, limits.max, (300, 150), PLAIN[dtype], endpoint=True).T
    spec = tiled(array.shape, dtype)
    assert_same_bits(codec.encode(array, spec, limits.max), tiled_bytes(array, dtype, pad=limits.max))
    assert_same_bits(codec.decode(tiled_bytes(array, dtype), spec), array)
