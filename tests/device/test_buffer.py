import functools

import numpy as np
import pytest

import tt_tensor as tt
from support.devices import DRAM, DRAM_BASE, L1, L1_SMALL, byte_spec, cores, random_bytes, raw_page, sharded, used

STRATEGY = tt.ShardDistributionStrategy


def nd(shard, grid, strategy=STRATEGY.ROUND_ROBIN_1D, orientation=tt.ShardOrientation.ROW_MAJOR):
    return tt.MemoryConfig(L1, tt.NdShardSpec(shard, grid, orientation, strategy))


@pytest.fixture
def device():
    return tt.open_device(0, l1_small_size=4096)


@pytest.mark.parametrize(
    "spec",
    [
        byte_spec([30, 33], tt.DRAM_MEMORY_CONFIG),
        byte_spec([70, 5], tt.L1_MEMORY_CONFIG),
        byte_spec([7, 20], sharded("HEIGHT", cores(1, 1, 2, 2), [2, 20], L1_SMALL)),
        byte_spec([3, 40], sharded("WIDTH", cores(2, 0, 6, 0), [3, 16], DRAM)),
        byte_spec([5, 24], sharded("BLOCK", cores(0, 0, 3, 3), [2, 8], L1, tt.ShardOrientation.COL_MAJOR)),
        byte_spec([3, 5, 20], nd([2, 2, 8], cores(0, 0, 1, 1))),
    ],
)
def test_each_page_sits_in_its_bank_at_its_address(device, spec):
    buffer, data = tt.allocate_buffer(device, spec), random_bytes(spec.nbytes)
    buffer.write(data)
    found = [raw_page(device, page, buffer.page_size()) for page in buffer.pages()]
    assert np.array_equal(np.concatenate(found), data)
    assert np.array_equal(buffer.read(), data)


