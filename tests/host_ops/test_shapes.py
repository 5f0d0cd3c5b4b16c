import math

import numpy as np
import pytest
from hypothesis import strategies as st

import tt_tensor as tt
from support.ops import ROWS, TILE, assert_holds, assert_same_kind, counting, for_all, stored, tensors


def draw_shape_of(data, volume):
    shape = []
    for _ in range(data.draw(st.integers(0, 3))):
        shape.append(data.draw(st.sampled_from([size for size in range(1, 70) if volume % size == 0])))
        volume //= shape[-1]
    return data.draw(st.permutations([*shape, data.draw(st.sampled_from([volume, -1]))]))


@for_all
def test_reshape(data):
    tensor = data.draw(tensors().filter(lambda tensor: tensor.logical_volume() < 10_000))
    shape = draw_shape_of(data, math.prod(tensor.shape))
    result = tt.reshape(tensor, shape)
    assert_same_kind(result, tensor)
    assert_holds(result, tt.to_numpy(tensor).reshape(shape))


@for_all
def test_permute(data):
    tensor = data.draw(tensors())
    order = data.draw(st.permutations(range(len(tensor.shape))))
    result = tt.permute(tensor, order)
    assert_same_kind(result, tensor)
    assert_holds(result, tt.to_numpy(tensor).transpose(order))


@for_all
def test_transpose(data):
    tensor = data.draw(tensors(min_rank=1))
    first, second = (data.draw(st.integers(-len(tensor.shape), len(tensor.shape) - 1)) for _ in range(2))
    assert_holds(tt.transpose(tensor, first, second), tt.to_numpy(tensor).swapaxes(first, second))


@for_all
def test_unsqueeze_and_squeeze(data):
    tensor = data.draw(tensors())
    dim, values = data.draw(st.integers(-len(tensor.shape) - 1, len(tensor.shape))), tt.to_numpy(tensor)
    assert_holds(tt.unsqueeze(tensor, dim), np.expand_dims(values, dim))
    assert_holds(tt.squeeze(tensor), values.squeeze())


def test_squeeze_leaves_larger_dimensions():
    assert tt.squeeze(counting([1, 3, 1, 5]), [0, 1]).shape == [3, 1, 5]
    assert tt.squeeze(counting([]), 0).shape == []


@pytest.mark.parametrize(
    ("shape", "layout", "op"),
    [
        ([4, 6], ROWS, lambda t: tt.reshape(t, [3, -1])),
        ([64, 6], TILE, lambda t: tt.reshape(t, [2, 32, 6])),
        ([6, 3, 5], TILE, lambda t: tt.reshape(t, [2, 3, 3, 5])),
        ([5], TILE, tt.unsqueeze_to_4D),
        ([1, 5], TILE, tt.squeeze),
        ([3, 5], ROWS, lambda t: tt.unsqueeze(t, -1)),
        ([1, 2, 3, 5], TILE, lambda t: tt.transpose(t, 0, 1)),
        ([1, 5], ROWS, lambda t: tt.transpose(t, 0, 1)),
    ],
)
def test_values_that_need_not_move_share_the_buffer(shape, layout, op):
    tensor = counting(shape, layout=layout)
    assert np.shares_memory(stored(op(tensor)), stored(tensor))


def test_tiles_that_break_get_the_pad_value_and_whole_ones_keep_theirs():
    tensor = counting([2, 2, 3, 5], layout=TILE, pad_value=7)
    values = tt.to_numpy(tensor)
    assert_holds(tt.transpose(tensor, 0, 1, 9), values.swapaxes(0, 1), pad_value=7)
    assert_holds(tt.transpose(tensor, 2, 3, 9), values.swapaxes(2, 3), pad_value=9)
    assert_holds(tt.reshape(tensor, [6, 10], pad_value=9), values.reshape(6, 10), pad_value=9)


def test_block_floats_whose_groups_stay_whole_keep_their_values():
    tensor = tt.from_numpy(np.random.default_rng(0).standard_normal((5, 7, 64), np.float32), tt.bfloat4_b)
    values = tt.to_numpy(tensor)
    np.testing.assert_array_equal(tt.to_numpy(tt.reshape(tensor, [-1, 16])), values.reshape(-1, 16))
    np.testing.assert_array_equal(tt.to_numpy(tt.transpose(tensor, 0, 1)), values.swapaxes(0, 1))


@pytest.mark.parametrize("layout", [ROWS, TILE])
def test_reshape_with_a_padded_shape(layout):
    whole = counting([32, 32], layout=layout)
    corner = tt.reshape(whole, [3, 5], [32, 32])
    assert stored(corner) is stored(whole)
    np.testing.assert_array_equal(tt.to_numpy(corner), tt.to_numpy(whole)[:3, :5])
    assert_holds(tt.reshape(corner, logical_shape=[32, 32], padded_shape=[32, 32]), tt.to_numpy(whole))
    moved = tt.reshape(corner, [5, 3], [64, 32])
    assert moved.padded_shape == [64, 32]
    assert_holds(moved, tt.to_numpy(corner).reshape(5, 3))


def test_height_shards_follow_a_reshape_as_in_ttnn():
    cores = tt.CoreRangeSet([tt.CoreRange((0, 0), (1, 0))])
    spec = tt.TensorSpec([64, 64], tt.float32, ROWS, tt.BufferType.L1).height_sharded(cores)
    tensor = tt.from_numpy(np.zeros((64, 64), np.float32), spec=spec)
    assert list(tt.reshape(tensor, [32, 128]).memory_config().shard_spec.shape) == [16, 128]


@pytest.mark.parametrize("layout", [ROWS, TILE])
def test_the_highest_rank(layout):
    values = np.arange(12, dtype=np.float32).reshape([2] + [1] * 29 + [2, 3])
    tensor = tt.from_numpy(values, layout=layout)
    assert_holds(tt.transpose(tensor, 0, -1), values.swapaxes(0, -1))
    assert_holds(tt.concat([tensor, tensor[:1]]), np.concatenate([values, values[:1]]))
    with pytest.raises(tt.SpecError, match=r"unsqueeze: .*32"):
        tt.unsqueeze(tensor, 0)


@pytest.mark.parametrize(("padded", "rounded"), [((1, 1, 1, 128), (1, 1, 32, 128)), ((1, 1, 33, 130), (1, 1, 64, 160))])
def test_reshape_rounds_a_padded_shape_up_to_tiles(padded, rounded):
    result = tt.reshape(counting([128], layout=TILE), (1, 1, 1, 128), padded)
    assert result.padded_shape == rounded
    assert result.to_list() == [[[counting([128]).to_list()]]]


def test_squeeze_refuses_one_dimension_twice():
    with pytest.raises(tt.SpecError, match=r"squeeze: dim \[0, -4\] repeats"):
        tt.squeeze(counting([1, 1, 1, 8]), [0, -4])
