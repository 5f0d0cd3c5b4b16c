"""What holds for all ops: on meshes, on devices, in memory, and for bad input."""

from unittest import mock

import numpy as np
import pytest

import tt_tensor as tt
from support.memory import tracing
from support.ops import ROWS, TILE, counting, stored
from tt_tensor.core import windows
from tt_tensor.core.tensor import host_storage

OPS = {
    "to_layout": lambda t, **k: tt.to_layout(t, ROWS if t.layout == TILE else TILE, **k),
    "tilize": lambda t, **k: tt.tilize(t, tile=tt.Tile([16, 16]), **k),
    "untilize": tt.untilize,
    "to_dtype": lambda t, **k: tt.to_dtype(t, tt.bfloat8_b, **k),
    "typecast": lambda t, **k: tt.typecast(t, tt.int32, **k),
    "clone": tt.clone,
    "pad": lambda t, **k: tt.pad(t, [(1, 0), (3, 2)], 0, **k),
    "Tensor.pad": lambda t, **k: t.pad([size + 32 for size in t.padded_shape], [0, 0], 0, **k),
    "pad_to_tile": lambda t, **k: t.pad_to_tile(0, **k),
    "unpad": lambda t, **k: t.unpad([1, 1], t.shape, **k),
    "unpad_from_tile": lambda t, **k: t.unpad_from_tile([t.shape[0], t.shape[1] - 1], **k),
    "slice": lambda t, **k: tt.slice(t, [1, 0], t.shape, **k),
    "reshape": lambda t, **k: t.reshape(t.shape[0] * 2, -1, **k),
    "squeeze": tt.squeeze,
    "unsqueeze": lambda t, **k: tt.unsqueeze(t, 0, **k),
    "unsqueeze_to_4D": tt.unsqueeze_to_4D,
    "permute": lambda t, **k: tt.permute(t, [1, 0], **k),
    "transpose": lambda t, **k: tt.transpose(t, 0, 1, **k),
    "concat": lambda t, **k: tt.concat([t, t], -1, **k),
}
every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)
both_layouts = pytest.mark.parametrize("layout", [ROWS, TILE])


def on_mesh(shape, dims, layout=ROWS):
    return counting(shape, layout=layout, mesh_mapper=tt.ShardTensor2dMesh(tt.MeshShape(2, 2), (2, 2), dims))


@every_op
@both_layouts
def test_on_a_mesh_an_op_runs_shard_by_shard_and_keeps_replicas_and_topology(op, layout):
    tensor = on_mesh([6, 20], (None, -1), layout)
    result = op(tensor)
    assert result.tensor_topology() == tensor.tensor_topology()
    assert len(host_storage(result).distinct()) == 2
    for before, after in zip(tt.get_device_tensors(tensor), tt.get_device_tensors(result), strict=True):
        assert stored(op(before)).tobytes() == stored(after).tobytes()


@pytest.mark.parametrize(
    ("op", "model"),
    [
        (tt.unsqueeze_to_4D, lambda x: x[None]),
        (lambda t: tt.unsqueeze(t, 2), lambda x: x[:, :, None]),
        (lambda t: tt.squeeze(tt.unsqueeze(t, 0)), lambda x: x),
        (lambda t: tt.permute(t, [2, 0, 1]), lambda x: x.transpose(2, 0, 1)),
        (lambda t: tt.reshape(t, [6, 2, 2]), lambda x: x.reshape(12, 4, 2)),
        (lambda t: t[:, 1], lambda x: x[:, 1]),
        (lambda t: t[None, :, 1:], lambda x: x[None, :, 1:]),
        (lambda t: tt.concat([t, t], 1), lambda x: np.concatenate([x, x], 1)),
    ],
)
def test_the_split_dimensions_are_followed(op, model):
    tensor = on_mesh([4, 3, 8], (0, -1))
    np.testing.assert_array_equal(tt.to_numpy(op(tensor)), model(tt.to_numpy(tensor)))


