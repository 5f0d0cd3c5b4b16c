import numpy as np
import pytest
from hypothesis import strategies as st

import tt_tensor as tt
from support.ops import ROWS, TILE, assert_holds, assert_same_kind, counting, for_all, stored, tensors

AMOUNTS = st.sampled_from([0, 0, 1, 3, 16, 32])


def parts_of(size):
    aligned = st.builds(slice, st.sampled_from([0, 16, 32]), st.none() | st.integers(0, size))
    return st.slices(size) | aligned | st.just(slice(None)) | (st.integers(-size, size - 1) if size else st.nothing())


@for_all
def test_indexing(data):
    tensor = data.draw(tensors())
    key = [data.draw(parts_of(size)) for size in tensor.shape]
    if data.draw(st.booleans()):
        key.insert(data.draw(st.integers(0, len(key))), None)
    result = tensor[tuple(key)]
    assert_same_kind(result, tensor)
    assert_holds(result, tt.to_numpy(tensor)[(*key, ...)])


@for_all
def test_slice(data):
    tensor = data.draw(tensors())
    bounds = [sorted(data.draw(st.integers(0, size)) for _ in range(2)) for size in tensor.shape]
    starts, ends = [start for start, _ in bounds], [end for _, end in bounds]
    steps = [data.draw(st.sampled_from([1, 1, 2, 40])) for _ in bounds]
    assert_holds(tt.slice(tensor, starts, ends, steps), tt.to_numpy(tensor)[(*map(slice, starts, ends, steps), ...)])


@for_all
def test_pad(data):
    tensor = data.draw(tensors(min_rank=1))
    outer = [tuple(data.draw(st.integers(0, 1)) for _ in range(2)) for _ in tensor.shape[:-2]]
    padding = outer + [(data.draw(AMOUNTS), data.draw(AMOUNTS)) for _ in tensor.shape[-2:]]
    value = 0 if tensor.dtype in (tt.bfloat8_b, tt.bfloat4_b) else 3
    result = tt.pad(tensor, padding, value)
    assert_same_kind(result, tensor)
    if np.any(padding):
        assert_holds(result, np.pad(tt.to_numpy(tensor), padding, constant_values=value), pad_value=value)
    else:
        assert (result.spec, stored(result).tobytes()) == (tensor.spec, stored(tensor).tobytes())


@pytest.mark.parametrize("layout", [ROWS, TILE])
def test_padding_by_nothing_keeps_the_memory_config_where_ttnn_does(layout):
    sharded = tt.create_sharded_memory_config([64, 64], tt.CoreGrid(y=1, x=2), tt.ShardStrategy.HEIGHT)
    tensor = counting([1, 1, 64, 64], layout=layout, memory_config=sharded)
    for result in (tt.pad(tensor, [(0, 0)], 5), tt.pad(tensor, tensor.shape, [0] * 4, 5)):
        assert result.spec == tensor.spec and stored(result) is stored(tensor)
    for result in (tensor.pad(tensor.shape, [0] * 4, 5), tensor.pad_to_tile(5)):
        assert result.memory_config() == (sharded if layout == TILE else tt.DRAM_MEMORY_CONFIG)
    for result in (tt.pad(tensor, [(0, 32)], 5), tensor[:]):
        assert result.memory_config() == tt.DRAM_MEMORY_CONFIG


@for_all
def test_unpad_undoes_the_method_pad(data):
    tensor = data.draw(tensors(min_rank=2).filter(lambda t: t.volume() and t.dtype not in (tt.bfloat8_b, tt.bfloat4_b)))
    start = [data.draw(st.integers(0, 1)) for _ in tensor.shape[:-2]] + [data.draw(AMOUNTS), data.draw(AMOUNTS)]
    end = [at + size for at, size in zip(start, tensor.shape, strict=True)]
    padded_shape = [size + 1 for size in end[:-2]] + [size + 32 - size % 32 for size in end[-2:]]
    padded = tensor.pad(padded_shape, start, 3)
    assert (padded.shape, padded.padded_shape) == (tensor.shape, padded_shape)
    assert_holds(padded.unpad(start, end), tt.to_numpy(tensor))


