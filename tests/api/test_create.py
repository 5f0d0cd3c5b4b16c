import numpy as np
import pytest

import tt_tensor as tt
from support.ops import BLOCK_FLOATS, ROWS, TILE, assert_holds, counting, for_all, stored

MAKERS = {
    "zeros": lambda **k: tt.zeros([2, 3], **k),
    "ones": lambda **k: tt.ones([2, 3], **k),
    "full": lambda **k: tt.full([2, 3], 7, **k),
    "zeros_like": lambda **k: tt.zeros_like(counting([2, 3]), **k),
    "ones_like": lambda **k: tt.ones_like(counting([2, 3]), **k),
    "full_like": lambda **k: tt.full_like(counting([2, 3]), 7, **k),
    "arange": lambda **k: tt.arange(5, **k),
    "from_buffer": lambda **k: tt.from_buffer([1, 2], [2], tt.int32, **k),
    "Tensor": lambda **k: tt.Tensor([1, 2], [2], tt.int32, TILE, **k),
}


@pytest.fixture
def device():
    device = tt.open_mesh_device(tt.MeshShape(1, 2))
    yield device
    tt.close_mesh_device(device)


@for_all
def test_full_pads_with_its_value_except_in_block_floats(data):
    spec = data.draw(tt.testing.specs(shape=tt.testing.shapes(min_size=0), tile=tt.Tile([32, 32])))
    result = tt.full(spec.shape, 3, spec.dtype, spec.layout, memory_config=spec.memory_config)
    assert result.spec == spec
    assert_holds(result, np.full(spec.shape, 3, np.float32), pad_value=0 if spec.dtype in BLOCK_FLOATS else 3)


def test_the_defaults_are_those_of_ttnn():
    for tensor in (tt.zeros([2]), tt.full([2], 7), tt.arange(2), tt.empty([2])):
        assert (tensor.dtype, tensor.layout) == (tt.bfloat16, ROWS)
    assert tt.ones([2], tt.bfloat4_b).layout == TILE
    like = tt.ones_like(counting([3, 5], tt.int32, TILE, tile=tt.Tile([16, 16]), memory_config=tt.L1_MEMORY_CONFIG))
    assert like.spec == tt.TensorSpec([3, 5], tt.int32, TILE)


def test_python_numbers_are_rounded_once_and_integers_not_at_all():
    assert tt.full([1], 1.009, tt.bfloat8_b).item() == tt.Tensor([1.009], [1], tt.bfloat8_b, TILE).item() == 1.015625
    assert tt.full([1], 2**24 + 1, tt.int32).item() == tt.from_buffer([2**24 + 1], [1], tt.int32).item() == 2**24 + 1
    assert tt.arange(2**32 - 2, 2**32, dtype=tt.uint32).to_list() == [2**32 - 2, 2**32 - 1]


@pytest.mark.parametrize("layout", [ROWS, TILE])
@pytest.mark.parametrize("bounds", [(0,), (70,), (3, 3, -1), (-5, 9), (9, -90, -4)])
def test_arange(bounds, layout, monkeypatch):
    monkeypatch.setattr("tt_tensor.core.windows.BAND_VOLUME", 16)
    assert_holds(tt.arange(*bounds, dtype=tt.int32, layout=layout), np.arange(*bounds))


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_every_constructor_takes_a_device(make, device):
    tensor = make(device=device, memory_config=tt.L1_MEMORY_CONFIG)
    assert (tensor.device(), tensor.memory_config()) == (device, tt.L1_MEMORY_CONFIG)
    assert [shard.to_list() for shard in tt.get_device_tensors(tensor)] == [make().to_list()] * 2


def test_a_like_form_follows_its_tensor_to_the_device(device):
    mapper = tt.ShardTensorToMesh(device, dim=0)
    tensor = counting([4, 3], device=device, memory_config=tt.L1_MEMORY_CONFIG, mesh_mapper=mapper)
    for like in (tt.zeros_like(tensor), tt.empty_like(tensor)):
        assert (like.device(), like.spec) == (device, tensor.spec)
    assert tt.empty_like(tensor).tensor_topology() == tensor.tensor_topology()


