"""Copies, views and storage. test_isolated.py runs this."""

import copy
import gc
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tt_tensor as tt
from support.devices import L1, assert_same, used
from tt_tensor.torch_device import as_torch_device, as_torch_tensor, get_tt_tensor

VIEWS = {
    "t": lambda x: x.t(),
    "view": lambda x: x.view(2, -1, 3),
    "slice": lambda x: x[1:, ::2],
    "row": lambda x: x[2],
    "element": lambda x: x[2, 3],
    "split": lambda x: x.split(4, dim=1)[1],
    "unbind": lambda x: x.unbind(1)[2],
    "diagonal": lambda x: x.diagonal(),
    "detach": lambda x: x.detach(),
    "unsqueeze": lambda x: x[None, :, None].squeeze(0).permute(2, 1, 0),
    "nothing": lambda x: x[:0],
    "bits": lambda x: x.view(torch.int32)[1:],
}


@pytest.mark.parametrize("name", ["bfloat16", "float32", "int32", "uint32", "uint16", "uint8"])
@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (2, 33, 40)])
def test_a_copy_lives_in_the_default_spec(device, wrapped, name, shape):
    values = torch.randint(0, 200, shape).to(getattr(torch, name))
    held = values.to(wrapped)
    behind = get_tt_tensor(held)
    assert (behind.device(), behind.spec) == (device, tt.default_spec(shape, getattr(tt, name)))
    assert device.transfer_stats() == tt.TransferStats(behind.spec.nbytes, 0)
    assert behind.to_list() == held.tolist() == values.tolist()
    assert_same(held, values)


@pytest.mark.parametrize(
    "make",
    [
        lambda **at: torch.zeros(2, 3, **at),
        lambda **at: torch.full((2,), 7, dtype=torch.uint16, **at),
        lambda **at: torch.tensor([[1.5, 2]], **at),
        lambda **at: torch.empty(2, 3, **at).fill_(4),
        lambda **at: torch.empty_strided((2, 2), (5, 2), **at).fill_(4),
        lambda **at: torch.empty_like(torch.ones(3, **at)).zero_(),
        lambda **at: torch.ones(3, **at).new_full((2,), 5),
        lambda **at: torch.randn(3, generator=torch.Generator().manual_seed(1), **at),
        lambda **at: torch.zeros(2, 3, **at).copy_(torch.arange(3)),
    ],
)
def test_constructors_match_the_cpu(wrapped, make):
    assert_same(make(device=wrapped), make())


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_reads_and_writes_its_base(device, wrapped, view):
    values = torch.randn(4, 6)
    held = values.to(wrapped)
    before = used(device)
    seen = view(held)
    assert (used(device), seen.stride()) == (before, view(values).stride())
    assert_same(seen, view(values))
    assert torch.equal(tt.to_torch(get_tt_tensor(seen)), view(values))
    seen.add_(3)
    view(values).add_(3)
    assert_same(held, values)
    with torch.inference_mode():
        assert_same(view(held), view(values))


def test_assigning_through_indices_and_expanding(wrapped):
    values = torch.randn(4, 6)
    held = values.to(wrapped)
    for x in (held, values):
        x[0] = 5
        x[1:3, 2:] = x[2:, :4].clone()
    assert_same(held.expand(2, 4, 6).reshape(-1), values.expand(2, 4, 6).reshape(-1))


@pytest.mark.parametrize(
    "source", [torch.randn(3, 40).t(), torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)]
)
def test_a_permuted_source_keeps_its_strides_and_its_values(wrapped, source):
    held = source.to(wrapped)
    assert held.stride() == source.stride()
    assert torch.equal(tt.to_torch(get_tt_tensor(held)), source)
    assert_same(held.contiguous(), source)


def test_a_buffer_goes_with_its_last_view_and_needs_no_collector(device, wrapped):
    gc.disable()
    try:
        held = torch.randn(64, 64).to(wrapped).add(1)
        row = held.t()[1]
        del held
        assert used(device) == 4096
        del row
        assert used(device) == 0
    finally:
        gc.enable()


def test_assigning_data_swaps_the_buffer(wrapped):
    held = torch.zeros(2, device=wrapped)
    held.data = torch.ones(3, dtype=torch.bfloat16, device=wrapped)
    assert_same(held, torch.ones(3, dtype=torch.bfloat16))


def test_threads_may_write_different_views_of_one_tensor(wrapped):
    held = torch.zeros(4, 8, device=wrapped)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: [row.add_(1) for _ in range(20)], held))
    assert_same(held, torch.full((4, 8), 20.0))


def test_showing_a_tensor(device, wrapped):
    held = torch.tensor([1.5, 2.0]).to(wrapped)
    assert repr(held) == f"{held}" == f"tensor([1.5000, 2.0000], device='{wrapped}')"
    assert (f"{held[0]:.2f}", held[1].item()) == ("1.50", 2.0)
    tt.close_device(device)
    assert "<freed>" in repr(held)


def test_copies_and_saved_files(wrapped):
    held = torch.ones(2, 3, device=wrapped)
    deep, shallow, file = copy.deepcopy(held), copy.copy(held), io.BytesIO()
    torch.save({"view": held.t()[1], "weight": torch.nn.Parameter(held)}, file)
    held.zero_()
    assert_same(deep, torch.ones(2, 3))
    assert_same(shallow, torch.zeros(2, 3))
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded["view"].is_cpu and loaded["view"].tolist() == [1, 1]
    assert type(loaded["weight"]) is torch.nn.Parameter


