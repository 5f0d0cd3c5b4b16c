"""No way into or out of a device goes round the hooks, and none of the known ones kills the process."""

import gc
import re
from pathlib import Path

import pytest

import tt_tensor as tt
from support.mock_board import (
    ROWS,
    TILE,
    close_mesh,
    mesh,
    mode,
    on_two_cores,
    put,
    put_halves,
    randn,
    read,
    torch,
    ttnn,
)
from tt_tensor.mock import bindings

X = randn(64, 64)
UNTYPED = re.compile(r": (dict|list|tuple|object)(?![\w\[])")  # such a parameter may hold tensors


def may_handle_tensors(binding):
    if binding.is_op or bindings.handles_tensors(binding):
        return True
    return not binding.attribute.startswith("__") and bindings.signature_names(binding, UNTYPED)


def test_every_binding_that_handles_a_tensor_is_known():
    """For a new one, see whether it can read or write a device otherwise than by the tensors that it returns."""
    hooked = {binding.name: handler.__name__.strip("_") for binding, handler in mode.hooks.handlers.items()}
    unhooked = {binding.name: "none" for binding in bindings.native_bindings(ttnn) if may_handle_tensors(binding)}
    found = sorted(f"{name} {hook}\n" for name, hook in (unhooked | hooked).items() if hook != "watch")
    Path("bindings.txt").write_text("".join(found))
    listed = Path(__file__).with_name("bindings.txt").read_text().splitlines(keepends=True)
    assert found == listed, f"the new list is {Path('bindings.txt').resolve()}"


def test_each_registered_operation_is_hooked_or_written_in_python():
    hooked = {binding.name for binding in mode.hooks.handlers}
    others = {each.python_fully_qualified_name for each in ttnn.decorators.REGISTERED_OPERATIONS} - hooked
    in_python = "as_tensor dump_tensor from_torch load_tensor pearson_correlation_coefficient to_torch"
    assert others == {f"ttnn.{name}" for name in [*in_python.split(), "allocate_tensor_on_host"]}


def test_no_module_of_ttnn_keeps_a_binding_without_its_hook():
    real = {id(binding.real) for binding in mode.hooks.handlers}
    namespaces = [each for each in gc.get_objects() if type(each) is dict and "__loader__" in each]
    assert [name for names in namespaces for name, value in names.items() if id(value) in real] == []


def test_a_kernel_keeps_its_documentation():
    assert "program_config" in ttnn.matmul.__doc__ and "force" in ttnn.deallocate.__doc__


@pytest.mark.parametrize(
    "upload",
    [
        lambda: put(X),
        lambda: put(X, layout=ROWS),
        lambda: put(X.float(), ttnn.bfloat16, mesh_mapper=ttnn.ReplicateTensorToMesh(mesh())),
        lambda: ttnn.to_device(ttnn.from_torch(X), mesh()),
        lambda: ttnn.from_torch(X, layout=TILE).to(mesh(), ttnn.L1_MEMORY_CONFIG),
        lambda: ttnn.Tensor(X, ttnn.bfloat16, mesh(), TILE),
        lambda: ttnn.Tensor(X.float().flatten().tolist(), [64, 64], ttnn.bfloat16, ROWS, mesh()),
        lambda: ttnn.as_tensor(X, device=mesh(), memory_config=ttnn.DRAM_MEMORY_CONFIG),
        lambda: ttnn.distribute_tensor(ttnn.from_torch(X), ttnn.replicate_tensor_to_mesh_mapper(mesh()), mesh()),
        lambda: ttnn.from_buffer(X.float().flatten().tolist(), [64, 64], ttnn.bfloat16, mesh()),
        lambda: ttnn._ttnn.operations.core.to_device(ttnn.from_torch(X), mesh()),
    ],
)
def test_an_upload_reaches_every_chip(upload):
    tensor = upload()
    assert torch.equal(read(tensor, 0), X) and torch.equal(read(tensor, 1), X)


def into_a_host_tensor(tensor):
    host = ttnn.allocate_tensor_on_host(tensor.spec, mesh())
    ttnn.copy_device_to_host_tensor(tensor, host)
    return read(host, 1)


@pytest.mark.parametrize(
    "download",
    [
        lambda tensor: read(tensor, 1),
        lambda tensor: read(tensor.cpu(), 1),
        lambda tensor: read(ttnn.from_device(tensor), 1),
        lambda tensor: ttnn.get_device_tensors(tensor)[1].to_torch(),
        lambda tensor: ttnn.get_device_tensors(tensor)[1].to_torch_with_padded_shape(),
        lambda tensor: torch.tensor(ttnn.get_device_tensors(tensor)[1].to_list()).bfloat16(),
        lambda tensor: ttnn.to_torch(tensor, mesh_composer=ttnn.ConcatMeshToTensor(mesh(), 0))[32:],
        lambda tensor: read(ttnn.aggregate_tensor(tensor, ttnn.concat_mesh_to_tensor_composer(mesh(), 0)))[32:],
        into_a_host_tensor,
    ],
)
def test_a_read_gives_the_chips_own_shard(download):
    assert torch.equal(download(put_halves(X)), X[32:])


