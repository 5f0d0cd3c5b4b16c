"""What the NumPy models cannot say: buffers, addresses, padding, meshes and bad input."""

import inspect
import pickle
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import tt_tensor as tt
from support.memory import tracing
from support.meshes import contents, line, mapper_of
from support.ops import ROWS, TILE, counting
from tt_tensor.core import windows

QUEUED = """allocate_tensor_on_device aggregate_tensor arange as_tensor copy_device_to_host_tensor
copy_host_to_device_tensor deallocate distribute_tensor dump_tensor empty empty_like from_buffer from_device from_numpy
from_torch full full_like load_tensor ones ones_like redistribute synchronize_device to_device to_host to_memory_config
to_numpy to_spec to_torch zeros zeros_like"""


@pytest.fixture
def device():
    with tt.manage_device(0) as opened:
        yield opened


def indices(*values):
    return tt.from_numpy(np.int32(values))


@pytest.mark.parametrize("layout", [ROWS, TILE])
def test_on_a_device_padding_to_a_shape_grows_the_shape(device, layout):
    padded = tt.pad(counting([2, 3], layout=layout, device=device), [32, 64], [2, 1], 7)
    assert padded.to_list() == np.pad(tt.to_numpy(counting([2, 3])), [(2, 28), (1, 60)], constant_values=7).tolist()


@pytest.mark.parametrize("name", QUEUED.split())
def test_what_can_touch_a_device_takes_both_names_of_a_queue(name):
    assert {"queue_id", "cq_id"} <= inspect.signature(getattr(tt, name)).parameters.keys()


@pytest.mark.parametrize("keyword", ["queue_id", "cq_id"])
def test_a_queue_must_exist(device, keyword):
    held = tt.full([2], 3.0, device=device, **{keyword: 0})
    assert tt.to_numpy(held.cpu(**{keyword: tt.QueueId(0)}), **{keyword: 0}).tolist() == [3, 3]
    for call in (lambda **k: tt.zeros([2], device=device, **k), held.cpu, lambda **k: tt.move(held, **k)):
        with pytest.raises(tt.DeviceError, match="no command queue 1"):
            call(**{keyword: 1})
    assert held.is_allocated()


