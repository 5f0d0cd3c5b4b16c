"""What ops give on a device, where a chip differs from the host."""

from types import SimpleNamespace

import numpy as np
import pytest

import tt_tensor as tt
from tt_tensor.core.chip import as_on_chip
from tt_tensor.core.tensor import host_storage
from tt_tensor.device.boards import BOARDS

# Under the exponent of 100, the first two are ties, and the third becomes one when it is rounded to six bits first.
ROW = [100, 0.5, 2.5, 2.484375]
ON_HOST, ONCE, TWICE = [100, 0, 2, 2], [100, 1, 3, 2], [100, 1, 3, 3]
# A tie between two bfloat16 values whose lower is even, and a value just below the next one.
WIDE = [257, 257.9]
WIDE_REGISTERS = SimpleNamespace(fp32_dest_acc_en=True)


@pytest.fixture
def device():
    with tt.manage_device(0) as opened:
        yield opened


def tiled(values, dtype, device=None, **options):
    return tt.from_numpy(np.atleast_2d(values), dtype, layout=tt.TILE_LAYOUT, device=device, **options)


def first_row(tensor, count=4):
    return tt.to_numpy(tensor)[0, :count].tolist()


def blank(like, dtype):
    return tt.zeros(like.shape, dtype, tt.TILE_LAYOUT, like.device())


CONVERSIONS = {
    "typecast": (tt.typecast, ONCE, [256, 258]),
    "to_spec": (lambda x, dtype: tt.to_spec(x, tt.default_spec(x.shape, dtype)), ONCE, [256, 258]),
    "tilize": (lambda x, dtype: tt.tilize(tt.untilize(x), dtype=dtype), TWICE, [258, 258]),
    "padded": (lambda x, dtype: tt.tilize_with_zero_padding(tt.untilize(x), output_dtype=dtype), TWICE, [258, 258]),
    "clone": (lambda x, dtype: tt.clone(x, dtype=dtype), TWICE, [256, 256]),
    "wide clone": (lambda x, dtype: tt.clone(x, dtype=dtype, compute_kernel_config=WIDE_REGISTERS), TWICE, [258, 258]),
    "assign": (lambda x, dtype: tt.assign(x, dtype=dtype), TWICE, [256, 256]),
    "copy": (lambda x, dtype: tt.copy(x, blank(x, dtype)), TWICE, [256, 256]),
    "to_memory_config": (lambda x, dtype: tt.to_memory_config(x, tt.L1_MEMORY_CONFIG, dtype), TWICE, [256, 256]),
}


@pytest.mark.parametrize(("convert", "packed", "narrowed"), CONVERSIONS.values(), ids=CONVERSIONS)
def test_an_op_takes_its_own_rounding_on_a_device_and_the_hosts_elsewhere(device, convert, packed, narrowed):
    assert first_row(convert(tiled(ROW, tt.bfloat16, device), tt.bfloat8_b)) == packed
    assert first_row(convert(tiled(WIDE, tt.float32, device), tt.bfloat16)) == narrowed
    assert first_row(convert(tiled(ROW, tt.bfloat16), tt.bfloat8_b)) == ON_HOST
    assert first_row(convert(tiled(WIDE, tt.float32), tt.bfloat16)) == [256, 258]
    with as_on_chip(BOARDS["n150"]):
        assert first_row(convert(tiled(ROW, tt.bfloat16), tt.bfloat8_b)) == packed


@pytest.mark.parametrize(
    ("board", "shape", "expected"),
    [
        ("n150", (32, 64), TWICE),
        ("p150", (32, 64), ONCE),
        ("p150", (32, 32), TWICE),
        ("p150", (32, 2048), TWICE),
        ("p150", (64, 2048), ONCE),
    ],
)
def test_blackhole_tilizes_precisely_where_a_core_gets_several_tiles_across(board, shape, expected):
    with tt.manage_device(0, board=board) as device:
        rows = tt.from_numpy(np.resize(np.float32(ROW), shape), tt.bfloat16, device=device)
        assert first_row(tt.to_layout(rows, tt.TILE_LAYOUT, tt.bfloat8_b)) == expected


def test_typecast_truncates_to_four_bits_and_rounds_to_uint16(device):
    assert first_row(tt.typecast(tiled([7, 1.875, 0.875, -2.75], tt.bfloat16, device), tt.bfloat4_b)) == [7, 1, 0, -2]
    for dtype in (tt.float32, tt.bfloat8_b):
        assert first_row(tt.typecast(tiled([10.5, 0.25, -0.75], dtype, device), tt.uint16)) == [11, 0, 0]
    assert first_row(tt.typecast(tiled([257, -257], tt.int32, device), tt.bfloat16)) == [258, -258]


def test_threads_regroup_as_a_chip_does(device, monkeypatch):
    monkeypatch.setattr("tt_tensor.core.windows.BAND_VOLUME", 1024)
    columns = tiled(np.resize(np.float32([100, 0.5, 2.5, 0]), (128, 128)).T, tt.bfloat8_b, device)
    with pytest.warns(tt.PrecisionWarning, match="regroups"):
        turned = tt.transpose(columns, 0, 1)
    assert np.array_equal(tt.to_numpy(turned), np.resize([100, 1, 3, 0], (128, 128)))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ONCE),
        ({"memory_config": tt.L1_MEMORY_CONFIG}, ONCE),
        ({"enable_bfloat_opt": False}, ON_HOST),
        ({"preserve_nan_values": True}, ON_HOST),
        ({"mesh_mapper": None}, ON_HOST),
        ({"device": None}, ON_HOST),
        ({"tile": tt.Tile([16, 32])}, ON_HOST),
    ],
)
def test_from_numpy_converts_on_the_chip_where_ttnn_does(device, changes, expected):
    options = {"device": device, "mesh_mapper": tt.ReplicateTensorToMesh(device), "enable_bfloat_opt": True} | changes
    assert first_row(tt.from_numpy(np.float32([ROW]), tt.bfloat8_b, **options)) == expected


