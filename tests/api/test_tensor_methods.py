import copy
import pickle

import numpy as np
import pytest

import tt_tensor as tt
from support.ops import TILE, counting, for_all, stored, tensors
from tt_tensor.core.tensor import host_storage


@pytest.fixture
def device():
    device = tt.open_mesh_device(tt.MeshShape(1, 1))
    yield device
    tt.close_mesh_device(device)


def on_line(shape, count):
    return counting(shape, tt.int32, mesh_mapper=tt.ShardTensorToMesh(tt.MeshShape(1, count), dim=0))


@pytest.mark.parametrize("dtype", tt.DataType)
def test_to_list_and_item_give_python_numbers(dtype):
    tensor = counting([1, 3], dtype)
    kind = int if "INT" in dtype.name else float
    assert tensor.to_list() == [[1, 2, 3]]
    assert type(tensor.to_list()[0][0]) is type(tensor[0, 1].item()) is kind
    assert tensor[:, 1:2].item() == tensor[0, 1].to_list() == 2


def test_item_needs_exactly_one_value():
    for tensor in (counting([2]), counting([0]), on_line([2], 2)):
        with pytest.raises(tt.SpecError, match=r"Tensor\.item: "):
            tensor.item()


def test_iteration_gives_the_rows():
    assert [row.to_list() for row in counting([2, 2], layout=TILE)] == [[1, 2], [3, 4]]
    assert not np.iterable(counting([]))


def test_the_method_reshape_takes_sizes_or_a_shape():
    tensor = counting([4, 6])
    assert tensor.reshape(1, 1, 6, 4).shape == tensor.reshape(tt.Shape([1, 1, 6, 4])).shape == [1, 1, 6, 4]
    assert tensor.reshape(-1).shape == [24]


@for_all
def test_pickles_and_copies_keep_everything(data):
    tensor = data.draw(tensors())
    for again in (pickle.loads(pickle.dumps(tensor)), copy.copy(tensor), copy.deepcopy(tensor)):
        assert again is not tensor
        assert again.spec == tensor.spec
        assert stored(again).tobytes() == stored(tensor).tobytes()
        assert not stored(again).flags.writeable


def test_a_pickled_mesh_tensor_keeps_its_replicas_and_axes():
    tensor = counting([4, 6], mesh_mapper=tt.ShardTensor2dMesh(tt.MeshShape(2, 2), (2, 2), (None, 1)))
    again = pickle.loads(pickle.dumps(tt.unsqueeze(tensor, 0)))
    assert again.tensor_topology() == tensor.tensor_topology()
    assert len(host_storage(again).distinct()) == 2
    assert again.to_list() == [tensor.to_list()]


def test_a_device_tensor_is_copied_on_its_device_and_never_pickled(device):
    tensor = counting([2], device=device)
    assert copy.copy(tensor).buffer_address() == tensor.buffer_address() != copy.deepcopy(tensor).buffer_address()
    with pytest.raises(tt.DeviceError, match="from_device"):
        pickle.dumps(tensor)
