"""Strided, converting copies against NumPy's own."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tt_tensor as tt
from support.numpy_model import BFLOAT16
from tt_tensor import codec
from tt_tensor.codec.dtypes import WRITABLE

pytestmark = pytest.mark.usefixtures("instruction_set")
FLOAT8 = np.dtype(ml_dtypes.float8_e4m3fn)
INTEGERS = [dtype for dtype in WRITABLE if dtype.kind in "iu"]


def converted(array, dtype):
    out = np.empty(array.shape, dtype)
    codec.copy(array, out)
    return out


def assert_same_floats(got, expected):
    with np.errstate(invalid="ignore"):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(got)].all()


@st.composite
def strided_zeros(draw, shape, dtype):
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
    base = np.zeros([shape[axis] * abs(steps[axis]) for axis in order], dtype)
    return base.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 8, 17, 140]), max_size=4).filter(lambda s: np.prod(s) < 500_000))
def test_any_strides_on_either_side(data, shape):
    dtypes = st.sampled_from([np.uint8, np.float16, np.float32, np.int64])
    source, out = (data.draw(strided_zeros(shape, data.draw(dtypes))) for _ in range(2))
    source[...] = np.random.default_rng(0).integers(0, 256, shape)
    codec.copy(source, out)
    np.testing.assert_array_equal(out, source)
    assert out.base.sum(dtype=np.float64) == source.sum(dtype=np.float64)


def test_every_pair_of_dtypes():
    for old, new in itertools.product(WRITABLE, repeat=2):
        array = (np.arange(100) % 16).astype(np.float32).astype(old)
        assert converted(array, new).tobytes() == array.astype(np.float32).astype(new).tobytes(), (old, new)


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16, FLOAT8], ids=str)
def test_every_narrow_float_widens_exactly(dtype):
    every = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    assert_same_floats(converted(every, np.float32), every)


@pytest.mark.usefixtures("flattening")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16, FLOAT8], ids=str)
def test_floats_round_to_nearest_even(dtype):
    midpoints = np.arange(1 << 20, dtype=np.uint32) << 12
    array = np.concatenate([midpoints - 1, midpoints, midpoints + 1]).view(np.float32)
    # ttnn's float8 saturates, and has no subnormals.
    clipped = np.where(abs(array) < 2**-6, np.copysign(0, array), array.clip(-448, 448)) if dtype == FLOAT8 else array
    assert_same_floats(converted(array, dtype), clipped.astype(dtype))


@pytest.mark.parametrize("target", INTEGERS, ids=str)
def test_an_integer_fits_or_is_refused(target):
    limits = np.iinfo(target)
    near = [limits.min - 1, limits.min, limits.max, limits.max + 1]
    arrays = [
        np.full(40, n, dtype) for dtype in INTEGERS for n in near if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max
    ]
    arrays += [
        np.full(40, n + off, dtype) for dtype in (np.float32, np.float64) for n in near for off in (-0.5, 0.0, 0.5)
    ]
    for array in arrays:
        if limits.min <= int(array[0]) <= limits.max:
            assert converted(array, target).tolist() == [int(array[0])] * 40
        else:
            with pytest.raises(tt.ConversionError, match=f"{target} cannot hold"):
                converted(array, target)
