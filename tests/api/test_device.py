import copy

import numpy as np
import pytest
from hypothesis import given, settings

import tt_tensor as tt
from support.devices import DRAM_BASE, L1, byte_spec, cores, counting, raw_page, sharded, used
from tt_tensor import testing


@pytest.fixture
def device():
    return tt.open_device(0)


@pytest.fixture
def mesh():
    return tt.open_mesh_device(tt.MeshShape(2, 4))


def stored(tensor, at=(0, 0)):
    return bytes(tensor.host_buffer().get_shard(tt.MeshCoordinate(at)))


def shard_values(tensor):
    return [tt.to_numpy(shard).tolist() for shard in tt.get_device_tensors(tensor)]


@settings(max_examples=60)
@given(testing.tensors())
def test_any_tensor_comes_back_with_the_same_bytes(host):
    back = host.to(tt.open_device(0, board="p150")).cpu()
    assert (back.spec, stored(back)) == (host.spec, stored(host))


def test_the_pages_in_the_banks_are_the_tiles_of_the_host(device):
    host = tt.from_numpy(counting(40, 70, dtype=np.float32), tt.bfloat8_b)
    held = tt.to_device(host, device)
    assert b"".join(raw_page(device, page, 1088).tobytes() for page in held.buffer_pages()) == stored(host)
    assert device.transfer_stats().bytes_written == 6 * 1088


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0)])
@pytest.mark.parametrize("layout", [tt.ROW_MAJOR_LAYOUT, tt.TILE_LAYOUT])
def test_scalars_and_empty_tensors_make_the_trip(device, shape, layout):
    values = np.full(shape, 5, np.int32)
    held = tt.from_numpy(values, layout=layout, device=device)
    assert np.array_equal(tt.to_numpy(held), values)
    assert len(held.buffer_pages()) == values.size


def test_the_function_defaults_to_dram_and_the_method_keeps_the_memory_config(device):
    host = tt.from_numpy(counting(2, 8), memory_config=tt.L1_MEMORY_CONFIG)
    assert tt.to_device(host, device).memory_config() == tt.DRAM_MEMORY_CONFIG
    assert host.to(device).memory_config() == tt.L1_MEMORY_CONFIG
    assert host.to(tt.TILE_LAYOUT).layout == host.to(target_layout=tt.TILE_LAYOUT).layout == tt.TILE_LAYOUT
    both = host.to(device, target_layout=tt.TILE_LAYOUT)
    assert (both.device(), both.layout) == (device, tt.TILE_LAYOUT)


def test_rows_are_padded_for_their_shards_as_in_ttnn(device):
    values = counting(4, 40)
    with pytest.warns(UserWarning, match="scrambles"):
        held = tt.to_device(tt.from_numpy(values), device, sharded("WIDTH", cores(0, 0, 3, 0), [4, 16]))
    again = tt.to_device(held.cpu(), device)
    assert list(held.padded_shape) == list(again.padded_shape) == [4, 48]
    assert np.array_equal(tt.to_numpy(held), values) and np.array_equal(tt.to_numpy(again), values)


def test_every_constructor_takes_a_device(device, tmp_path):
    tt.dump_tensor(tmp_path / "ones.tensorbin", tt.ones([2], memory_config=tt.L1_MEMORY_CONFIG))
    loaded = tt.load_tensor(tmp_path / "ones.tensorbin", device=device)
    assert loaded.memory_config() == tt.L1_MEMORY_CONFIG
    for tensor in (
        loaded,
        tt.ones([2], device=device),
        tt.full([2], 1.0, device=device),
        tt.from_numpy([1, 1], device=device),
    ):
        assert tensor.device() is device and tensor.to_list() == [1, 1]


def test_a_tensor_says_where_it_is(device):
    config = sharded("HEIGHT", cores(0, 0, 1, 0), [1, 8])
    host = tt.from_numpy(counting(2, 8), memory_config=config)

    def answers(tensor):
        on_device = tt.is_tensor_storage_on_device(tensor), tt.has_storage_type_of(tensor, tt.DEVICE_STORAGE_TYPE)
        return *on_device, tt.is_sharded(tensor), tt.get_memory_config(tensor), tensor.devices()

    assert answers(host) == (False, False, False, None, [None])
    assert answers(host.to(device)) == (True, True, True, config, [device])
    assert tt.from_device(host) is host
    with pytest.raises(tt.DeviceError, match=r"buffer_address: .* on the host"):
        host.buffer_address()