def test_numbers_and_text_are_read_too():
    tensor = ttnn.get_device_tensors(put(torch.tensor([[1.5]]), layout=ROWS))[0]
    assert (tensor.item(), tensor.to_numpy().tolist()) == (1.5, [[1.5]])
    assert "1.5000" in str(tensor)


def test_a_host_tensor_may_change_after_its_upload():
    source = X.clone()
    tensor = put(source, layout=ROWS)
    source.zero_()
    assert torch.equal(read(tensor), X)


def test_values_are_held_in_ttnns_debugging_mode():
    with ttnn.manage_config("enable_fast_runtime_mode", False):
        assert torch.equal(read(ttnn.transpose(put(X), 0, 1)), X.T)


def test_a_binding_that_reads_by_itself_gives_unknown_values(events):
    shard = ttnn.get_device_tensors(put(X, memory_config=on_two_cores(64, 64)))[0].extract_shard(0)
    assert torch.from_dlpack(shard.host_buffer().get_shard(ttnn.MeshCoordinate(0, 0))).eq(0xFF).all()
    assert "extract_shard" in events["unknown read"][0]["cause"]


@pytest.mark.parametrize(
    "call",
    [lambda: ttnn.cluster.read_from_core(0, 1, 1, 0, 4), lambda: ttnn.cluster.write_to_core(0, 1, 1, 0, b"1234")],
)
def test_bytes_by_address_are_refused(call):
    with pytest.raises(tt.DeviceError, match="no bytes by address"):
        call()


@pytest.mark.parametrize("call", [ttnn.relu, ttnn.to_torch, lambda tensor: ttnn.concat([tensor, tensor], 0)])
def test_a_freed_input_is_refused(call):
    tensor = put(X)
    ttnn.deallocate(tensor)
    ttnn.deallocate(tensor)
    with pytest.raises(tt.DeviceError, match="is not allocated"):
        call(tensor)


def test_a_host_input_is_refused_but_by_ops_that_work_there():
    host = ttnn.from_torch(X, layout=TILE)
    with pytest.raises(tt.DeviceError, match=r"ttnn\.matmul: .* is on the host; call ttnn\.to_device"):
        ttnn.matmul(put(X), host)
    assert torch.equal(ttnn.to_torch(ttnn.to_layout(host[:32], ROWS)), X[:32])


@pytest.mark.parametrize("copy", [ttnn.copy_host_to_device_tensor, ttnn.copy_device_to_host_tensor], ids=["up", "down"])
@pytest.mark.parametrize("make", [put, lambda values: ttnn.from_torch(values)], ids=["device", "host"])
def test_a_copy_needs_a_tensor_on_each_side(copy, make):
    with pytest.raises(tt.DeviceError, match="both tensors are on"):
        copy(make(X), make(X))


def test_a_tensor_of_a_closed_device_is_refused():
    tensor = put(X)
    close_mesh()
    with pytest.raises(tt.DeviceError, match="its device was closed"):
        ttnn.to_torch(tensor)


def test_an_op_may_leave_chips_out(events):
    whole = put_halves(X)
    assert torch.equal(read(ttnn.transpose(ttnn.get_device_tensors(whole)[1], 0, 1)), X[32:].T)
    ends = ttnn.MeshCoordinate(0, 0), ttnn.MeshCoordinate(0, 1)
    assert ttnn.point_to_point(whole, *ends, topology=ttnn.Topology.Linear).shape == whole.shape
    assert "only some chips" in events["caveat"][0]["text"]


def test_an_upload_may_leave_chips_out():
    second = ttnn.MeshMapperConfig([ttnn.PlacementReplicate()] * 2, ttnn.MeshShape(1, 1), ttnn.MeshCoordinate(0, 1))
    tensor = put(X.float(), ttnn.bfloat16, mesh_mapper=ttnn.create_mesh_mapper(mesh(), second))
    assert torch.equal(read(tensor), X)


def test_a_queue_may_wait_for_an_event():
    tensor = put(X)
    event = ttnn.record_event(mesh(), 0)
    ttnn.wait_for_event(0, event)
    ttnn.event_synchronize(event)
    assert torch.equal(read(tensor), X)


def test_a_program_may_use_sub_devices(events):
    halves = [ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(x, 0), ttnn.CoreCoord(x + 3, 7))]) for x in (0, 4)]
    manager = mesh().create_sub_device_manager([ttnn.SubDevice([half]) for half in halves], 0)
    mesh().load_sub_device_manager(manager)
    mesh().set_sub_device_stall_group([ttnn.SubDeviceId(1)])
    assert ttnn.all_gather(put_halves(X), 0, subdevice_id=ttnn.SubDeviceId(1)).shape == X.shape
    on_the_host = ttnn.to_torch(ttnn.from_torch(X[:32], ttnn.bfloat4_b))
    assert torch.equal(read(put_halves(X, dtype=ttnn.bfloat4_b, enable_bfloat_opt=True)), on_the_host)
    ttnn.synchronize_device(mesh(), sub_device_ids=[ttnn.SubDeviceId(1)])
    mesh().reset_sub_device_stall_group()
    mesh().clear_loaded_sub_device_manager()
    mesh().remove_sub_device_manager(manager)
    assert "sub-devices were not loaded" in events["caveat"][0]["text"]
