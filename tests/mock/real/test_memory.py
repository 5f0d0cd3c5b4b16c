"""Views, writes in place, lifetimes, and values that are unknown."""

import re
from pathlib import Path

import pytest

from support.mock_board import ROWS, TILE, close_mesh, mesh, on_two_cores, put, randn, read, torch, ttnn, unwritten

X, Y = randn(64, 64), randn(64, 64, seed=1)
MB = 1 << 20


def anonymous_bytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def valueless(tensor, **options):
    """No rule can know the bits that a chip draws."""
    return ttnn.bernoulli(tensor, **options)


def test_a_view_sees_a_write():
    whole = put(X)
    view = ttnn.reshape(whole, (2, 32, 64))
    ttnn.copy_host_to_device_tensor(ttnn.from_torch(Y, layout=TILE), whole)
    assert torch.equal(read(view), Y.reshape(2, 32, 64))


def test_a_view_of_a_part_is_never_stale():
    tall = randn(32 * 24, 32)
    whole = put(tall)
    half = ttnn.narrow(whole, 0, 0, 32 * 12)
    assert torch.equal(read(half), tall[: 32 * 12]) and torch.equal(read(whole), tall)
    ttnn.copy(put(-tall), whole)
    assert read(half).isnan().all() and torch.equal(read(whole), -tall)


def test_views_of_other_cores_keep_their_own_values():
    whole = put(X, memory_config=on_two_cores(64, 64))
    views = ttnn.narrow(whole, 0, 0, 32), ttnn.narrow(whole, 0, 32, 32), ttnn.narrow(whole, 1, 0, 32)
    assert len({view.buffer_address() for view in views}) == 1
    assert all(map(torch.equal, map(read, views), [X[:32], X[32:], X[:, :32]]))


def test_a_pad_within_the_last_tiles_is_written():
    padded = ttnn.pad(put(X[:30, :30]), [(0, 2), (0, 1)], 5.0)
    assert torch.equal(read(padded), torch.nn.functional.pad(X[:30, :30], (0, 1, 0, 2), value=5.0))


def test_a_tensor_keeps_its_values_through_its_method_to():
    assert torch.equal(read(put(X).to(ROWS).to(mesh())), X)


def test_a_dry_run_writes_nothing():
    tensor, other = put(X), put(Y)
    ttnn.graph.begin_graph_capture(ttnn.graph.RunMode.NO_DISPATCH)
    ttnn.copy(other, tensor)
    ttnn.copy_host_to_device_tensor(ttnn.from_torch(X, layout=TILE), other)
    made = ttnn.clone(tensor)
    ttnn.graph.end_graph_capture()
    assert torch.equal(read(tensor), X) and torch.equal(read(other), Y) and read(made).isnan().all()
    assert torch.equal(read(ttnn.copy(other, tensor)), Y)


def test_a_buffer_that_is_passed_by_position_is_never_stale():
    cores = ttnn.num_cores_to_corerangeset(64, mesh().compute_with_storage_grid_size())
    semaphores = [ttnn.create_global_semaphore(mesh(), cores, 0) for _ in range(3)]
    whole = torch.cat([X, Y])[None, None]
    scratch, output = put(whole), put(X[None, None])
    ttnn.experimental.reduce_scatter_minimal_async(
        put(whole), [scratch, output], 2, semaphores, num_links=1, topology=ttnn.Topology.Ring
    )
    assert not torch.equal(read(scratch), whole)


def test_a_norm_with_an_unknown_residual_spoils_the_input_that_takes_the_sum():
    memory = ttnn.create_sharded_memory_config((32, 64), ttnn.CoreGrid(x=2, y=1), ttnn.ShardStrategy.WIDTH)
    config = ttnn.LayerNormShardedMultiCoreProgramConfig(
        compute_with_storage_grid_size=(2, 1), subblock_w=1, block_h=1, block_w=1, inplace=False
    )
    x = put(X[None, None, :32], memory_config=memory)
    ttnn.rms_norm_pre_all_gather(x, residual_input_tensor=ttnn.empty_like(x), program_config=config)
    assert read(x).isnan().all()


