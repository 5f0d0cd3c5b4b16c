"""`arrays` must find the mistakes that packers make, in one default run, and shrink each to a few values."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import Phase, find, given, settings

import tt_tensor as tt
from support.numpy_model import WIDTHS
from tt_tensor import testing

SEARCH = settings(max_examples=100, derandomize=True, phases=[Phase.generate])
SHRINK = settings(SEARCH, phases=[Phase.generate, Phase.shrink])


def packed(values, width, mistake=None):
    """The exponents, codes and signs of a block float, made with one mistake or none."""
    bits = values.reshape(-1, 16).view(np.uint32).astype(np.int64)
    exponents = bits >> 23 & 255
    counted = {"skips the last value": exponents[:, :15], "skips negatives": exponents * (1 - (bits >> 31))}
    shared = counted.get(mistake, exponents).max(1, keepdims=True)
    if mistake == "clamps large exponents":
        shared = np.minimum(shared, 253)
    significands = np.where(exponents > 0, bits & 0x7FFFFF | 0x800000, 0)
    if mistake == "keeps subnormals":
        significands = np.where(exponents > 0, significands, bits & 0x7FFFFF)
    if mistake == "flushes the least exponent":
        significands = np.where(exponents > 1, significands, 0)
    shifts = np.maximum(shared - exponents, 0)
    shifts = shifts % 32 if mistake == "wraps long shifts" else np.minimum(shifts, 40)
    aligned = significands / 2.0**shifts if mistake == "rounds once" else significands >> shifts
    if mistake == "ignores the last bit":
        aligned = aligned & ~1
    steps = aligned / 2 ** (24 - width)
    codes = {"ties up": np.floor(steps + 0.5), "ties down": np.ceil(steps - 0.5)}.get(mistake, np.rint(steps))
    if mistake == "drops less than a step":
        codes = np.where(steps < 1, 0, codes)
    codes = codes % 2**width if mistake == "no cap" else np.minimum(codes, 2**width - 1)
    signed = {"signs all zeros": True, "keeps minus zero": (codes > 0) | (bits == 2**31)}.get(mistake, codes > 0)
    return np.concatenate([shared, codes, bits >> 31 & signed], 1)


BLOCK_MISTAKES = [
    "ties up",
    "ties down",
    "rounds once",
    "ignores the last bit",
    "drops less than a step",
    "no cap",
    "signs all zeros",
    "keeps minus zero",
    "keeps subnormals",
    "flushes the least exponent",
    "clamps large exponents",
    "wraps long shifts",
    "skips the last value",
    "skips negatives",
]


def showing(mistake, dtype, how):
    def is_wrong(values):
        return not np.array_equal(packed(values, WIDTHS[dtype], mistake), packed(values, WIDTHS[dtype]))

    return find(testing.arrays([32, 32], dtype), is_wrong, settings=how)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("mistake", BLOCK_MISTAKES)
def test_a_block_float_packers_mistake_is_found(dtype, mistake):
    assert showing(mistake, dtype, SEARCH).shape == (32, 32)


@pytest.mark.parametrize(("mistake", "needed"), [("no cap", 1), ("rounds once", 2), ("wraps long shifts", 2)])
def test_a_failure_shrinks_to_the_values_that_it_needs(mistake, needed):
    assert np.count_nonzero(showing(mistake, tt.bfloat8_b, SHRINK)) == needed


@pytest.mark.parametrize(("dtype", "dropped"), [(tt.bfloat16, 16), (tt.fp8_e4m3, 20), (tt.float32, 16)])
def test_plain_floats_reach_their_edges(dtype, dropped):
    limits = ml_dtypes.finfo(tt.to_numpy(tt.zeros([1], dtype)).dtype)
    half = 1 << dropped - 1
    edges = [
        *(lambda bits, low=low: bits % (4 * half) == low for low in (half - 1, half, half + 1, 3 * half)),
        lambda bits: bits == 2**31,
        lambda bits: bits % 2**23 == 2**23 - half,  # it rounds up into the next exponent
        lambda bits: bits.view(np.float32) == float(limits.smallest_normal),
        lambda bits: bits.view(np.float32) == -float(limits.max),
        lambda bits: (bits > 0) & (bits < np.float32(limits.smallest_normal).view(np.uint32)),
    ]
    drawn = []
    SEARCH(given(testing.arrays([64, 64], dtype))(lambda values: drawn.append(values.view(np.uint32))))()
    assert [bool(edge(np.stack(drawn)).any()) for edge in edges] == [True] * len(edges)


@pytest.mark.parametrize("dtype", [tt.uint8, tt.int8, tt.uint16, tt.int32, tt.uint32])
def test_integers_reach_their_ends(dtype):
    limits = np.iinfo(dtype.name.lower())
    wanted = {limits.min, limits.max, limits.max // 2 + 1, 1}
    found = find(testing.arrays([32, 32], dtype), lambda values: wanted <= set(values.flat), settings=SEARCH)
    assert found.dtype == limits.dtype


def test_a_mistake_in_one_far_place_shrinks_to_that_place():
    found = find(testing.arrays([3, 40, 300], tt.bfloat16), lambda values: values[2, 33, 290] != 0, settings=SHRINK)
    assert np.argwhere(found).tolist() == [[2, 33, 290]]


def test_a_failure_lists_the_values_that_matter():
    @given(testing.arrays([64, 64], tt.int32))
    def is_zero_there(values):
        assert not values[40, 41]

    with pytest.raises(AssertionError) as failure:
        is_zero_there()
    assert "is zero but for [40, 41] = " in "".join(failure.value.__notes__)


@settings(max_examples=30)
@given(testing.arrays([4, 40], testing.dtypes(), max_magnitude=100))
def test_values_keep_within_a_magnitude(values):
    assert np.abs(values.astype(np.float64)).max() <= 100


@pytest.mark.parametrize(
    ("dtype", "limit"), [(tt.bfloat8_b, 1e30), (tt.bfloat16, 1e-6), (tt.fp8_e4m3, 0.01), (tt.uint32, 50_000)]
)
def test_a_magnitude_is_reached_and_leaves_values_of_every_kind(dtype, limit):
    def is_rich(values):
        largest = np.abs(values.astype(np.float64)).max()
        assert largest <= limit
        return largest > 0.999 * limit and len(np.unique(values)) > values.size / 8

    assert find(testing.arrays([32, 32], dtype, max_magnitude=limit), is_rich, settings=SEARCH).any()


@settings(max_examples=20)
@given(testing.arrays([40], testing.dtypes(), max_magnitude=0))
def test_a_magnitude_of_zero_gives_zeros(values):
    assert not values.any()
