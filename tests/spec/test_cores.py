import pytest
from hypothesis import given
from hypothesis import strategies as st

import tt_tensor as tt


def grid(*corners):
    return tt.CoreRangeSet([tt.CoreRange(four[:2], four[2:]) for four in corners])


def cores(ranges):
    return {
        (x, y) for r in ranges.ranges() for x in range(r.start.x, r.end.x + 1) for y in range(r.start.y, r.end.y + 1)
    }


GRIDS = st.sets(st.tuples(st.integers(0, 3), st.integers(0, 3))).map(lambda some: grid(*(core * 2 for core in some)))


@given(GRIDS, GRIDS)
def test_set_operations_agree_with_sets_of_cores(first, second):
    joined = first.merge(second)
    assert cores(joined) == cores(first) | cores(second) and joined.num_cores() == len(cores(joined))
    assert cores(joined.subtract(second)) == cores(first) - cores(second)
    assert first.contains(second) == (cores(second) <= cores(first))


def test_rectangles_come_in_ttnns_order():
    assert grid((2, 2, 4, 3)).merge(grid((1, 3, 1, 4))) == grid((1, 3, 4, 3), (1, 4, 1, 4), (2, 2, 4, 2))
    assert tt.CoreRangeSet(set(grid((3, 0, 4, 0), (0, 1, 1, 1)).ranges())) == grid((0, 1, 1, 1), (3, 0, 4, 0))
    assert tt.num_cores_to_corerangeset(7, (4, 3)) == grid((0, 0, 1, 2), (2, 0, 2, 0))
    assert tt.num_cores_to_corerangeset(7, (4, 3), row_wise=True) == grid((0, 0, 3, 0), (0, 1, 2, 1))
    assert tt.corerange_to_cores(grid((0, 0, 1, 1)), 3) == [(0, 0), (0, 1), (1, 0)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: grid((1, 0, 0, 1)), "lies before the start"),
        (lambda: grid((0, 0, 1, 1), (1, 1, 2, 2)), "overlap"),
        (lambda: grid().bounding_box(), "no cores"),
        (lambda: tt.num_cores_to_corerangeset(13, (4, 3)), "from 0 to 12"),
        (lambda: tt.create_sharded_memory_config([100, 32], tt.CoreGrid(x=8, y=1), tt.ShardStrategy.HEIGHT), "to 104"),
        (
            lambda: tt.create_sharded_memory_config([32, 32], grid((0, 0, 1, 1)), tt.ShardStrategy.BLOCK),
            "only a CoreGrid",
        ),
    ],
)
def test_refusals_say_why(build, message):
    with pytest.raises(tt.SpecError, match=message):
        build()


def test_create_sharded_memory_config():
    def shards(*args, cores=None, **kwargs):
        return tt.create_sharded_memory_config([2, 48, 192], cores or tt.CoreGrid(x=3, y=2), *args, **kwargs).shard_spec

    block, by_columns = tt.ShardStrategy.BLOCK, tt.ShardOrientation.COL_MAJOR
    assert shards(tt.ShardStrategy.HEIGHT) == tt.ShardSpec(grid((0, 0, 2, 1)), [16, 192])
    assert shards(tt.ShardStrategy.WIDTH).shape == [96, 32]
    assert (shards(block).shape, shards(block, by_columns).shape) == ([48, 64], [32, 96])
    assert shards(block, by_columns, True).shape == [192, 48]
    two = tt.CoreGrid(x=3, y=2), tt.CoreGrid(x=1, y=1)
    assert shards(block, None, True, cores=two).grid == grid((0, 0, 2, 1), (0, 2, 0, 2))
