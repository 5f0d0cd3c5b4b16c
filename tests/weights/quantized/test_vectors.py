"""The width of a group chooses the decoder: 32 the widest vectors that the processor has, 16 AVX2, and 5 none."""

import ml_dtypes
import numpy as np
import pytest

from tt_tensor.native import _native

CODES = np.arange(256, dtype=np.uint8)
KINDS = {
    "e4m3": ("float8_e4m3fn", CODES.view(ml_dtypes.float8_e4m3fn)),
    "e2m1": ("e2m1", CODES[:16].view(ml_dtypes.float4_e2m1fn)),
    "int4": ("offset", np.arange(-8, 8)),
}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("width", [5, 16, 32, 96])
@pytest.mark.parametrize("name", KINDS)
def test_every_decoder_gives_numpy_s_values(name, width, dtype):
    kind, table = KINDS[name][0], KINDS[name][1].astype(np.float32)
    random, no_table = np.random.default_rng(0), np.empty(0, np.float32)
    stored = np.stack([random.permutation(np.tile(CODES, 2)) for _ in range(12)])
    codes = stored if len(table) == 256 else np.stack([stored & 15, stored >> 4], -1).reshape(12, -1)
    groups = np.arange(codes.shape[1]) // width
    scales = random.standard_normal((12, groups[-1] + 1), np.float32)
    scales[:5] = np.array([0, np.inf, np.nan, 1e-40, 3e38], np.float32)[:, None]
    zero_points = random.integers(-3, 4, scales.shape).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = ((table[codes] - zero_points[:, groups]) * scales[:, groups]).astype(dtype)
    for left, right in [(0, 512), (1, 511), (31, 97), (32, 64), (33, 63)]:
        out = np.empty((12, right - left), dtype)
        parts = (stored, table), kind, (scales, no_table), (zero_points, no_table)
        _native.decode_scaled(*parts, 1, None, (1, width), (0, left), out)
        assert np.array_equal(out.astype(np.float32), expected[:, left:right].astype(np.float32), equal_nan=True)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("width", [5, 16, 32])
@pytest.mark.parametrize("kind", ["e2m1", "float8_e4m3fn", "float8_e5m2"])
def test_every_code_under_every_scale_of_one_byte_gives_the_same_bits(kind, width, dtype):
    def values_of(name, count=256):
        values = CODES[:count].view(getattr(ml_dtypes, name)).astype(np.float32)
        return np.where(np.isnan(values), np.float32("nan"), values)

    table = values_of("float4_e2m1fn", 16) if kind == "e2m1" else values_of(kind)
    stored, factors = np.tile(CODES, (256, 1)), values_of("float8_e8m0fnu")
    codes = stored if len(table) == 256 else np.stack([stored & 15, stored >> 4], -1).reshape(256, -1)
    groups = np.arange(codes.shape[1]) // width
    scales = (CODES[:, None] + np.arange(groups[-1] + 1)).astype(np.uint8)
    with np.errstate(all="ignore"):
        expected = (table[codes] * factors[scales[:, groups]]).astype(dtype)
    for left, right in [(0, 256), (1, 255), (33, 63)]:
        out = np.empty((256, right - left), dtype)
        _native.decode_scaled((stored, table), kind, (scales, factors), None, 1, None, (1, width), (0, left), out)
        assert out.tobytes() == expected[:, left:right].tobytes()