def test_a_plain_tensor_is_replicated_on_a_mesh(mesh):
    held = tt.from_numpy(counting(3), device=mesh)
    assert held.tensor_topology().distribution_shape() == tt.MeshShape([8])
    assert shard_values(held) == [[0, 1, 2]] * 8
    assert tt.to_numpy(held).tolist() == [0, 1, 2]
    assert mesh.transfer_stats().bytes_written == 8 * 12


def test_each_chip_holds_its_own_shard_at_the_same_address(mesh):
    values = counting(4, 8)
    held = tt.from_numpy(values, device=mesh, mesh_mapper=tt.ShardTensor2dMesh(mesh, (2, 4), (0, 1)))
    assert np.array_equal(tt.to_numpy(held), values)
    assert mesh.read_bank(1, DRAM_BASE, 8, coord=(1, 2)).view(np.int32).tolist() == values[3, 4:6].tolist()


def test_shards_need_chips_at_their_coordinates(mesh):
    pair = tt.from_numpy(counting(2), mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 2), 0))
    assert pair.to(mesh).device_coords() == [tt.MeshCoordinate(0, 0), tt.MeshCoordinate(0, 1)]
    line = tt.from_numpy(counting(8), mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, 8), 0))
    with pytest.raises(tt.DeviceError, match=r"no chip for its shard at \[0, 4\]"):
        line.to(mesh)


def test_a_refused_write_on_a_submesh_leaves_nothing_behind(mesh):
    part = mesh.create_submesh(tt.MeshShape(1, 2), tt.MeshCoordinate(1, 2))
    weights = tt.from_numpy(counting(4), device=mesh)
    with pytest.raises(tt.DeviceError, match="would overwrite") as kept:
        tt.ones([4], device=part)
    assert kept.traceback and used(part) == 0
    assert tt.to_numpy(weights).tolist() == [0, 1, 2, 3]
    assert tt.ones([4], device=part, memory_config=tt.L1_MEMORY_CONFIG).device() is part


def test_copying_in_place_keeps_the_address_and_takes_the_topology(mesh):
    held = tt.allocate_tensor_on_device([1], tt.int32, tt.ROW_MAJOR_LAYOUT, mesh, tt.L1_MEMORY_CONFIG)
    address = held.buffer_address()
    tt.copy_host_to_device_tensor(tt.from_numpy(counting(8), mesh_mapper=tt.ShardTensorToMesh(mesh, 0)), held)
    host = tt.allocate_tensor_on_host(tensor_spec=held.spec, mesh_device=mesh)
    earlier = tt.get_device_tensors(host)[5]
    tt.copy_device_to_host_tensor(held, host)
    assert (held.buffer_address(), host.to_list(), earlier.to_list()) == (address, list(range(8)), [0])


def test_copying_to_one_chip_spares_the_others(mesh):
    held = tt.from_numpy(np.int32([1]), device=mesh)
    tt.copy_host_to_device_tensor(tt.from_numpy(np.int32([9])), tt.get_device_tensors(held)[5])
    assert shard_values(held) == [[1]] * 5 + [[9]] + [[1]] * 2
    with pytest.raises(tt.SpecError, match="differs"):
        tt.to_numpy(held)


@pytest.mark.parametrize(
    "other", [tt.zeros([3], tt.int32), tt.zeros([2], tt.uint32), tt.zeros([2], tt.int32, tt.TILE_LAYOUT)]
)
def test_copying_between_different_kinds_is_refused(device, other):
    held = tt.from_numpy(counting(2), device=device)
    with pytest.raises(tt.SpecError, match="allocate it to match"):
        tt.copy_host_to_device_tensor(other, held)
    with pytest.raises(tt.SpecError, match="allocate it to match"):
        tt.copy_device_to_host_tensor(held, other)
    with pytest.raises(tt.DeviceError, match="order of the arguments"):
        tt.copy_host_to_device_tensor(held, other)
    assert held.to_list() == [0, 1]


@pytest.mark.parametrize(
    "share", [lambda t: tt.to_device(t, t.device()), lambda t: tt.get_device_tensors(t)[0], copy.copy]
)
def test_only_force_frees_a_shared_buffer(device, share):
    first = tt.ones([2], device=device)
    second = share(first)
    first.deallocate()
    assert first.is_allocated()
    del first
    assert second.to_list() == [1, 1]
    third = share(second)
    tt.deallocate(second)
    assert (third.is_allocated(), used(device), list(third.shape)) == (False, 0, [2])