def test_a_view_with_an_offset_can_be_deep_copied(wrapped):
    values = torch.randn(4, 6)
    held = values.to(wrapped)
    view, weight = copy.deepcopy([held[1:, 2], torch.nn.Parameter(held[2:])])
    held.zero_()
    assert_same(view, values[1:, 2])
    assert_same(weight, values[2:])
    assert isinstance(weight, torch.nn.Parameter)


def test_a_tensor_can_make_others_on_its_device(wrapped):
    held = torch.ones(2, device=wrapped)
    strided = held.new_empty_strided((2, 3), (1, 2))
    assert (strided.device, strided.stride(), held.new_empty(3).device) == (wrapped, (1, 2), wrapped)
    for make in (lambda x: x.new_zeros(3), lambda x: x.new_ones(3), lambda x: x.new_full([3], 7)):
        assert_same(make(held), make(torch.ones(2)))


def test_copies_between_devices_and_without_blocking(wrapped):
    mesh, values = tt.open_mesh_device(tt.MeshShape(1, 2)), torch.randn(3, 3)
    moved = values.to(wrapped, non_blocking=True).to(as_torch_device(mesh), torch.bfloat16)
    assert [tt.to_torch(shard).equal(values.bfloat16()) for shard in tt.get_device_tensors(get_tt_tensor(moved))] == [
        True
    ] * 2
    assert moved.to("cpu", non_blocking=True).equal(values.bfloat16())


def test_the_two_sides_share_a_buffer_that_keeps_its_spec(device, wrapped):
    behind = tt.zeros([2, 3], tt.float32, device=device, memory_config=tt.L1_MEMORY_CONFIG)
    held = as_torch_tensor(behind)
    held[1].fill_(2)
    assert (held.device, behind.to_list(), used(device)) == (wrapped, [[0, 0, 0], [2, 2, 2]], 0)
    assert get_tt_tensor(held).buffer_address() == behind.buffer_address()
    behind.deallocate()
    assert used(device, L1) > 0
    tt.deallocate(behind)
    with pytest.raises(tt.DeviceError, match="deallocated"):
        held.cpu()


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_block_floats_stay_block_floats_behind_views_and_copies(device, dtype):
    behind = tt.from_torch(torch.randn(40, 20), tt.bfloat4_b, device=device)
    held = as_torch_tensor(behind, dtype)
    assert_same(held.t()[3:], tt.to_torch(behind, dtype).t()[3:])
    assert get_tt_tensor(copy.deepcopy(held)).spec == behind.spec
    held[0, :2] = torch.tensor([4.0, 0.1])
    assert (behind.dtype, held[0, :2].tolist()) == (tt.bfloat4_b, [4, 0])


def test_what_cannot_cross_is_refused(device, wrapped):
    mesh = tt.open_mesh_device(tt.MeshShape(1, 2))
    shards = tt.from_torch(torch.arange(2.0), device=mesh, mesh_mapper=tt.ShardTensorToMesh(mesh, 0))
    assert as_torch_tensor(tt.get_device_tensors(shards)[1]).tolist() == [1]
    for call, complaint in (
        (lambda: as_torch_tensor(shards), "different shards"),
        (lambda: as_torch_tensor(tt.ones([2])), "on the host"),
        (lambda: as_torch_tensor(tt.ones([2], tt.int8, device=device)), "no torch dtype for INT8"),
        (lambda: as_torch_tensor(tt.ones([2], tt.float32, device=device), torch.bfloat16), "use torch.float32"),
        (lambda: get_tt_tensor(torch.ones(2)), "a tensor on cpu"),
        (lambda: as_torch_device("tt"), "expected a device"),
        (lambda: torch.ones(2).to("tt:127"), "no device tt:127"),
        (lambda: torch.arange(2).to(wrapped), "cannot hold torch.int64"),
        (lambda: torch.ones(2, device=wrapped).double(), "cannot hold torch.float64"),
        (lambda: torch.ones(2, device=wrapped).view(torch.float16), "cannot hold torch.float16"),
        (lambda: torch.empty(2**17, 2**17, device=wrapped), "out of DRAM"),
        (lambda: torch.ones(2, device=wrapped).untyped_storage().clone(), "no storage on the host"),
    ):
        with pytest.raises(tt.Error, match=complaint):
            call()


def test_a_closed_device_is_refused(device, wrapped):
    held = torch.ones(2, device=wrapped)
    tt.close_device(device)
    for call in (
        held.cpu,
        held.abs,
        held.t,
        held.clone,
        lambda: get_tt_tensor(held),
        lambda: torch.ones(1).to(wrapped),
        lambda: as_torch_device(device),
    ):
        with pytest.raises(tt.DeviceError, match="closed"):
            call()


def test_each_device_has_one_index_and_closed_ones_give_theirs_up(device, wrapped):
    for _ in range(130):
        with tt.manage_device(0) as other:
            assert get_tt_tensor(torch.ones(1, device=as_torch_device(other))).device() is other
    assert as_torch_device(device) == wrapped