@pytest.mark.parametrize(
    "op",
    [
        lambda t: tt.reshape(t, [-1]),
        lambda t: tt.reshape(t, [1, 4, 3]),
        lambda t: tt.squeeze(t, 0),
        lambda t: t[..., 0],
        lambda t: tt.concat([t, on_mesh([1, 3, 4], (None, None))]),
        lambda t: tt.concat([t, on_mesh([2, 3, 8], (-1, 0))]),
    ],
)
def test_a_split_dimension_that_is_lost_asks_for_a_composer(op):
    result = op(on_mesh([2, 3, 8], (0, -1)))
    with pytest.raises(tt.Error, match="composer"):
        tt.to_numpy(result)


def test_an_axis_of_one_device_can_lose_its_dimension():
    tensor = counting([1, 4], mesh_mapper=tt.ShardTensor2dMesh(tt.MeshShape(1, 2), (1, 2), (0, 1)))
    assert tt.squeeze(tensor, 0).to_list() == [1, 2, 3, 4]


def test_replicas_joined_with_shards_have_the_topology_of_the_shards():
    shards = on_mesh([2, 4], (None, 1))
    assert tt.concat([on_mesh([2, 2], (None, None)), shards]).tensor_topology() == shards.tensor_topology()


@every_op
@both_layouts
def test_on_a_device_an_op_gives_the_same_bytes_and_takes_the_shared_options(op, layout):
    tensor = counting([6, 20], layout=layout)
    expected = op(tensor)
    device = tt.open_mesh_device(tt.MeshShape(1, 1), num_command_queues=2)
    try:
        source = tt.to_device(tensor, device, tt.L1_MEMORY_CONFIG)
        # ttnn's concat goes to DRAM wherever its inputs are, as the recordings of device ops show.
        assert op(source).memory_config() == (tt.DRAM_MEMORY_CONFIG if op is OPS["concat"] else tt.L1_MEMORY_CONFIG)
        result = op(source, memory_config=tt.DRAM_MEMORY_CONFIG, queue_id=1)
        assert result.spec == expected.spec
        output = tt.allocate_tensor_on_device(expected.spec, device)
        op(source, output_tensor=output)
        for each in (result, output):
            assert stored(tt.from_device(each)).tobytes() == stored(expected).tobytes()
    finally:
        tt.close_mesh_device(device)


@every_op
@both_layouts
def test_no_op_holds_a_second_copy(op, layout):
    tensor = tt.ones([1000, 1000], tt.bfloat16, layout)
    with mock.patch.object(windows, "BAND_VOLUME", 1 << 16), tracing() as peak_so_far:
        result = op(tensor)
        peak = peak_so_far()
    assert peak < result.spec.nbytes + tensor.spec.nbytes / 2


@pytest.mark.parametrize("key", [np.s_[:, 3], np.s_[..., 3]])
def test_one_row_or_column_of_each_matrix_needs_no_tiles_in_between(key):
    tensor = tt.ones([64, 128, 128], tt.bfloat16, TILE)
    with tracing() as peak_so_far:
        result = tensor[key]
        peak = peak_so_far()
    assert peak < 8 * result.spec.nbytes


@pytest.mark.parametrize("key", [np.s_[::40, ::45], np.s_[::-70, 3::-1], np.s_[5::300, ::-33]])
def test_long_steps_decode_a_band_at_a_time(key):
    values = np.arange(1_000_000, dtype=np.int32).reshape(1000, 1000)
    tensor = tt.from_numpy(values, layout=TILE)
    with mock.patch.object(windows, "BAND_VOLUME", 1 << 11), tracing() as peak_so_far:
        result = tensor[key]
        peak = peak_so_far()
    assert np.array_equal(tt.to_numpy(result), values[key])
    assert peak < values.nbytes / 10


