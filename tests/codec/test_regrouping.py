"""Block floats that get other neighbours in one pass, against NumPy's model and the reference twin."""

import itertools
import re
import warnings

import numpy as np
import pytest

import tt_tensor as tt
from support.numpy_model import BFLOAT16, WIDTHS, tiled_bytes
from tt_tensor import codec
from tt_tensor.codec import _reference
from tt_tensor.codec.buffers import tile_format
from tt_tensor.codec.roundings import packing_for
from tt_tensor.core.tensor import host_storage
from tt_tensor.spec.tensor_spec import make_spec

pytestmark = pytest.mark.usefixtures("instruction_set")

MOVES = {  # what the op does, and what NumPy does
    "transpose": (lambda x: tt.transpose(x, -1, -2), lambda a: a.swapaxes(-1, -2)),
    "permute": (lambda x: tt.permute(x, [1, 0, 3, 2]), lambda a: a.transpose(1, 0, 3, 2)),
    "cut": (lambda x: x[1:, :, 3:, 37:], lambda a: a[1:, :, 3:, 37:]),
    "pad": (
        lambda x: tt.pad(x, [(0, 0), (0, 0), (2, 0), (5, 1)], 0),
        lambda a: np.pad(a, [(0, 0), (0, 0), (2, 0), (5, 1)]),
    ),
    "flip": (lambda x: tt.flip(x, -1), lambda a: a[..., ::-1]),
    "upside down": (lambda x: tt.flip(x, -2), lambda a: a[..., ::-1, :]),
    "flip all": (lambda x: tt.flip(x, [0, 1, 2, 3]), np.flip),
}


def stored_bytes(tensor):
    (stored,) = host_storage(tensor).distinct()
    return stored.tobytes()


