import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tt_tensor as tt
from support.devices import L1, cores, counting, sharded, used


@pytest.fixture
def device():
    return tt.open_device(0)


def test_an_op_on_a_device_tensor_stays_there_and_is_no_transfer(device):
    values = counting(3, 40)
    held = tt.from_numpy(values, device=device)
    before = device.transfer_stats()
    result = tt.permute(held, (1, 0), memory_config=tt.L1_MEMORY_CONFIG)
    assert device.transfer_stats() == before
    assert (result.device(), result.memory_config()) == (device, tt.L1_MEMORY_CONFIG)
    assert np.array_equal(tt.to_numpy(result), values.T)


def test_an_op_works_shard_by_shard_on_a_mesh():
    mesh, values = tt.open_mesh_device(tt.MeshShape(1, 4)), counting(3, 8)
    held = tt.from_numpy(values, device=mesh, mesh_mapper=tt.ShardTensorToMesh(mesh, 1))
    assert np.array_equal(tt.to_numpy(tt.permute(held, (1, 0))), values.T)
    assert tt.to_numpy(tt.permute(tt.get_device_tensors(held)[3], (1, 0))).tolist() == values.T[6:].tolist()


@pytest.mark.parametrize("place", [lambda tensor, device: tensor, tt.Tensor.to], ids=["host", "device"])
def test_an_op_fills_an_output_tensor_in_its_own_memory_config(device, place):
    values, config = counting(20, 2), sharded("WIDTH", cores(0, 0, 2, 0), [2, 8])
    source, output = (
        place(tt.from_numpy(values), device),
        place(tt.zeros([2, 20], tt.int32, memory_config=config), device),
    )
    before = used(device), used(device, L1)
    assert tt.permute(source, (1, 0), output_tensor=output) is output
    assert (output.memory_config(), (used(device), used(device, L1))) == (config, before)
    with pytest.raises(tt.SpecError, match=r"output_tensor is \[2, 20\] INT32 in rows, but the data is \[20, 2\]"):
        tt.clone(source, output_tensor=output)
    with pytest.raises(tt.SpecError, match="leave one of them out"):
        tt.permute(source, (1, 0), output_tensor=output, memory_config=tt.DRAM_MEMORY_CONFIG)
    assert np.array_equal(tt.to_numpy(output), values.T)


def test_an_op_refuses_tensors_in_different_places(device):
    host = tt.ones([2])
    for inputs in ([host, host.to(device)], [host.to(device), host.to(tt.open_device(0))]):
        with pytest.raises(tt.DeviceError, match="concat: the tensors are on"):
            tt.concat(inputs, 0)
    with pytest.raises(tt.DeviceError, match="the host"):
        tt.clone(host.to(device), output_tensor=host)


def test_to_memory_config_moves_pages_and_shares_when_it_need_not(device):
    values, config = counting(4, 40, dtype=np.float32), sharded("WIDTH", cores(0, 0, 3, 0), [4, 16])
    held = tt.from_numpy(values, device=device)
    in_l1 = tt.to_memory_config(held, config)
    back = tt.to_memory_config(in_l1, tt.DRAM_MEMORY_CONFIG, tt.bfloat16)
    assert {page.core.x for page in in_l1.buffer_pages()} == {0, 1, 2}
    assert (back.dtype, back.padded_shape) == (tt.bfloat16, held.padded_shape)
    assert np.array_equal(tt.to_numpy(back, np.float32), values)
    assert tt.to_memory_config(in_l1, config).buffer_address() == in_l1.buffer_address()


def test_to_spec_converts_before_it_writes_and_then_does_nothing(device):
    values, spec = counting(8, 8, dtype=np.float32), tt.default_spec([8, 8], tt.bfloat8_b)
    held = tt.to_spec(tt.from_numpy(values), spec, device)
    assert tt.to_spec(held, spec, device) is tt.to_spec(held, spec) is held
    rows = tt.to_spec(held, tt.TensorSpec([8, 8], tt.float32, tt.ROW_MAJOR_LAYOUT, L1))
    assert (held.spec, rows.device(), device.transfer_stats()) == (spec, device, tt.TransferStats(1088, 0))
    assert np.array_equal(tt.to_numpy(rows), values)


def test_to_spec_moves_a_tensor_between_meshes(device):
    mesh = tt.open_mesh_device(tt.MeshShape(2, 4))
    replicas = tt.from_numpy(counting(3), device=mesh)
    moved = tt.to_spec(replicas, replicas.spec, device)
    assert (moved.device(), moved.to_list()) == (device, [0, 1, 2])
    shards = tt.from_numpy(np.zeros(8, np.int32), device=mesh, mesh_mapper=tt.ShardTensorToMesh(mesh, 0))
    with pytest.raises(tt.DeviceError, match="redistribute"):
        tt.to_spec(shards, shards.spec, device)


def test_to_spec_loses_nothing_in_silence(device):
    with pytest.raises(tt.SpecError, match=r"shape \[3\] and the tensor \[2\]"):
        tt.to_spec(tt.ones([2]), tt.default_spec([3], tt.bfloat16))
    with pytest.raises(tt.ConversionError, match="300"):
        tt.to_spec(tt.from_numpy(np.int32([300])), tt.default_spec([1], tt.uint8), device)


def test_to_host_untilizes_on_request(device):
    held = tt.from_numpy(counting(3, 5), layout=tt.TILE_LAYOUT, device=device)
    tiles, rows = tt.to_host(held), tt.to_host(held, untilize=True)
    assert (tiles.layout, rows.layout, rows.device()) == (tt.TILE_LAYOUT, tt.ROW_MAJOR_LAYOUT, None)
    assert rows.to_list() == counting(3, 5).tolist()
    assert tt.to_host(rows, untilize=True) is rows


def test_the_second_program_of_the_example_moves_no_weight_byte(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "reuse_weights.py"), run_name="__main__")
    figures = re.findall(r"(\d+) weight bytes written, (\d+) in all", capsys.readouterr().out)
    weights, row = 2 * 256 * (1024 + 32), 2 * 256
    assert [tuple(map(int, pair)) for pair in figures] == [(weights, weights + 64 * row), (0, 32 * row)]