@pytest.mark.parametrize("dtype", [tt.float32, tt.bfloat8_b])
def test_an_empty_tensor_can_have_sizes_that_numpy_cannot(dtype):
    size = 2**32 - 32
    tensor = tt.zeros([0, size, size], dtype)
    result = tt.concat([tt.untilize(tt.transpose(tensor, 1, 2)[:, 1:])] * 2)
    assert repr(result).startswith(f"Tensor([], shape=[0, {size - 1}, {size}]")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: tt.reshape(np.zeros(3), [3]), "reshape: .*ndarray"),
        (lambda t: tt.reshape(t, [7, -1]), r"reshape: .*\[4, 6\].*\[7, -1\].*24"),
        (lambda t: tt.reshape(t, [-1, -1]), "reshape: .*one may be -1"),
        (lambda t: tt.reshape(t, [-4, -6]), "reshape: "),
        (lambda t: tt.reshape(t, [4.0, 6]), r"reshape: .*4\.0"),
        (lambda t: tt.reshape(t, [5, 7], [4, 6]), "reshape: "),
        (lambda t: tt.reshape(t), "reshape: "),
        (lambda t: tt.squeeze(t, 2), "squeeze: dim 2 .*-2 to 1"),
        (lambda t: tt.unsqueeze(t, "0"), "unsqueeze: .*'0'"),
        (lambda t: tt.unsqueeze_to_4D(t.reshape(1, 1, 1, 4, 6)), "unsqueeze_to_4D: "),
        (lambda t: tt.permute(t, [0, -2]), "permute: .*repeats"),
        (lambda t: tt.permute(t, [0]), "permute: .*2 entries"),
        (lambda t: tt.transpose(t, 0, 2), "transpose: dim2 2"),
        (lambda t: tt.to_layout(t, "tile"), "to_layout: .*'tile'"),
        (lambda t: tt.to_layout(t, ROWS, tt.bfloat8_b), "to_layout: .*BFLOAT8_B"),
        (lambda t: tt.tilize(tt.to_dtype(t, tt.fp8_e4m3)), "tilize: .*FP8"),
        (lambda t: tt.tilize(t, tile=(32, 32)), "tilize: "),
        (lambda t: tt.to_dtype(t, np.float64), "to_dtype: .*float64"),
        (lambda t: tt.typecast(t), "typecast: "),
        (lambda t: tt.pad(t, [(0, -1)], 0), r"pad: .*\(0, -1\)"),
        (lambda t: tt.pad(t, [(0, 1)] * 3, 0), "pad: .*at most 2"),
        (lambda t: tt.pad(t, [0, 1], 0), "pad: .*pairs"),
        (lambda t: tt.pad(t, [(0, 1)], "0"), "pad: .*'0'"),
        (lambda t: tt.pad(t, [(0, 1)]), "pad: .*value"),
        (lambda t: t.pad([4, 6], [0, 1], 0), r"Tensor.pad: .*\[0, 1\]"),
        (lambda t: tt.tilize(t).pad([40, 40], [0, 0], 0), r"Tensor.pad: .*\[40, 40\].*\[32, 32\]"),
        (lambda t: t.unpad([0, 0], [4, 7]), r"Tensor.unpad: .*\[4, 7\]"),
        (lambda t: tt.slice(t, [0, 0], [5, 6]), "slice: 0:5:1 .*dim 0"),
        (lambda t: tt.slice(t, [0, 0], [4, 6], [1, 0]), "slice: 0:6:0"),
        (lambda t: t[4], "index 4 .*dim 0"),
        (lambda t: t[0, 0, 0], "at most 2"),
        (lambda t: t[::0], "step"),
        (lambda t: t[[0, 1]], "to_numpy"),
        (lambda t: t[True], "to_numpy"),
        (lambda t: tt.concat([]), "concat: "),
        (lambda t: tt.concat(t), "concat: .*one tensor"),
        (lambda t: tt.concat([t, t[:, :2]]), r"concat: .*\[4, 2\]"),
        (lambda t: tt.concat([t, tt.to_dtype(t, tt.int32)]), "concat: .*INT32"),
        (lambda t: tt.concat([t, on_mesh([4, 6], (None, None))]), "concat: .*different devices"),
        (lambda t: tt.concat([t, t], groups=3), "concat: groups=3"),
        (lambda t: tt.concat([t, t], groups=np.ones(2)), "concat: groups"),
        (lambda t: tt.tilize(tt.tilize(t), tile=np.array([32, 32])), "tilize: tile"),
        (lambda t: tt.zeros_like(t, np.ones(2)), "zeros_like: dtype"),
        (lambda t: tt.pad(t, [(0, 0)], "0"), "pad: .*'0'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tt.SpecError, match=message):
        call(counting([4, 6]))
