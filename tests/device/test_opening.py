import copy
import pickle

import pytest

import tt_tensor as tt
from support.devices import DRAM, L1, L1_SMALL


@pytest.mark.parametrize(
    ("shape", "board"),
    [
        ((1, 1), "n150"),
        ((2, 1), "n300"),
        ((2, 2), "t3k"),
        ((4, 2), "t3k"),
        ((1, 8), "t3k"),
        ((8,), "t3k"),
        ((3, 3), "galaxy"),
        ((4, 8), "galaxy"),
        ((1, 32), "galaxy"),
    ],
)
def test_the_default_board_is_the_smallest_that_holds_the_mesh(shape, board):
    mesh = tt.open_mesh_device(tt.MeshShape(shape))
    assert (mesh.board, tuple(mesh.shape)) == (board, shape)
    assert len(set(mesh.get_device_ids())) == mesh.get_num_devices() == mesh.shape.mesh_size()


@pytest.mark.parametrize(
    ("board", "arch", "chips", "grid", "banks"),
    [
        ("n300", "WORMHOLE_B0", 2, (8, 8), 12),
        ("galaxy", "WORMHOLE_B0", 32, (8, 9), 12),
        ("p100", "BLACKHOLE", 1, (11, 10), 7),
        ("p300", "BLACKHOLE", 2, (11, 10), 8),
        ("p150x4", "BLACKHOLE", 4, (11, 10), 8),
        ("p150x8", "BLACKHOLE", 8, (12, 10), 8),
        ("bh-galaxy", "BLACKHOLE", 32, (12, 10), 8),
    ],
)
def test_a_board_answers_what_model_code_asks(board, arch, chips, grid, banks):
    mesh = tt.open_mesh_device(board=board)
    assert (type(mesh).__name__, mesh.arch().name, mesh.get_num_devices()) == ("MeshDevice", arch, chips)
    assert mesh.compute_with_storage_grid_size() == tt.CoreCoord(*grid)
    assert mesh.core_grid == tt.CoreGrid(x=grid[0], y=grid[1])
    assert mesh.dram_grid_size() == tt.CoreCoord(banks, 1)
    assert mesh.id() != tt.open_mesh_device(board=board).id()


def test_chips_are_chosen_by_id_or_offset():
    assert tt.open_device(device_id=3).get_device_ids() == [3]
    assert tt.open_mesh_device(tt.MeshShape(1, 2), physical_device_ids=[5, 1]).get_device_ids() == [5, 1]
    mesh = tt.open_mesh_device(tt.MeshShape(1, 2), offset=tt.MeshCoordinate(1, 1))
    assert (mesh.board, mesh.get_device_ids(), mesh.get_device_id(tt.MeshCoordinate(0, 1))) == ("t3k", [5, 6], 6)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"trace_region_size": 100000}, {DRAM: 1072676800, tt.BufferType.TRACE: 16384}),
        ({"worker_l1_size": 1000016, "l1_small_size": 1000}, {L1: 998976, L1_SMALL: 1024}),
        ({"l1_small_size": 1393280}, {L1: 32, L1_SMALL: 1393280}),
    ],
)
def test_regions_have_the_sizes_that_ttnn_reports(options, sizes):
    device = tt.open_device(0, **options)
    assert {region: tt.get_memory_view(device, region).total_bytes_per_bank for region in sizes} == sizes


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"mesh_shape": (3, 3), "board": "t3k"}, "does not fit t3k"),
        ({"mesh_shape": (1, 33)}, "no board holds"),
        ({"mesh_shape": (2, 2, 2)}, "no board holds"),
        ({"mesh_shape": (1, 2), "offset": (1, 3), "board": "t3k"}, "does not fit"),
        ({"mesh_shape": (1, 2), "physical_device_ids": [1, 1]}, "different ones"),
        ({"physical_device_ids": [1], "board": "n150"}, "from 0 to 0"),
        ({"board": "n450"}, "choose one of n150"),
        ({"board": ["n150"]}, "no board"),
        ({"l1_small_size": 1393312}, "l1_small_size is 1393312"),
        ({"l1_small_size": -1}, "l1_small_size is -1"),
        ({"worker_l1_size": 2**21}, "worker_l1_size"),
        ({"trace_region_size": 2**40}, "trace_region_size"),
        ({"num_command_queues": 3}, "from 1 to 2"),
        ({"num_command_queues": "1"}, "whole number"),
        ({"dispatch_core_config": object()}, "only the default"),
    ],
)
def test_what_cannot_be_opened_is_refused(options, complaint):
    with pytest.raises(tt.DeviceError, match=complaint):
        tt.open_mesh_device(**options)


@pytest.mark.parametrize("manager", [lambda: tt.manage_device(device_id=0), lambda: tt.create_mesh_device((1, 2))])
def test_a_context_manager_closes_its_device_after_an_error(manager):
    with pytest.raises(KeyError), manager() as device:
        buffer = tt.allocate_buffer(device.create_submesh(tt.MeshShape(1, 1)), num_pages=1, page_size=4)
        raise KeyError
    assert not buffer.is_allocated()
    for call in (
        buffer.read,
        lambda: tt.allocate_buffer(device, num_pages=1, page_size=4),
        lambda: tt.get_memory_view(device, DRAM),
        lambda: tt.synchronize_device(device),
        lambda: device.create_submesh(tt.MeshShape(1, 1)),
        lambda: device.read_bank(0, 0, 4, coord=(0, 0)),
    ):
        with pytest.raises(tt.DeviceError, match="closed"):
            call()
    tt.close_device(device)


def test_submeshes_name_their_parents_chips():
    mesh = tt.open_mesh_device(tt.MeshShape(2, 4))
    parts = mesh.create_submeshes(tt.MeshShape(2, 2))
    assert [part.get_device_ids() for part in parts] == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert parts[1].create_submesh(tt.MeshShape(1, 2), tt.MeshCoordinate(1, 0)).get_device_ids() == [6, 7]
    tt.close_mesh_device(parts[0])
    assert mesh.get_submeshes() == parts[1:]
    with pytest.raises(tt.DeviceError, match="does not divide"):
        mesh.create_submeshes(tt.MeshShape(1, 3))
    with pytest.raises(tt.DeviceError, match="does not fit"):
        mesh.create_submesh(tt.MeshShape(1, 2), tt.MeshCoordinate(0, 3))


def test_an_empty_mesh_can_be_reshaped():
    mesh = tt.open_mesh_device(tt.MeshShape(2, 4))
    mesh.reshape(tt.MeshShape(1, 8))
    assert mesh.get_device_id(tt.MeshCoordinate(0, 7)) == 7
    with pytest.raises(tt.DeviceError, match="cannot form"):
        mesh.reshape(tt.MeshShape(2, 2))
    buffer = tt.allocate_buffer(mesh, num_pages=1, page_size=4)
    with pytest.raises(tt.DeviceError, match="holds buffers"):
        mesh.reshape(tt.MeshShape(2, 4))
    assert buffer.device().shape == tt.MeshShape(1, 8)


def test_a_device_is_never_duplicated():
    device = tt.open_device(0)
    assert copy.deepcopy({"device": device})["device"] is copy.copy(device) is device
    for value in (device, tt.allocate_buffer(device, num_pages=1, page_size=4)):
        with pytest.raises(tt.DeviceError, match="pickled"):
            pickle.dumps(value)
