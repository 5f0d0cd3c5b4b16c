import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import tt_tensor as tt
from support.meshes import line
from tt_tensor.testing import assert_close, assert_pcc, pcc

WEIGHTS = np.random.default_rng(0).normal(size=(32, 48)).astype(np.float32)
FINER_THAN = {tt.bfloat16: tt.float32, tt.bfloat8_b: tt.bfloat16, tt.fp8_e4m3: tt.bfloat16, tt.bfloat4_b: tt.bfloat8_b}


@pytest.mark.parametrize("check", [assert_close, assert_pcc])
@pytest.mark.parametrize(("dtype", "finer"), FINER_THAN.items())
def test_a_tensor_passes_as_its_own_dtype_and_fails_as_a_finer_one(check, dtype, finer):
    tensor = tt.from_numpy(WEIGHTS, dtype)
    check(tensor, WEIGHTS)
    check(tt.to_torch(tensor, torch.float32), torch.from_numpy(WEIGHTS), dtype=dtype)
    with pytest.raises(AssertionError):
        check(tensor, WEIGHTS, dtype=finer)


@pytest.mark.parametrize(
    ("dtype", "step"),
    [(tt.float32, 2**-24), (tt.bfloat16, 2**-8), (tt.fp8_e4m3, 2**-4), (tt.bfloat8_b, 2**-6), (tt.bfloat4_b, 2**-2)],
)
def test_the_tolerance_from_both_sides(dtype, step):
    assert_close(np.float64(4 + 4 * step), np.float64(4), dtype=dtype)
    assert_close(np.float64([4 - 8 * step]), [4.0], dtype=dtype, steps=2)
    with pytest.raises(AssertionError):
        assert_close(np.float64([4 + 4.001 * step]), [4.0], dtype=dtype)


@pytest.mark.parametrize(
    ("options", "inside", "outside"),
    [
        ({}, (0, 15), (0, 16)),
        ({"tile": tt.Tile([32, 32], True)}, (15, 0), (0, 1)),
        ({"mesh_mapper": line(4, 1)}, (0, 7), (0, 8)),
    ],
)
def test_a_large_value_excuses_only_the_group_that_shares_its_exponent(options, inside, outside):
    expected = np.ones((32, 32), np.float32)
    expected[0, 0] = 1024
    near, far = expected.copy(), expected.copy()
    near[inside] = far[outside] = 8
    assert_close(tt.from_numpy(near, tt.bfloat8_b, **options), expected)
    with pytest.raises(AssertionError, match=rf"at \[{outside[0]}, {outside[1]}\], is 8.0 and should be within 0.0156"):
        assert_close(tt.from_numpy(far, tt.bfloat8_b, **options), expected)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.int32([2**30 + 1]), np.int32([2**30])),
        (np.int64([2**60 + 1]), np.int64([2**60])),
        (np.int32([2**30 + 1]), np.float32([2**30])),
        ([math.nan], [1.0]),
        ([1.0], [math.nan]),
        ([math.inf], [-math.inf]),
        ([1e38], [math.inf]),
        (np.ones((1, 2)), np.ones(2)),
    ],
)
def test_what_is_never_close(actual, expected):
    with pytest.raises(AssertionError, match="assert_close"):
        assert_close(actual, expected)


def test_matching_nans_and_infinities_pass_and_excuse_no_neighbour():
    assert_close([math.nan, math.inf, 1.0], [math.nan, math.inf, 1.0], dtype=tt.bfloat8_b)
    with pytest.raises(AssertionError, match="1 of 3"):
        assert_close([math.nan, math.inf, 2.0], [math.nan, math.inf, 1.0], dtype=tt.bfloat8_b)


@pytest.mark.parametrize(
    ("actual", "expected", "value"),
    [
        ([1, 2, 3], [1, 3, 2], 0.5),
        (np.float64([1e300, 2e300, 3e300]), np.float64([3e-300, 2e-300, 1e-300]), -1),
        ([1, 2, 3, math.nan], [1, 3, 2, math.nan], 0.5),
        ([1, 2, 3, math.nan], [1, 2, 3, 4], 0),
        ([1, 1], [1, 1], 1),
        ([1, 1], [1, 2], 0),
        ([], [], 1),
    ],
)
def test_pcc(actual, expected, value):
    assert pcc(actual, expected) == pytest.approx(value)


def test_assert_pcc_takes_a_minimum_and_still_judges_constant_values():
    assert_pcc([1, 2, 3], [1, 3, 2], 0.49)
    with pytest.raises(AssertionError, match=r"is 0\.5, and should be at least 0\.51"):
        assert_pcc([1, 2, 3], [1, 3, 2], 0.51)
    assert_pcc([1.001, 1.0], [1.0, 1.0], dtype=tt.bfloat16)
    with pytest.raises(AssertionError):
        assert_pcc([2.0, 2.0], [1.0, 1.0], dtype=tt.bfloat16)


@pytest.mark.parametrize(
    "call",
    [
        lambda: assert_close([1], [1], steps=math.inf),
        lambda: assert_close([1], [1], dtype="float"),
        lambda: assert_close("one", [1]),
        lambda: assert_pcc([1], [1], math.nan),
        lambda: pcc([1], [1, 2]),
        lambda: assert_close([1j], [2j]),
    ],
)
def test_bad_arguments_are_errors_and_not_failed_assertions(call):
    with pytest.raises(tt.Error):
        call()


def test_comparisons_need_no_hypothesis_and_strategies_name_the_extra():
    script = "import sys; sys.modules['hypothesis'] = None; import tt_tensor as tt; "
    script += "print(tt.testing.pcc([1], [1])); tt.testing.specs"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "1.0\n" and 'pip install ".[testing]"' in result.stderr
