import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.devices import random_bytes
from tt_tensor.native._native import Dealer, map_zeros

PAGE_SIZES = st.integers(1, 9) | st.sampled_from([1088, 2048, 2049, 5000])


def model_offsets(shape, shard, banks, in_turn, stride):
    at = np.indices(shape).reshape(len(shape), -1).T
    along = [-(-size // step) for size, step in zip(shape, shard, strict=True)]
    number = np.ravel_multi_index((at // shard).T, along)
    within = np.ravel_multi_index((at % shard).T, shard)
    depth = -(-math.prod(along) // banks)
    bank, layer = (number % banks, number // banks) if in_turn else divmod(number, depth)
    return ((bank * depth + layer) * math.prod(shard) + within) * stride


@given(st.data(), st.integers(1, 4), st.integers(1, 5), st.booleans(), PAGE_SIZES, st.integers(0, 2))
def test_dealing_follows_a_plain_model(data, rank, banks, in_turn, page_size, gap):
    shape, shard = (data.draw(st.lists(st.integers(1, 5), min_size=rank, max_size=rank)) for _ in range(2))
    first = data.draw(st.integers(0, math.prod(shape)))
    count = data.draw(st.integers(0, math.prod(shape) - first))
    threads = data.draw(st.integers(1, 3))
    dealer = Dealer(shape, shard, banks, in_turn, page_size, page_size + gap)
    offsets = model_offsets(shape, shard, banks, in_turn, page_size + gap)[first : first + count]
    pages = random_bytes(count * page_size)
    image, expected = np.zeros((2, dealer.image_size), np.uint8)
    expected[(offsets[:, None] + np.arange(page_size)).ravel()] = pages

    dealer.deal(pages, first, image, threads)
    back = np.empty_like(pages)
    dealer.gather(image, first, back, threads)

    assert np.array_equal(dealer.locate(first, count), offsets)
    assert np.array_equal(image, expected)
    assert np.array_equal(back, pages)


@pytest.mark.parametrize(
    "arguments",
    [
        ([], [], 1, True, 4, 4),
        ([2, 2], [1], 1, True, 4, 4),
        ([2], [0], 1, True, 4, 4),
        ([2], [1], 0, True, 4, 4),
        ([2], [1], 1, True, 0, 4),
        ([2], [1], 1, True, 8, 4),
        ([2**40, 2**40], [1, 1], 1, True, 4, 4),
        ([1, 1], [2**40, 2**40], 1, True, 4, 4),
        ([2], [1], 2**63, True, 4, 4),
        ([2], [1], 1, True, 4, 2**62),
        ([-1], [1], 1, True, 4, 4),
    ],
)
def test_a_bad_geometry_is_refused(arguments):
    with pytest.raises((ValueError, TypeError)):
        Dealer(*arguments)


@pytest.mark.parametrize(
    ("size", "first", "image_size"), [(5, 0, 32), (20, 0, 32), (8, 3, 32), (4, 2**64 - 1, 32), (4, 0, 31), (4, 0, 33)]
)
def test_bad_sizes_are_refused(size, first, image_size):
    dealer, pages, image = Dealer([4], [1], 2, True, 4, 8), np.ones(size, np.uint8), np.zeros(image_size, np.uint8)
    with pytest.raises(ValueError):
        dealer.deal(pages, first, image, 1)
    with pytest.raises(ValueError):
        dealer.gather(image, first, pages, 1)
    assert not image.any() and pages.all()


def test_strided_read_only_and_other_arrays_are_refused():
    dealer, pages = Dealer([4], [1], 2, True, 4, 8), np.ones(16, np.uint8)
    for image in (np.zeros(64, np.uint8)[::2], np.zeros(32, np.int16), np.frombuffer(bytes(32), np.uint8), [0] * 32):
        with pytest.raises((ValueError, TypeError)):
            dealer.deal(pages, 0, image, 1)


@pytest.mark.parametrize(("first", "count"), [(0, 5), (5, 0), (0, -1)])
def test_locating_outside_the_buffer_is_refused(first, count):
    with pytest.raises(ValueError):
        Dealer([4], [1], 2, True, 4, 8).locate(first, count)


def test_a_mapping_is_zeroed_and_its_size_is_checked():
    assert map_zeros(5000, True).tolist() == [0] * 5000
    with pytest.raises(ValueError):
        map_zeros(-1, False)
    with pytest.raises(MemoryError):
        map_zeros(2**62, False)
