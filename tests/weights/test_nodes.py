"""Any window of a weight, after any steps, is what NumPy gives."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from support.llama import write_checkpoint
from tt_tensor.checkpoint import Checkpoint, apply, concatenate
from tt_tensor.weights.nodes import Reader


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    values = np.arange(1, 145, dtype=np.int32).reshape(4, 6, 6)
    return Checkpoint(write_checkpoint(tmp_path_factory.mktemp("counting") / "model", {"w": values}))["w"], values


def another_step(draw, weight, values):
    """Return the weight and NumPy's values after one more step."""
    step = draw(st.sampled_from(["transpose", "reshape", "index", "pad", "concatenate", "astype", "apply"]))
    if step == "transpose":
        axes = draw(st.permutations(range(-values.ndim, 0)))
        return weight.transpose(axes), values.transpose(axes)
    if step == "reshape":
        shape, left = [], values.size
        for _ in range(draw(st.integers(0, 3))):
            shape.append(draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
            left //= shape[-1]
        shape += [left] * (left > 1)
        return weight.reshape(shape), values.reshape(shape)
    if step == "index":
        index = draw(arrays.basic_indices(values.shape, allow_newaxis=True, max_dims=5))
        return (weight[index], np.asarray(values[index])) if values[index].size else (weight, values)
    if step == "astype":
        return weight.astype(np.float64), values.astype(np.float64)
    if step == "apply" or not values.ndim:
        return apply(np.negative, weight), np.asarray(-values)
    if step == "pad":
        more = [draw(st.integers(0, 2)) for _ in values.shape]
        return weight.pad_to(np.add(values.shape, more)), np.pad(values, [(0, n) for n in more])
    axis = draw(st.integers(0, values.ndim - 1))
    return concatenate([weight, weight[::-1]], axis), np.concatenate([values, values[::-1]], axis)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_a_window_is_numpy_s_part_of_the_whole(counting, data):
    weight, values = counting
    for _ in range(data.draw(st.integers(1, 4))):
        weight, values = another_step(data.draw, weight, values)
    windows = functools.partial(weight.node.window, reader=Reader())
    for _ in range(3):
        starts = [data.draw(st.integers(0, size - 1)) for size in values.shape]
        box = tuple(range(at, data.draw(st.integers(at + 1, n))) for at, n in zip(starts, values.shape, strict=True))
        window, expected = windows(box), np.asarray(values[np.ix_(*box)])
        assert window.dtype == expected.dtype and np.array_equal(window, expected)