def test_from_numpy_converts_on_the_host_what_the_chip_has_no_room_for():
    with tt.manage_device(0, worker_l1_size=4096) as device:
        options = {"mesh_mapper": tt.ReplicateTensorToMesh(device), "memory_config": tt.L1_MEMORY_CONFIG}
        tensor = tt.from_numpy(np.float32([ROW]), tt.bfloat8_b, device=device, enable_bfloat_opt=True, **options)
        assert first_row(tensor) == ON_HOST


@pytest.mark.parametrize(
    ("cut", "model", "dtype"),
    [
        (lambda x: x[:5, :7], lambda x: x[:5, :7], tt.bfloat8_b),
        (lambda x: x[32:, 32:], lambda x: x[32:, 32:], tt.bfloat8_b),
        (lambda x: x[:, 5:], lambda x: x[:, 5:], tt.bfloat16),
        (lambda x: x[1], lambda x: x[1], tt.bfloat16),
        (lambda x: x[0][32:], lambda x: x[0, 32:], tt.bfloat16),
        (lambda x: tt.split(x, 16, 1)[1], lambda x: x[:, 16:32], tt.bfloat16),
        (lambda x: tt.chunk(x, 2, 1)[1], lambda x: x[:, 32:], tt.bfloat8_b),
        (lambda x: tt.concat([x, x], 0), lambda x: np.vstack([x, x]), tt.bfloat16),
        (lambda x: tt.concat([x, x], 1), lambda x: np.hstack([x, x]), tt.bfloat8_b),
        (lambda x: tt.stack([x, x], 0), lambda x: np.stack([x, x]), tt.bfloat8_b),
        (lambda x: tt.stack([x, x], 2), lambda x: np.stack([x, x], 2), tt.bfloat16),
        (lambda x: tt.roll(x, 3, 0), lambda x: np.roll(x, 3, 0), tt.bfloat16),
        (lambda x: tt.roll(x, 32, 1), lambda x: np.roll(x, 32, 1), tt.bfloat8_b),
        (lambda x: tt.roll(x, 3), lambda x: np.roll(x, 3), tt.bfloat16),
        (lambda x: tt.roll(x, 32), lambda x: np.roll(x, 32), tt.bfloat8_b),
        (lambda x: tt.roll(tt.reshape(x, [-1]), 32, 0), lambda x: np.roll(x.ravel(), 32), tt.bfloat16),
        (lambda x: tt.concat([tt.reshape(x, [-1])] * 2), lambda x: np.tile(x.ravel(), 2), tt.bfloat16),
    ],
)
def test_bfloat8_b_that_is_cut_through_its_tiles_becomes_bfloat16(device, cut, model, dtype):
    tensor = tiled(np.random.default_rng(0).standard_normal((40, 64), np.float32), tt.bfloat8_b, device)
    result = cut(tensor)
    assert result.dtype is dtype
    assert np.array_equal(tt.to_numpy(result).astype(np.float32), model(tt.to_numpy(tensor)))


@pytest.mark.parametrize(
    ("call", "shard"),
    [
        (lambda x: tt.split(x, 64, 0)[1], [32, 128]),
        (lambda x: tt.split(x, 32, 1)[1], [64, 32]),
        (lambda x: tt.split(x, 32, 0)[1], None),
        (lambda x: tt.split(x, [32, 96], 1)[1], None),
        (lambda x: tt.chunk(x, 4, 0)[1], [32, 128]),
        (lambda x: tt.repeat_interleave(x, 1, 0), [64, 128]),
        (lambda x: tt.repeat_interleave(x, 2, 0), None),
    ],
)
def test_a_result_keeps_height_shards_or_goes_to_dram_as_in_ttnn(device, call, shard):
    config = tt.create_sharded_memory_config([128, 128], tt.CoreGrid(x=2, y=1), tt.ShardStrategy.HEIGHT)
    memory = call(tiled(np.zeros((128, 128)), tt.bfloat16, device, memory_config=config)).memory_config()
    assert memory == tt.DRAM_MEMORY_CONFIG if shard is None else memory.shard_spec.shape == shard


def test_rows_that_shards_do_not_divide_arrive_whole_with_a_warning(device):
    values = np.arange(1, 13, dtype=np.int32).reshape(2, 6)
    shards = tt.ShardSpec(tt.num_cores_to_corerangeset(2, tt.CoreCoord(8, 8), True), [2, 4])
    config = tt.MemoryConfig(tt.TensorMemoryLayout.WIDTH_SHARDED, tt.BufferType.L1, shards)
    with pytest.warns(UserWarning, match=r"to_device: .* ttnn scrambles .* use from_torch"):
        assert tt.to_device(tt.from_numpy(values), device, config).to_list() == values.tolist()
    assert tt.from_numpy(values, device=device, memory_config=config).to_list() == values.tolist()


def test_a_device_shares_a_tensors_bytes_but_keeps_no_larger_buffer_alive(device):
    host = tt.from_numpy(np.arange(4096, dtype=np.int32).reshape(64, 64))
    (whole,) = host_storage(host).distinct()
    for tensor, is_shared in ((host, True), (host[:2], False)):
        (held,) = host_storage(tensor.to(device).cpu()).distinct()
        assert np.shares_memory(held, whole) == is_shared