def test_a_queue_means_nothing_to_a_conversion_on_the_host():
    assert tt.from_numpy(np.int32([1]), cq_id=2).to_list() == [1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_transfer_refuses_what_is_no_tensor(order):
    transfer = tt.copy_host_to_device_tensor if order == 1 else tt.copy_device_to_host_tensor
    with pytest.raises(tt.SpecError, match=f"^{transfer.__name__}: expected a tt_tensor.Tensor"):
        transfer(*[tt.zeros([2]), np.zeros(2)][::order])


def test_an_unknown_keyword_names_the_op():
    with pytest.raises(TypeError, match=r"^transpose: .*keyword argument 'memory'"):
        tt.transpose(counting([2, 3]), 0, 1, memory=tt.L1_MEMORY_CONFIG)


def test_a_method_names_itself(device):
    freed = tt.zeros([2], device=device)
    freed.deallocate()
    for method, args in (("deallocate", ["yes"]), ("host_buffer", []), ("to_list", [])):
        with pytest.raises(tt.Error, match=f"^Tensor.{method}: "):
            getattr(freed, method)(*args)


def test_the_bounds_of_a_slice_may_be_tensors(device):
    held, starts, ends = counting([4, 6], device=device), indices(2, 0), tt.to_device(indices(4, 6), device)
    assert tt.slice(held, starts, ends, slice_dim=0, num_devices=2).to_list() == held.to_list()[2:]
    with pytest.raises(tt.SpecError, match="differ between the devices"):
        tt.slice(held, tt.distribute_tensor(indices(0, 0, 2, 0), line(2, 0)), ends)


def test_the_output_of_to_memory_config_may_be_its_fourth_argument(device):
    output = tt.zeros([2], tt.int32, device=device, memory_config=tt.L1_MEMORY_CONFIG)
    assert tt.to_memory_config(tt.to_device(indices(1, 2), device), tt.L1_MEMORY_CONFIG, None, output) is output
    assert output.to_list() == [1, 2]


def test_a_view_shares_the_device_buffer_where_the_pages_stay(device):
    held = counting([2, 32, 40], layout=TILE, device=device)
    same, moved = tt.view(held, [64, 40]), tt.view(held, [40, 64])
    tt.copy(tt.zeros_like(held), held)
    assert same.buffer_address() == held.buffer_address() and not tt.to_numpy(same).any()
    assert moved.to_list() == counting([40, 64]).to_list()


def test_a_copy_converts_and_keeps_the_address(device):
    target = tt.zeros([3, 40], tt.bfloat8_b, device=device, memory_config=tt.L1_MEMORY_CONFIG)
    address = target.buffer_address()
    assert tt.assign(counting([3, 40], device=device), target) is target
    assert (target.buffer_address(), target.to_list()) == (address, counting([3, 40]).to_list())


def test_a_move_that_fails_loses_nothing(device):
    held = tt.ones([8192, 8192], device=device)
    with pytest.raises(tt.OutOfMemoryError):
        tt.move(held, memory_config=tt.L1_MEMORY_CONFIG)
    assert held[-1, -1].item() == 1


def test_a_move_leaves_a_shared_buffer(device):
    held = counting([4], device=device)
    other = tt.Tensor(held)
    assert tt.reallocate(held).buffer_address() == other.buffer_address() and other.to_list() == [1, 2, 3, 4]


def test_padding_is_filled_in_place_on_a_device_only(device):
    for place, after in ((None, 0), (device, 7)):
        tensor = counting([1, 2], layout=TILE, device=place)
        assert tt.fill_implicit_tile_padding(tensor, 7).unpad([0, 0], [2, 3]).to_list() == [[1, 2, 7], [7, 7, 7]]
        assert tensor.unpad([1, 0], [2, 1]).item() == after


def test_the_pad_value_fills_the_tiles_and_can_be_taken_back_out():
    tiled = tt.tilize_with_val_padding(counting([1, 2]), [64, 32], 7)
    assert tt.untilize_with_unpadding(tiled, [33, 2]).to_list() == [[1, 2, 7]] + [[7, 7, 7]] * 33


@pytest.mark.parametrize(
    ("dims", "dim", "axis", "after"),
    [([None, None], 1, 0, [1, None]), ([None, None], -1, 1, [None, 1]), ([0, None], 1, 1, [0, 1])],
)
def test_a_partition_is_what_a_mapper_gives(dims, dim, axis, after):
    source = np.arange(128, dtype=np.float32).reshape(4, 32)
    parts = tt.mesh_partition(tt.from_numpy(source, mesh_mapper=mapper_of([2, 4], dims)), dim, axis)
    assert contents(parts) == contents(tt.from_numpy(source, mesh_mapper=mapper_of([2, 4], after)))
    assert parts.to_list() == source.tolist()


def test_a_partition_of_shards_needs_a_composer():
    parts = tt.mesh_partition(counting([2, 4], mesh_mapper=line(2, 0)), 1)
    assert [shard.to_list() for shard in tt.get_device_tensors(parts)] == [[[1, 2]], [[7, 8]]]
    with pytest.raises(tt.SpecError, match="composer"):
        parts.to_list()


def test_a_filled_mesh_tensor_survives_a_file(tmp_path):
    sharded = counting([2, 8], mesh_mapper=line(2, 1))
    for filled in (tt.fill(sharded, 7), tt.full_like(sharded, 7, optional_tensor=sharded)):
        tt.dump_tensor(tmp_path / "t.tensorbin", filled)
        assert tt.load_tensor(tmp_path / "t.tensorbin").to_list() == [[7] * 8] * 2


def test_a_composer_of_one_part_ignores_its_dim():
    mesh = tt.MeshShape(1, 2)
    composer = tt.create_mesh_composer(mesh, tt.MeshComposerConfig([3], tt.MeshShape([1])))
    assert tt.from_numpy(np.float32(2), mesh_mapper=tt.ReplicateTensorToMesh(mesh)).to_numpy(composer) == 2


@pytest.mark.parametrize(("dtype", "size"), [(tt.float32, 96), (tt.bfloat8_b, 96), (tt.bfloat8_b, 96 * 16)])
def test_many_rows_become_many_columns(dtype, size):
    source = np.arange(size * size, dtype=np.float32).reshape(size, size) % 97
    rows, columns = (tt.from_numpy(source, dtype, mesh_mapper=line(96, dim)) for dim in (0, 1))
    assert contents(tt.redistribute(rows, line(96, 1))) == contents(columns)
    assert contents(tt.redistribute(columns, line(96, 0))) == contents(rows)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_dlpack_brings_the_dtypes_that_numpy_lacks(dtype):
    source = torch.tensor([[1.5, -2.0], [0.25, 3.0]]).to(dtype).T
    foreign = SimpleNamespace(__dlpack__=source.__dlpack__, __dlpack_device__=source.__dlpack_device__)
    assert tt.from_numpy(foreign, tt.float32).to_list() == source.float().tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_torch_subclass_is_asked_for_its_values(dtype):
    class Doubled(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            return op(*(source * 2 if isinstance(arg, cls) else arg for arg in args), **(kwargs or {}))

    source = torch.tensor([0.5, -2.0], dtype=dtype)
    assert tt.from_torch(torch.Tensor._make_wrapper_subclass(Doubled, [2], dtype=dtype)).to_list() == [1, -4]


def test_a_pickle_of_the_first_release_loads():
    tensor = pickle.loads(Path(__file__).with_name("released_tensor.pickle").read_bytes())
    assert type(tensor) is tt.Tensor and tensor.to_list() == [1, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda t: tt.split(t, 333, 1),
        lambda t: [tt.stack([t, t], 1)],
        lambda t: [tt.repeat(t, [1, 2])],
        lambda t: [tt.repeat_interleave(t, 2, 1)],
        lambda t: [tt.roll(t, 5)],
        lambda t: [tt.roll(t, [3, 5], [0, 1])],
        lambda t: [tt.untilize_with_unpadding(t, [998, 998])],
    ],
)
@pytest.mark.filterwarnings("ignore::tt_tensor.PrecisionWarning")
def test_no_op_holds_a_decoded_copy(call):
    tensor = counting([1000, 1000], tt.bfloat4_b)
    call(counting([1000, 1000], tt.bfloat4_b))  # so that importing the op is not counted
    with mock.patch.object(windows, "BAND_VOLUME", 1 << 15), tracing() as peak_so_far:
        results = call(tensor)
        peak = peak_so_far()
    assert peak < sum(result.spec.nbytes for result in results) + tensor.logical_volume()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: tt.split(t, 0), "split: split_size .* got 0"),
        (lambda t: tt.split(t, [1, 2]), r"split: .*\[1, 2\] must add up to 4"),
        (lambda t: tt.split(t, 2, output_tensor=t), "split: .*2 results and 1 output"),
        (lambda t: tt.chunk(t, 0, 0), "chunk: chunks .* got 0"),
        (lambda t: tt.narrow(t, 1, 4, 3), "narrow: length .* 0 to 2, got 3"),
        (lambda t: tt.stack([t, t[1:]]), r"stack: tensor 1 is \[3, 6\]"),
        (lambda t: tt.repeat(t, [1, -1]), "repeat: .* got -1"),
        (lambda t: tt.repeat(t, [2**31, 1]), "repeat: "),
        (lambda t: tt.repeat_interleave(t, -1, 0), "repeat_interleave: repeats .* got -1"),
        (lambda t: tt.expand(t, [8, 6]), r"expand: .*\[4, 6\] cannot expand to \[8, 6\]"),
        (lambda t: tt.roll(t, [1, 2], [0]), r"roll: .*\[1, 2\].*\[0\]"),
        (lambda t: tt.flip(t, [0, -2]), "flip: .*repeats"),
        (lambda t: tt.view(t, [10**5000]), "view: "),
        (lambda t: tt.slice(t, [0, 0], [1, 10**5000]), "slice: "),
        (lambda t: tt.pad(t, [(0, -(10**5000))], 0), "pad: "),
        (lambda t: tt.view(t, [5, 5]), r"view: .*\[5, 5\]"),
        (lambda t: tt.bitcast(t, tt.uint16), "bitcast: .*FLOAT32 and UINT16"),
        (lambda t: tt.gather(t[0], 0, indices(6)), "gather: the index 6 .* 0 to 5"),
        (lambda t: tt.gather(t[0], 0, indices(-1)), "gather: the index -1"),
        (lambda t: tt.gather(t, 0, t), "gather: index is FLOAT32"),
        (lambda t: tt.gather(t, 0, indices(0)), r"gather: index has the shape \[1\]"),
        (lambda t: tt.scatter(t[0], 0, indices(6), t[0]), "scatter: the index 6"),
        (lambda t: tt.scatter(t[0], 0, indices(0, 1), t[0, :1]), r"scatter: .*src has \[1\]"),
        (lambda t: tt.scatter(t[0], 0, indices(0), t[0], reduce="add"), "scatter: reduce='add'"),
        (lambda t: tt.copy(t, t[1:]), r"copy: .*\[4, 6\] and \[3, 6\]"),
        (lambda t: tt.assign(t, t, dtype=tt.int32), "assign: "),
        (lambda t: tt.fill(t, "1"), "fill: .*'1'"),
        (lambda t: tt.tilize_with_val_padding(t, [32, 40], 0), r"tilize_with_val_padding: .*\[32, 40\]"),
        (lambda t: tt.untilize_with_unpadding(t, [4, 5]), r"untilize_with_unpadding: .*\[4, 5\]"),
        (lambda t: tt.interleaved_to_sharded(t, tt.L1_MEMORY_CONFIG), "interleaved_to_sharded: .*not sharded"),
        (lambda t: tt.sharded_to_interleaved(t, tt.L1_WIDTH_SHARDED_MEMORY_CONFIG), "sharded_to_interleaved: "),
        (lambda t: tt.mesh_partition(tt.distribute_tensor(t, line(2, 0)), 1, 2), "mesh_partition: cluster_axis 2"),
        (lambda t: tt.mesh_partition(tt.distribute_tensor(t, line(4, 0)), 1), "mesh_partition: .*pad it to 8"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tt.SpecError, match=message):
        call(counting([4, 6]))
