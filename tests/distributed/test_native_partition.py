import gc
import itertools

import ml_dtypes
import numpy as np
import pytest

from tt_tensor.native._native import partition

BASE = np.arange(4 * 6 * 8).reshape(4, 6, 8)
VIEWS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, :, ::-1],
    "stepped": lambda a: a[::2, ::-3, 1::2],
    "broadcast": lambda a: np.broadcast_to(a[0, :, :1], (4, 6, 8)),
    "unit dimension": lambda a: a[:, 2:3],
    "empty": lambda a: a[:, :0],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.bfloat16, ">f4", np.complex128, "V3", object])
def test_views_are_the_slices_that_numpy_takes(view, dtype):
    array = VIEWS[view](BASE.astype(dtype))
    for parts in itertools.product(*([1, 2] if size % 2 == 0 else [1] for size in array.shape)):
        sizes = [size // count for size, count in zip(array.shape, parts, strict=True)]
        for cell, got in zip(np.ndindex(parts), partition(array, parts), strict=True):
            wanted = array[tuple(slice(i * size, (i + 1) * size) for i, size in zip(cell, sizes, strict=True))]
            assert (got.dtype, got.shape, got.tolist()) == (wanted.dtype, wanted.shape, wanted.tolist())
            assert not got.size or got.ctypes.data == wanted.ctypes.data


def test_strides_need_not_be_multiples_of_the_item_size():
    records = np.zeros(6, [("flag", "u1"), ("value", "f4")])
    records["value"] = range(6)
    assert [part.tolist() for part in partition(records["value"], [3])] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("shape", [(), (1,) * 32])
def test_the_lowest_and_highest_ranks(shape):
    (view,) = partition(np.full(shape, 7), [1] * len(shape))
    assert view.shape == shape and view.item() == 7


def test_offsets_pass_four_gibibytes():
    far = np.lib.stride_tricks.as_strided(np.zeros(1, np.uint8), (8,), (2**31,))
    assert [view.ctypes.data - far.ctypes.data for view in partition(far, [4])] == [0, 2**32, 2**33, 3 * 2**32]


def test_views_write_through_unless_the_array_is_read_only():
    array = np.zeros((2, 4), int)
    for index, view in enumerate(partition(array, [2, 2])):
        view[...] = index
    assert array.tolist() == [[0, 0, 1, 1], [2, 2, 3, 3]]
    array.flags.writeable = False
    assert not any(view.flags.writeable for view in partition(array, [2, 2]))


def test_a_view_keeps_its_array_alive():
    view = partition(np.arange(1 << 16), [2])[1]
    gc.collect()
    assert view.base.size == 1 << 16 and view[0] == 1 << 15


@pytest.mark.parametrize("parts", [[], [2], [2, 2, 1], [0, 1], [-1, 1], [-(2**63), 1], [3, 1], [1, 2**62]])
def test_bad_parts_are_refused(parts):
    with pytest.raises(ValueError, match="partition"):
        partition(np.zeros((4, 6)), parts)


def test_the_number_of_views_is_limited():
    assert len(partition(np.zeros((0, 0)), [64, 64])) == 4096
    for parts in ([17, 241], [2**62, 2**62]):
        with pytest.raises(ValueError, match="too many"):
            partition(np.zeros((0, 0)), parts)


@pytest.mark.parametrize("array", [None, [1, 2], b"ab"])
def test_only_arrays_are_taken(array):
    with pytest.raises(TypeError):
        partition(array, [1])