def test_one_chip_is_written_alone():
    whole = put(X)
    ttnn.copy(ttnn.get_device_tensors(put(Y))[1], ttnn.get_device_tensors(whole)[1])
    assert torch.equal(read(whole, 0), X) and torch.equal(read(whole, 1), Y)


def test_a_submesh_has_memory_of_its_own():
    close_mesh()  # ttnn does not let a mesh that is in use share its queue
    left, right = mesh().create_submeshes(ttnn.MeshShape(1, 1))
    tensors = ttnn.from_torch(X, device=left), ttnn.from_torch(Y, device=right)
    assert tensors[0].buffer_address() == tensors[1].buffer_address()
    assert torch.equal(read(tensors[0]), X) and torch.equal(read(tensors[1]), Y)
    ttnn.close_mesh_device(left)
    ttnn.close_mesh_device(right)
    close_mesh()


@pytest.mark.parametrize("move", [ttnn.move, ttnn.reallocate])
def test_a_tensor_may_move_onto_its_own_address(move):
    assert torch.equal(read(move(put(X, memory_config=ttnn.L1_MEMORY_CONFIG))), X)


def test_a_reused_address_is_unknown(events):
    address = put(X).buffer_address()
    tensor = unwritten()
    assert tensor.buffer_address() == address and read(tensor).isnan().all()
    assert events["unknown read"][0]["cause"] == "a buffer that nothing has written"


@pytest.mark.parametrize("dtype", [ttnn.bfloat16, ttnn.float32, ttnn.bfloat8_b, ttnn.bfloat4_b])
def test_unknown_floats_are_nan(dtype):
    assert read(ttnn.empty([32, 32], dtype, TILE, mesh())).isnan().all()


def test_unknown_spreads_with_its_first_cause(events):
    drawn = valueless(put(X))
    result = ttnn.transpose(ttnn.concat([put(Y, drawn.dtype), drawn], 0), 0, 1)
    assert not events["unknown read"]
    assert read(result).isnan().all()
    (found,) = events["unknown read"]
    assert re.fullmatch(r"a read at .*mock_board\.py:\d+", found["call"])
    assert re.fullmatch(r"ttnn\.bernoulli at .*test_memory\.py:\d+, which has no values", found["cause"])
    assert [event["name"] for event in events["no values"]] == ["ttnn.bernoulli"]


def test_a_kernel_without_values_spoils_what_it_writes():
    source, target, drawn_in_place = put(X), put(Y.float()), put(X)
    valueless(source, output=target)
    ttnn.uniform(drawn_in_place, 0, 1)
    assert read(target).isnan().all() and read(drawn_in_place).isnan().all()
    assert torch.equal(read(source), X)


@pytest.mark.parametrize("free", [ttnn.deallocate, lambda _: close_mesh()])
def test_a_freed_buffer_gives_its_memory_back(free):
    source = torch.ones(8192, 8192, dtype=torch.bfloat16)
    tensor = put(source, layout=ROWS)
    held = anonymous_bytes()
    free(tensor)
    assert anonymous_bytes() < held - 100 * MB


def test_dropped_tensors_do_not_pile_up():
    source, pins = torch.ones(4096, 4096, dtype=torch.bfloat16), []
    before = anonymous_bytes()
    for count in range(12):
        pins.append(unwritten(32 * 12 * (count + 1), 32))  # so that no address is used twice
        put(source, layout=ROWS)
    assert anonymous_bytes() < before + 150 * MB


def test_the_peaks_are_those_of_ttnns_allocator(events):
    held = unwritten(1 << 15, 1 << 15), put(randn(2048, 8192), memory_config=ttnn.L1_MEMORY_CONFIG)
    dram = ttnn.get_memory_view(mesh(), ttnn.BufferType.DRAM)
    used = dram.total_bytes_allocated_per_bank * dram.num_banks
    assert events["dram"][-1]["peaks"] == [(0, used), (1, used)] and used >= 2 * held[0].volume()
    assert events["l1"][-1]["used"] >= 2 * held[1].volume() // 64
