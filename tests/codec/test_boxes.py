import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tt_tensor.codec import boxes
from tt_tensor.core.rearrange import Piece, _regions

seeded = settings(deadline=None, derandomize=True, database=None)
shapes = st.lists(st.integers(1, 7), min_size=1, max_size=4)


def visits(shape, pieces):
    counts = np.zeros(shape, int)
    for box in pieces:
        counts[boxes.slices(box)] += 1
    return counts


@seeded
@given(shapes, st.data())
def test_a_flat_run_holds_its_values_in_order(shape, data):
    start, stop = sorted(data.draw(st.integers(0, math.prod(shape))) for _ in range(2))
    numbers = np.arange(math.prod(shape)).reshape(shape)
    found = [n for box in boxes.flat_run(shape, start, stop) for n in numbers[boxes.slices(box)].flat]
    assert found == list(range(start, stop))


@seeded
@given(shapes, st.integers(1, 60), st.data())
def test_bands_cover_a_box_once_and_stay_small(shape, volume, data):
    grain = [data.draw(st.integers(1, 4)) for _ in shape]
    bands = list(boxes.bands(boxes.box_of(shape), grain, volume))
    assert (visits(shape, bands) == 1).all()
    for band in bands:
        assert math.prod(boxes.sizes(band)) <= max(volume, math.prod(grain))
        assert all(span.start % unit == 0 for span, unit in zip(band, grain, strict=True))


@seeded
@given(shapes, st.data())
def test_a_hole_and_what_is_around_it_cover_the_whole_once(shape, data):
    hole = tuple(range(*sorted(data.draw(st.integers(0, size)) for _ in range(2))) for size in shape)
    regions = list(_regions(boxes.box_of(shape), [Piece(0, hole, hole)] if all(hole) else [], [1] * len(shape)))
    assert (visits(shape, [region for region, _ in regions]) == 1).all()
    assert [region for region, pieces in regions if pieces] == ([hole] if all(hole) else [])