def test_empty_writes_nothing(device):
    before = device.transfer_stats()
    assert tt.empty([64, 64], device=device).device() is device
    assert device.transfer_stats() == before


@pytest.mark.parametrize("on_device", [False, True])
def test_optional_tensor_is_filled(on_device, device):
    output = counting([2], tt.int32, device=device if on_device else None)
    earlier = tt.reshape(output, [1, 2])
    assert tt.full([2], 7, optional_tensor=output) is output
    assert (output.to_list(), earlier.to_list()) == ([7, 7], [[1, 2]])
    with pytest.raises(tt.SpecError, match="optional_tensor"):
        tt.ones_like(counting([3]), optional_tensor=output)


def test_the_constructor_tells_its_overloads_apart(device):
    tile, values = tt.Tile([16, 16]), np.array([[1, 2], [3, 4]], np.float32)
    data = ([1.0, 2, 3, 4], [2, 2], tt.float32, TILE)
    for rest in [(tile, 7.0), (None, tile, 7.0), (None, tt.L1_MEMORY_CONFIG, tile, 7.0)]:
        tensor = tt.Tensor(*data, *rest)
        assert tensor.tile == tile
        assert_holds(tensor, values, pad_value=7)
    assert tt.Tensor(*data, device, tt.L1_MEMORY_CONFIG).device() is device
    assert_holds(tt.Tensor(data=data[0], shape=[2, 2], data_type=tt.uint8, layout=ROWS), values)
    tensor = tt.Tensor(values, tt.bfloat16, None, TILE, tt.L1_MEMORY_CONFIG, pad_value=7)
    assert tensor.spec == tt.TensorSpec([2, 2], tt.bfloat16, TILE, tt.BufferType.L1)
    assert_holds(tensor, values, pad_value=7)
    assert stored(tt.Tensor(tensor)) is stored(tensor)


def test_from_buffer_takes_bytes_and_copies_them():
    buffer = bytearray([1, 2, 3, 4])
    tensor = tt.from_buffer(buffer, [2, 2], tt.uint8)
    buffer[0] = 9
    assert tensor.to_list() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tt.zeros(3), "zeros: shape .*3"),
        (lambda: tt.zeros([-1]), "zeros: .*-1"),
        (lambda: tt.zeros([2**31, 2**31]), "zeros: .*no room"),
        (lambda: tt.ones([2], "float"), "ones: .*'float'"),
        (lambda: tt.ones([2], tt.bfloat8_b, ROWS), "ones: .*TILE_LAYOUT"),
        (lambda: tt.ones([2], device="cpu"), "'cpu'|str"),
        (lambda: tt.full([2], None), "full: .*None"),
        (lambda: tt.full([2], 256, tt.uint8), "full: .*256"),
        (lambda: tt.full([2], 10**400, tt.bfloat8_b), "full: "),
        (lambda: tt.zeros_like([1]), "zeros_like: .*list"),
        (lambda: tt.arange(), "arange: end"),
        (lambda: tt.arange(0, 1, 0.25), r"arange: .*0\.25"),
        (lambda: tt.arange(0, 5, 0), "arange: a step of 0"),
        (lambda: tt.arange(9, 1), "arange: a step of 1"),
        (lambda: tt.arange(300, dtype=tt.uint8), "arange: "),
        (lambda: tt.from_buffer([1, 2, 3], [2, 2], tt.int32), r"from_buffer: 3 values .*\[2, 2\]"),
        (lambda: tt.from_buffer([-1], [1], tt.uint32), "from_buffer: .*-1"),
        (lambda: tt.from_buffer(["1"], [1], tt.float32), "from_buffer: "),
        (lambda: tt.Tensor(), "Tensor: "),
        (lambda: tt.Tensor([1], [1]), "Tensor: .*data_type"),
        (lambda: tt.Tensor([1], [1], tt.int32, TILE, 1, pad_value=2), "Tensor: .*twice"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tt.Error, match=message):
        call()


def test_an_error_names_the_call_that_the_user_made():
    with pytest.raises(tt.DeviceError, match=r"^zeros: expected a device"):
        tt.zeros([2], device="x")