@pytest.mark.parametrize(
    ("end", "complaint"), [(tt.Tensor.deallocate, "deallocated"), (lambda t: tt.close_device(t.device()), "closed")]
)
@pytest.mark.parametrize(
    "use",
    [
        tt.from_device,
        tt.to_numpy,
        tt.clone,
        tt.visualize_tensor,
        tt.Tensor.buffer_pages,
        tt.Tensor.buffer_page_size,
        lambda t: tt.to_device(t, t.device()),
        lambda t: tt.to_spec(t, t.spec),
        lambda t: tt.to_memory_config(t, t.memory_config()),
        lambda t: tt.copy_host_to_device_tensor(tt.ones([2]), t),
    ],
)
def test_a_tensor_that_is_gone_is_refused(device, end, complaint, use):
    tensor = tt.ones([2], device=device)
    end(tensor)
    with pytest.raises(tt.DeviceError, match=complaint):
        use(tensor)
    tt.deallocate(tensor)


@pytest.mark.parametrize(
    "transfer",
    [
        lambda host, held, queue: tt.to_device(host, held.device(), queue_id=queue),
        lambda host, held, queue: tt.to_device(host, held.device(), cq_id=queue),
        lambda host, held, queue: tt.from_device(held, queue_id=queue),
        lambda host, held, queue: held.cpu(False, queue),
        lambda host, held, queue: tt.copy_host_to_device_tensor(host, held, queue),
        lambda host, held, queue: tt.copy_device_to_host_tensor(held, host, cq_id=queue),
        lambda host, held, queue: tt.to_layout(held, tt.TILE_LAYOUT, queue_id=queue),
        lambda host, held, queue: tt.synchronize_device(held.device(), queue),
    ],
)
def test_a_transfer_takes_only_a_queue_that_was_opened(transfer):
    host = tt.ones([2])
    transfer(host, host.to(tt.open_device(0, num_command_queues=2)), tt.QueueId(1))
    with pytest.raises(tt.DeviceError, match="no command queue 1"):
        transfer(host, host.to(tt.open_device(0)), 1)


def test_a_good_queue_id_does_not_hide_a_bad_cq_id(device):
    host = tt.ones([2])
    with pytest.raises(tt.DeviceError, match="no command queue 5"):
        tt.to_device(host, device, queue_id=0, cq_id=5)
    with pytest.raises(tt.DeviceError, match="no command queue 5"):
        tt.from_device(host.to(device), queue_id=0, cq_id=5)


def test_wrong_arguments_are_named(device):
    host = tt.ones([2])
    with pytest.raises(tt.DeviceError, match="to_device: expected a device"):
        tt.to_device(host, tt.MeshShape(1, 1))
    with pytest.raises(tt.DeviceError, match="another device"):
        tt.to_device(host.to(device), tt.open_device(0))
    with pytest.raises(tt.SpecError, match="to_device: memory_config"):
        tt.to_device(host, device, "L1")
    with pytest.raises(tt.SpecError, match="allocate_tensor_on_device: no form of it takes"):
        tt.allocate_tensor_on_device([2], device)


def test_extract_shard_gives_what_a_core_holds(device):
    values, grid = counting(64, 96), cores(1, 1, 2, 2)
    config = sharded("BLOCK", grid, [32, 64], L1, tt.ShardOrientation.COL_MAJOR)
    held = tt.from_numpy(values, layout=tt.TILE_LAYOUT, memory_config=config, device=device)
    assert np.array_equal(tt.to_numpy(held.extract_shard(tt.CoreCoord(2, 1))), values[None, None, 32:, :64])
    assert np.array_equal(tt.to_numpy(held.extract_shard(core_id=1))[0, 0, :, :32], values[:32, 64:])
    for core in (tt.CoreCoord(0, 0), 4, -1):
        with pytest.raises(tt.DeviceError, match="holds no shard"):
            held.extract_shard(core)
    with pytest.raises(tt.DeviceError, match="interleaved"):
        tt.ones([2], device=device).extract_shard(0)


def test_extract_shard_stacks_the_shards_of_one_core(device):
    values = counting(6, 5, dtype=np.uint8)
    spec = byte_spec([6, 5], tt.MemoryConfig(L1, tt.NdShardSpec([2, 5], cores(0, 0, 1, 0))))
    held = tt.from_numpy(values, spec=spec, device=device)
    assert np.array_equal(tt.to_numpy(held.extract_shard(0)), values.reshape(3, 2, 5)[::2])
    assert np.array_equal(tt.to_numpy(held.extract_shard(1)), values[None, 2:4])
