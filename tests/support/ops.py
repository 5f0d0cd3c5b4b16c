"""What the tests of the host ops share."""

import functools
import warnings
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tt_tensor as tt
from tt_tensor.core import windows
from tt_tensor.core.tensor import host_storage

TILE, ROWS = tt.TILE_LAYOUT, tt.ROW_MAJOR_LAYOUT
BLOCK_FLOATS = (tt.bfloat8_b, tt.bfloat4_b)


def for_all(test):
    """Run `test(data)` on drawn data, with bands so small that small tensors span several."""

    @settings(max_examples=100, deadline=None, derandomize=True, database=None)
    @given(st.data(), st.sampled_from([windows.BAND_VOLUME, 2048, 512]))
    def run(data, volume):
        with mock.patch.object(windows, "BAND_VOLUME", volume), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* regroups the values")  # test_references.py checks when it comes
            test(data)

    functools.update_wrapper(run, test, updated=())
    del run.__wrapped__
    return run


def tensors(min_rank=0):
    """Any dtype, layout, tile and memory config; now and then empty, or padded further than it need be."""
    usual = tt.testing.shapes(min_rank=min_rank, max_rank=5, max_size=70)
    tiny = tt.testing.shapes(min_rank=min_rank, min_size=0, max_size=2)
    shapes = st.sampled_from([usual, usual, usual, usual, tiny]).flatmap(lambda strategy: strategy)
    plain = tt.testing.tensors(tt.testing.specs(shape=shapes))
    return st.builds(_padded_further, plain, st.sampled_from([False, False, False, True]))


def _padded_further(tensor, wanted):
    if not wanted or not tensor.volume():
        return tensor
    *outer, width = tensor.padded_shape
    padded = [size + 1 for size in outer[:-1]] + [size + 32 for size in outer[-1:]] + [width + 32]
    return tensor.pad(padded, [0] * len(padded), 0)


def counting(shape, dtype=tt.float32, layout=None, **options):
    values = np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape) % 97 + 1
    return tt.from_numpy(values, dtype, layout=layout, **options)


def stored(tensor):
    (buffer,) = host_storage(tensor).distinct()
    return buffer


def assert_holds(result, values, **options):
    """`result` must have the very bytes of converting `values` afresh."""
    assert result.shape == list(values.shape)
    assert not stored(result).flags.writeable
    np.testing.assert_array_equal(stored(result), stored(tt.from_numpy(values, spec=result.spec, **options)))


def assert_same_kind(result, tensor):
    assert (result.dtype, result.layout, result.tile) == (tensor.dtype, tensor.layout, tensor.tile)