def with_count(move, tensor):
    """Return the result, and how many values its warning says were rounded."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = move(tensor)
    return result, [re.search(r"rounded (.*) of \d+ again", str(warning.message))[1] for warning in caught]


@pytest.mark.parametrize("matrix", [(32, 96), (67, 320), (161, 299)], ids=str)
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
@pytest.mark.parametrize("name", MOVES)
def test_an_op_gives_the_models_bytes_and_counts_what_it_rounds(name, dtype, matrix):
    ours, numpys = MOVES[name]
    random = np.random.default_rng(0)
    shape = (2, 3, *matrix)
    values = random.standard_normal(shape) * 2.0 ** random.integers(-3, 3, shape)
    values[..., 16:48] = 0
    tensor = tt.from_numpy(values.astype(np.float32), dtype)
    moved = numpys(tt.to_numpy(tensor))
    result, counts = with_count(ours, tensor)
    assert stored_bytes(result) == tiled_bytes(moved, dtype).tobytes()
    changed = np.count_nonzero(tt.to_numpy(result) != moved)
    if changed:
        assert counts == [str(changed) if changed < 65536 else "at least 65536"]
    else:
        assert not counts


@pytest.mark.parametrize("rounding", ["ttnn", "typecast", "tilize"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_any_finite_bytes_regroup_as_in_the_reference(dtype, transposed, rounding):
    spec, stored_as = make_spec((192, 352), dtype, tt.TILE_LAYOUT), tile_format(32, 32, dtype)
    random = np.random.default_rng(1)
    tiles = random.integers(0, 256, (6, 11, spec.page_size), np.uint8)
    tiles[..., :64] = random.integers(0, 4, (6, 11, 64)) + np.array([0, 5, 7, 120, 120, 249])[:, None, None]
    values = _reference.decode(tiles.reshape(-1), stored_as, 11).astype(BFLOAT16).astype(np.float32)
    for rows, columns in [(range(3, 163), range(17, 337)), (range(190, 30, -1), range(324, 4, -1))]:
        taken = values[np.ix_(rows, columns)]
        taken = np.ascontiguousarray(taken.T if transposed else taken)
        expected = _reference.encode(taken, stored_as, 0, packing_for(rounding, dtype))
        out = np.empty((len(taken) // 32, taken.shape[1] // 32 * spec.page_size), np.uint8)
        codec.regroup(
            tiles.reshape(6, -1), spec, (rows, columns), out, transposed=transposed, rounding=rounding, enough=0
        )
        assert out.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("least", "most"), [(0, 12), (6, 20), (7, 20), (100, 104), (7, 254), (243, 254)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_whole_rows_of_faces_regroup_as_in_the_reference_from_any_column(dtype, transposed, least, most):
    spec, stored_as = make_spec((96, 608), dtype, tt.TILE_LAYOUT), tile_format(32, 32, dtype)
    random = np.random.default_rng(least)
    tiles = random.integers(0, 256, (3, 19, spec.page_size), np.uint8)
    tiles[1, :, 64:] &= random.choice(np.array([0x80, 0x81, 0x13, 0x9F], np.uint8), (19, 1))  # no code fills its width
    tiles[..., :64] = random.integers(least, most + 1, (3, 19, 64))
    tiles[0, 3] = 0
    values = _reference.decode(tiles.reshape(-1), stored_as, 19)
    for top, left, step in itertools.product([0, 16], range(32), [1, -1]):
        rows, columns = range(top, top + 64), range(left, left + 576)[::step]
        taken = values[np.ix_(rows, columns)]
        taken = np.ascontiguousarray(taken.T if transposed else taken)
        out = np.empty((len(taken) // 32, taken.shape[1] // 32 * spec.page_size), np.uint8)
        codec.regroup(
            tiles.reshape(3, -1), spec, (rows, columns), out, transposed=transposed, rounding="ttnn", enough=0
        )
        assert out.tobytes() == _reference.encode(taken, stored_as, 0).tobytes()


@pytest.mark.parametrize("dtype", WIDTHS, ids=str)
def test_every_code_unpacks_to_bfloat16_under_every_exponent(dtype):
    spec, stored_as = make_spec((32, 32), dtype, tt.TILE_LAYOUT), tile_format(32, 32, dtype)
    tile = np.arange(spec.page_size).astype(np.uint8)
    for exponent in range(256):  # each in a call of its own, since one unusual value changes the kernel for a block
        tile[:64] = exponent
        expected = _reference.decode(tile, stored_as, 1)
        with np.errstate(invalid="ignore"):
            expected = np.where(np.isnan(expected), np.float32("nan"), expected).astype(BFLOAT16)
        assert codec.values(tile, spec).tobytes() == expected.tobytes()


@pytest.mark.usefixtures("flattening")
@pytest.mark.parametrize("rounding", ["ttnn", "search", "typecast", "tilize"])
def test_every_code_goes_to_four_bits_as_in_the_reference(rounding):
    old, new = (make_spec((32, 32), dtype, tt.TILE_LAYOUT) for dtype in (tt.bfloat8_b, tt.bfloat4_b))
    every_code = np.random.default_rng(3).permutation(1024).astype(np.uint8).reshape(64, 16)
    every_code[:, 0] |= 0x40
    for exponent in (0, 1, 6, 7, 8, 127, 254, 255):
        for first_group in (every_code[0], every_code[0] & 0xBF, np.full(16, 0x80), np.zeros(16)):
            tile = np.concatenate([[exponent], np.full(63, 127), first_group, every_code[1:].ravel()]).astype(np.uint8)
            values = _reference.decode(tile, tile_format(32, 32, old.dtype), 1)
            expected = _reference.encode(values, tile_format(32, 32, new.dtype), 0, packing_for(rounding, new.dtype))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", tt.PrecisionWarning)
                assert codec.recode(tile, old, new, rounding).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", ["transpose", "cut", "pad"])
def test_an_infinity_may_not_flatten_its_new_neighbours(name):
    values = np.ones((2, 1, 96, 128), np.float32)
    values[1, 0, 40, 64:80] = np.inf
    tensor = tt.from_numpy(values, tt.bfloat8_b)
    with pytest.raises(tt.ConversionError, match="infinity"):
        MOVES[name][0](tensor)


def test_a_result_that_is_written_past_the_cache_has_the_same_bytes():
    values = np.random.default_rng(2).integers(-127, 128, (512, 4096), np.int8).astype(BFLOAT16)
    values = np.tile(values, (15, 1))
    tensor = tt.from_numpy(values, tt.bfloat8_b)
    assert stored_bytes(tt.flip(tensor, 1)) == stored_bytes(tt.from_numpy(values[:, ::-1], tt.bfloat8_b))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_reversed_rows_are_copied(dtype):
    for columns in (1, 7, 8, 31, 32, 33, 200):
        source = np.arange(5 * columns).astype(dtype).reshape(5, columns)[:, ::-1]
        out = np.empty(source.shape, dtype)
        codec.copy(source, out)
        assert np.array_equal(out, source)