@for_all
def test_concat(data):
    first = data.draw(tensors(min_rank=1))
    dim, parts = data.draw(st.integers(-len(first.shape), len(first.shape) - 1)), [first]
    for _ in range(data.draw(st.integers(0, 2))):
        shape = list(first.shape)
        shape[dim] = data.draw(AMOUNTS if dim % len(shape) >= len(shape) - 2 else st.integers(0, 2))
        alike = {"layout": first.layout, "tile": first.tile} if data.draw(st.integers(0, 3)) else {}
        parts.append(data.draw(tt.testing.tensors(tt.testing.specs(shape=shape, dtype=first.dtype, **alike))))
    parts = data.draw(st.permutations(parts))
    result = tt.concat(parts, dim)
    assert_same_kind(result, parts[0])
    assert_holds(result, np.concatenate([tt.to_numpy(part) for part in parts], dim))


def test_an_ellipsis_and_short_lists_stand_for_the_other_dimensions():
    tensor = counting([2, 3, 5])
    values = tt.to_numpy(tensor)
    for key in [1, ..., (..., 2), (1, ..., None), np.int64(-1), ()]:
        assert_holds(tensor[key], values[key])
    assert_holds(tt.pad(tensor, [(1, 2)], value=9), np.pad(values, [(0, 0), (0, 0), (1, 2)], constant_values=9))
    assert_holds(tt.slice(tensor, starts=[0, -2, 0], ends=[2, 3, -1], steps=[1, 1, 2]), values[:, -2:, :-1:2])


@pytest.mark.parametrize("layout", [ROWS, TILE])
def test_a_slice_that_lies_in_one_piece_shares_the_buffer(layout):
    tensor = counting([3, 64, 64], layout=layout)
    for key in [1, slice(1, None), (2, slice(32, None))]:
        assert np.shares_memory(stored(tensor[key]), stored(tensor))


def test_a_slice_leaves_none_of_the_cut_values_in_its_padding():
    tensor = counting([64, 64], layout=TILE)
    assert_holds(tt.slice(tensor, [0, 0], [40, 33], pad_value=7), tt.to_numpy(tensor)[:40, :33], pad_value=7)


def test_padding_twice_keeps_the_first_padding():
    padded = counting([1, 2]).pad([1, 3], [0, 0], 7).pad([2, 4], [0, 0], 9)
    assert padded.unpad_from_tile([2, 4]).to_list() == [[1, 2, 7, 9], [9, 9, 9, 9]]


def test_the_function_pad_with_a_padded_shape_is_the_method():
    tensor = counting([3, 5])
    by_method = tensor.pad([4, 8], [1, 1], 7)
    by_name = tt.pad(tensor, output_padded_shape=[4, 8], input_tensor_start=[1, 1], value=7)
    for result in (tt.pad(tensor, [4, 8], [1, 1], 7), by_name):
        assert result.spec == by_method.spec
        assert stored(result).tobytes() == stored(by_method).tobytes()


@pytest.mark.parametrize("shape", [[], [5], [3, 40], [2, 0, 3]])
def test_pad_to_tile_and_back(shape):
    tensor = counting(shape)
    padded = tensor.pad_to_tile(7)
    assert padded.padded_shape == tt.to_layout(tensor, TILE).padded_shape
    assert_holds(padded, tt.to_numpy(tensor), pad_value=7)
    assert_holds(padded.unpad_from_tile(shape), tt.to_numpy(tensor))


@pytest.mark.parametrize("padding", [[(0, 2)], [(2, 0)]])
def test_a_pad_value_that_flattens_block_floats_is_refused_unless_allowed(padding):
    with pytest.raises(tt.ConversionError, match="1 would become 0"):
        tt.pad(counting([1, 3], tt.bfloat8_b), padding, 1000)
    with tt.allow_flattening(), pytest.warns(tt.PrecisionWarning):
        tt.pad(counting([1, 3], tt.bfloat8_b), padding, 1000)


@pytest.mark.parametrize("layout", [ROWS, TILE])
@pytest.mark.parametrize("padding", [[(0, 2)], [(2, 0)]])
@pytest.mark.parametrize("value", [-1, 256, float("nan")])
def test_a_pad_value_never_wraps(layout, padding, value):
    with pytest.raises(tt.ConversionError, match=r"^pad: "):
        tt.pad(counting([1, 3], tt.uint8, layout), padding, value)