@pytest.mark.parametrize(
    ("shape", "config", "places"),
    [
        (
            [4, 13],
            nd([1, 8], cores(1, 0, 2, 1), STRATEGY.CONTIGUOUS_1D, tt.ShardOrientation.COL_MAJOR),
            [(1, 0, 0), (1, 0, 1), (1, 1, 0), (1, 1, 1), (2, 0, 0), (2, 0, 1), (2, 1, 0), (2, 1, 1)],
        ),
        ([2, 24], nd([16], cores(0, 0, 1, 4), STRATEGY.GRID_2D), [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0)]),
        (
            [4, 11],
            nd([3, 8], cores(1, 1, 4, 5), STRATEGY.GRID_2D),
            [(1, 1, 0), (2, 1, 0), (1, 1, 1), (2, 1, 1), (1, 1, 2), (2, 1, 2), (1, 2, 0), (2, 2, 0)],
        ),
    ],
)
def test_the_other_strategies_give_the_cores_and_slots_recorded_from_ttnn(device, shape, config, places):
    buffer = tt.allocate_buffer(device, byte_spec(shape, config))
    start, stride = buffer.address(), buffer.aligned_page_size()
    assert [(page.core.x, page.core.y, (page.address - start) // stride) for page in buffer.pages()] == places


def test_a_bank_shows_neighbouring_buffers_and_the_gaps_between_pages(device):
    first, second = (tt.allocate_buffer(device, num_pages=13, page_size=2) for _ in range(2))
    first.write(bytes(range(1, 27)))
    second.write(b"xy")
    expected = np.zeros(70, np.uint8)
    expected[[1, 2, 33, 34, 65, 66]] = [1, 2, 25, 26, *b"xy"]
    assert np.array_equal(device.read_bank(0, DRAM_BASE - 1, 70), expected)
    assert device.read_bank(0, DRAM_BASE + 33, 1).tolist() == [26]


def test_a_range_of_pages_is_written_and_read_on_one_chip_alone():
    mesh = tt.open_mesh_device(tt.MeshShape(1, 2))
    buffer = tt.allocate_buffer(mesh, num_pages=4, page_size=2, buffer_type=L1)
    buffer.write(b"aabbccdd")
    buffer.write(np.frombuffer(b"XXYY", np.uint16)[::-1], first_page=1, coord=tt.MeshCoordinate(0, 1))
    buffer.write(b"ZZ", first_page=3)
    assert buffer.read(coord=(0, 0)).tobytes() == b"aabbccZZ"
    assert buffer.read(1, 3, coord=(0, 1)).tobytes() == b"YYXXZZ"
    assert mesh.transfer_stats() == tt.TransferStats(bytes_written=16 + 4 + 4, bytes_read=8 + 6)
    with pytest.raises(tt.DeviceError, match="coord is None"):
        buffer.read()


def test_neither_a_write_nor_a_read_aliases_the_buffer(device):
    buffer, data = tt.allocate_buffer(device, num_pages=1, page_size=32), np.ones(32, np.uint8)
    buffer.write(data)
    data[:] = buffer.read()[:] = 9
    assert buffer.read().tolist() == [1] * 32


def test_running_out_of_memory_names_both_sizes_and_changes_nothing(device):
    held = [tt.allocate_buffer(device, num_pages=1, page_size=400_000, buffer_type=L1) for _ in range(3)]
    held[1].deallocate()
    before = tt.get_memory_view(device, L1)
    with pytest.raises(tt.OutOfMemoryError, match=r"500000 bytes are needed.*largest free block is 400000"):
        tt.allocate_buffer(device, num_pages=1, page_size=500_000, buffer_type=L1)
    assert tt.get_memory_view(device, L1) == before


def test_a_buffer_is_freed_once(device):
    buffer = tt.allocate_buffer(device, num_pages=1, page_size=32)
    buffer.deallocate()
    successor = tt.allocate_buffer(device, num_pages=1, page_size=32)
    buffer.deallocate()
    for call in (buffer.read, buffer.address, buffer.pages, functools.partial(buffer.write, bytes(32))):
        with pytest.raises(tt.DeviceError, match="deallocated"):
            call()
    del buffer, call
    assert (used(device), successor.address()) == (32, DRAM_BASE)
    del successor
    assert used(device) == 0


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda b: b.write(b"abc"), "whole pages of 2"),
        (lambda b: b.write(b"aabb", 2), "up to 1 whole"),
        (lambda b: b.write("aa"), "cannot write a str"),
        (lambda b: b.write(np.array([None])), "array of numbers"),
        (lambda b: b.write(b"aa", -1), "first_page is -1"),
        (lambda b: b.write(b"aa", coord=(0, 1)), "within"),
        (lambda b: b.write(b"aa", queue_id=1), "no command queue 1"),
        (lambda b: b.read(queue_id=tt.QueueId(1)), "no command queue"),
        (lambda b: b.read(queue_id="0"), "no command queue"),
        (lambda b: b.read(1, 3), "num_pages is 3"),
        (lambda b: b.read(1.0), "whole number"),
        (lambda b: b.device().read_bank(12, 0, 1), "from 0 to 11"),
        (lambda b: b.device().read_core(tt.CoreCoord(8, 0), 0, 1), r"to \(7, 7\)"),
        (lambda b: b.device().read_core(tt.CoreCoord(0, 0), 1499136, 1), "size is 1"),
    ],
)
def test_a_bad_access_is_refused_and_harms_nothing(device, call, complaint):
    buffer = tt.allocate_buffer(device, num_pages=3, page_size=2)
    buffer.write(b"112233")
    with pytest.raises(tt.DeviceError, match=complaint):
        call(buffer)
    assert buffer.read().tobytes() == b"112233"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"num_pages": 1}, "page_size is None"),
        ({"num_pages": 1, "page_size": 0}, "page_size is 0"),
        ({"num_pages": 2**61, "page_size": 2**61}, "out of DRAM"),
        ({"num_pages": 1, "page_size": 4, "buffer_type": L1_SMALL}, "cannot be interleaved"),
        ({"num_pages": 1, "page_size": 4, "buffer_type": "L1"}, "cannot be put in"),
        ({"spec": 64}, "TensorSpec alone"),
        ({"spec": byte_spec([1, 8], sharded("HEIGHT", cores(0, 0, 8, 0), [1, 8]))}, "off the chip"),
        ({"spec": byte_spec([1, 8], sharded("HEIGHT", cores(0, 1, 0, 1), [1, 8], DRAM))}, "off the chip"),
        ({"spec": byte_spec([3, 8], nd([1, 8], cores(0, 0, 1, 0), STRATEGY.CONTIGUOUS_1D))}, "evenly"),
        ({"spec": byte_spec([3, 2, 8], nd([2, 1, 8], cores(0, 0, 3, 3), STRATEGY.GRID_2D))}, "2D shards"),
        ({"spec": tt.default_spec([1, 8], tt.fp8_e4m3)}, "n150 cannot hold FP8_E4M3"),
    ],
)
def test_a_bad_buffer_is_refused(device, options, complaint):
    with pytest.raises(tt.DeviceError, match=f"allocate_buffer: .*{complaint}"):
        tt.allocate_buffer(device, **options)


def test_a_submesh_gets_its_parents_addresses_but_may_not_write_over_them():
    mesh = tt.open_mesh_device(tt.MeshShape(1, 2))
    right = mesh.create_submesh(tt.MeshShape(1, 1), tt.MeshCoordinate(0, 1))
    parents = tt.allocate_buffer(mesh, num_pages=1, page_size=2)
    parents.write(b"pp")
    childs = tt.allocate_buffer(right, num_pages=2, page_size=2)
    assert childs.address() == parents.address()

    for write in (lambda: childs.write(b"ccdd"), lambda: parents.write(b"qq")):
        with pytest.raises(tt.DeviceError, match="would overwrite"):
            write()
    childs.write(b"dd", first_page=1)  # in another bank
    assert parents.read(coord=(0, 0)).tobytes() == right.read_bank(0, DRAM_BASE, 2).tobytes() == b"pp"
    assert mesh.read_bank(1, DRAM_BASE, 2, coord=(0, 1)).tobytes() == b"dd"
    parents.write(b"qq", coord=(0, 0))  # on another chip

    parents.deallocate()
    childs.write(b"cc")
    assert childs.read().tobytes() == b"ccdd"


def test_submeshes_on_different_chips_do_not_collide():
    parts = tt.open_mesh_device(tt.MeshShape(1, 2)).create_submeshes(tt.MeshShape(1, 1))
    left, right = (tt.allocate_buffer(part, num_pages=1, page_size=1) for part in parts)
    left.write(b"l")
    right.write(b"r")
    assert (left.read().tobytes(), right.read().tobytes()) == (b"l", b"r")
