"""Ops, the registry and modules. test_isolated.py runs this."""

import contextlib
import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import tt_tensor as tt
from support.devices import assert_same, used
from tt_tensor.torch_device import as_torch_device, as_torch_tensor, register_op, registered_ops

aten = torch.ops.aten
MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]
OPS = {
    "abs": (torch.abs, [(3, 40)]),
    "abs in place": (lambda x: x.abs_(), [(3, 40)]),
    "add": (torch.add, [(3, 40), (40,)]),
    "add with alpha": (lambda x, y: torch.add(x, y, alpha=2), [(3, 40), (3, 1)]),
    "add a number": (lambda x: 1.5 + x + torch.tensor(2.0), [(3, 40)]),
    "add in place": (lambda x, y: x.add_(y).add_(x), [(3, 40), (40,)]),
    "relu": (functional.relu, [(3, 40)]),
    "relu in place": (nn.ReLU(inplace=True), [(3, 40)]),
    "matmul": (torch.matmul, [(3, 40), (40, 5)]),
    "matmul of batches": (lambda x, y: x @ y.mT, [(2, 1, 3, 40), (4, 5, 40)]),
    "matmul by a vector": (torch.matmul, [(3, 40), (40,)]),
    "mm": (torch.mm, [(3, 40), (40, 5)]),
    "bmm": (torch.bmm, [(2, 3, 40), (2, 40, 5)]),
    "addmm": (torch.addmm, [(5,), (3, 40), (40, 5)]),
    "mv": (torch.mv, [(3, 40), (40,)]),
    "dot": (torch.dot, [(40,), (40,)]),
    "linear": (functional.linear, [(2, 3, 40), (5, 40), (5,)]),
    "linear without a bias": (functional.linear, [(40,), (5, 40)]),
    "softmax": (lambda x: x.softmax(-1), [(3, 40)]),
    "softmax into float32": (lambda x: functional.softmax(x, 0, dtype=torch.float32), [(3, 40)]),
    "fill": (lambda x: torch.fill(x, 2) + aten.zero(x) + x, [(3, 40)]),
    "copy": (aten.copy.default, [(3, 40), (40,)]),
    "cat and stack": (lambda x, y: torch.stack([torch.cat([x, y]), torch.cat([y, x])], 1), [(3, 40), (1, 40)]),
    "split, chunk and narrow": (lambda x: x.split(7, 1)[1].chunk(2)[0].narrow(1, 1, 3), [(3, 40)]),
    "narrow_copy": (lambda x: x.narrow_copy(1, 1, 3), [(3, 40)]),
    "pad": (lambda x: functional.pad(x, (1, 2), value=3), [(3, 40)]),
    "flip and roll": (lambda x: x.flip(0).roll(3, 1).roll(2), [(3, 40)]),
    "repeat and expand": (lambda x: x.repeat(2, 1).repeat_interleave(2, 1).expand(2, -1, -1), [(3, 40)]),
}


def mnist():
    layers = nn.Linear(784, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(nn.Flatten(), *layers, nn.Softmax(dim=1)).eval()


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("op", "shapes"), OPS.values(), ids=OPS)
def test_an_op_matches_the_cpu_and_is_no_transfer(device, wrapped, op, shapes, dtype, mode):
    inputs = [torch.randn(shape, dtype=dtype) for shape in shapes]
    with mode():
        held = [x.to(wrapped) for x in inputs]
        before = device.transfer_stats()
        result = op(*held)
    assert device.transfer_stats() == before
    assert_same(result, op(*inputs))


def test_gather_and_scatter(wrapped):
    values, index = torch.randn(3, 40), torch.randint(0, 40, (3, 1), dtype=torch.int32)
    held, places = values.to(wrapped), index.to(wrapped)
    assert_same(held.gather(1, places), values.gather(1, index))
    assert_same(held.scatter(1, places, held), values.scatter(1, index, values))
    assert_same(held.scatter_(1, places, 7), values.scatter_(1, index, 7))


def test_ops_on_integers(wrapped):
    values = torch.tensor([-3, 4], dtype=torch.int32)
    assert_same((values.to(wrapped) + 1).abs(), (values + 1).abs())
    assert torch.tensor([7], dtype=torch.uint16).to(wrapped).abs().tolist() == [7]
    with pytest.raises(tt.ConversionError, match=r"aten\.softmax.*'Int'.*another dtype"):
        values.to(wrapped).softmax(0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mnist_matches_the_cpu_and_gives_its_memory_back(device, wrapped, dtype, mode):
    start = tt.get_memory_view(device, tt.BufferType.DRAM)
    model, images = mnist().to(dtype), torch.rand(8, 1, 28, 28, dtype=dtype)
    expected = model(images)
    model.to(wrapped)
    assert all(isinstance(weight, nn.Parameter) and weight.device == wrapped for weight in model.parameters())
    with mode():
        assert_same(model(images.to(wrapped)), expected)
    assert used(device) > 0
    del model
    assert tt.get_memory_view(device, tt.BufferType.DRAM) == start


def test_a_module_on_the_device_can_be_converted_copied_loaded_and_brought_back(wrapped):
    model, images = mnist(), torch.rand(2, 784).bfloat16()
    held = copy.deepcopy(model).to(wrapped).to(torch.bfloat16)
    twin = copy.deepcopy(held)
    other = mnist().bfloat16()
    held.load_state_dict(other.state_dict())
    assert_same(twin(images.to(wrapped)), model.bfloat16()(images))
    assert torch.equal(held.cpu()(images), other(images))


def test_a_layer_can_be_built_on_the_device(wrapped):
    expected = nn.Linear(4, 3).weight
    torch.manual_seed(0)
    assert_same(nn.Linear(4, 3, device=wrapped).weight, expected)


def test_a_cached_block_float_weight_can_be_a_parameter(device, wrapped, tmp_path):
    layer, x = nn.Linear(64, 32, bias=False), torch.randn(4, 64)
    exact = layer(x)
    tt.dump_tensor(tmp_path / "w.tensorbin", tt.from_torch(layer.weight.T[None, None], tt.bfloat8_b))
    cached = tt.load_tensor(tmp_path / "w.tensorbin", device=device)
    layer.weight = nn.Parameter(as_torch_tensor(cached)[0, 0].T)
    assert used(device) == 1088
    found = layer(x.to(wrapped))
    assert_same(found, functional.linear(x, tt.to_torch(cached)[0, 0].T))
    assert 0 < (found.cpu() - exact).abs().max() < 0.05


@pytest.mark.parametrize("swap", [False, True])
def test_tied_weights_stay_tied_there_and_back(wrapped, swap):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    torch.__future__.set_swap_module_params_on_conversion(swap)
    try:
        model.to(wrapped)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert model[1].weight is model[0].weight and model[1].weight.device == wrapped
    model.cpu()
    assert model[1].weight is model[0].weight and model[1].weight.is_cpu


def test_one_function_adds_an_op(wrapped):
    values = torch.randn(3)
    held = values.to(wrapped).requires_grad_()
    with pytest.raises(tt.DeviceError, match=r"aten\.gelu\.default is not in .* registry.*register_op"):
        functional.gelu(held)

    @register_op(aten.gelu)
    def gelu(x, approximate="none"):
        return functional.gelu(x, approximate=approximate)

    assert "aten.gelu.default" in registered_ops()
    assert functional.gelu(held).grad_fn is None
    assert_same(functional.gelu(held, approximate="tanh"), functional.gelu(values, approximate="tanh"))


def test_an_op_may_take_lists_return_several_tensors_or_fill_an_output(wrapped):
    for op in (aten.cat.default, aten.native_layer_norm.default, aten.neg.out, aten.argmax.default):
        register_op(op)(op)
    values = torch.randn(2, 4)
    held, out = values.to(wrapped), torch.empty(2, 4, device=wrapped)
    assert_same(torch.cat([held, held[:1]]), torch.cat([values, values[:1]]))
    assert_same(functional.layer_norm(held, [4]), functional.layer_norm(values, [4]))
    assert torch.neg(held, out=out) is out
    assert_same(out, -values)
    with pytest.raises(tt.DeviceError, match="cannot resize"):
        torch.neg(held, out=torch.empty(0, device=wrapped))
    with pytest.raises(tt.ConversionError, match=r"aten.argmax.default: .* torch.int64"):
        held.argmax()


def test_a_custom_op_can_be_registered(wrapped):
    @torch.library.custom_op("cases::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    register_op(torch.ops.cases.twice)(lambda x: x + x)
    assert twice(torch.ones(2, device=wrapped)).tolist() == [2, 2]


def test_a_bad_registration_is_refused(wrapped):
    for ops, complaint in [
        ((), "no op"),
        ([torch.abs], "no tensor op"),
        ([aten.mul], "several forms"),
        ([aten.t], "view"),
    ]:
        with pytest.raises(tt.SpecError, match=complaint):
            register_op(*ops)
    with pytest.raises(tt.SpecError, match="decorate a function"):
        register_op(aten.sin)(None)
    register_op(aten.sin)(lambda x: None)
    with pytest.raises(tt.DeviceError, match="returned NoneType"):
        torch.ones(1, device=wrapped).sin()


def test_nothing_falls_back_to_the_cpu(wrapped):
    held = torch.ones(2, 2, device=wrapped)
    for call, name in [(held.exp, "exp"), (held.t_, "t_"), (lambda: torch.arange(3.0, device=wrapped), "arange")]:
        with pytest.raises(tt.DeviceError, match=rf"aten\.{name}\..*registry"):
            call()


def test_mixed_devices_are_refused(wrapped):
    cpu = torch.ones(2)
    held, elsewhere = cpu.to(wrapped), cpu.to(as_torch_device(tt.open_device(0)))
    for call in (lambda: held + cpu, lambda: cpu + held, lambda: held @ elsewhere, lambda: cpu[0].add_(held[0])):
        with pytest.raises(tt.DeviceError, match="move them to one device"):
            call()


def test_backward_fails_cleanly_and_cpu_training_still_works(wrapped):
    layer, x = nn.Linear(2, 1), torch.ones(2, requires_grad=True)
    layer(x).backward()
    assert x.grad.equal(layer.weight[0])
    layer.to(wrapped)
    with pytest.raises(tt.DeviceError, match="inference only"):
        layer(x.to(wrapped)).backward()
    for result in (layer(x.to(wrapped)).cpu(), layer.weight.cpu(), x.to(wrapped)[:1], layer.weight.expand(3, 2)):
        with pytest.raises(RuntimeError, match="does not require grad"):
            torch.autograd.backward(result, torch.ones_like(result))


def test_a_gradient_that_lacks_the_devices_part_is_refused(wrapped):
    before, there, after = nn.Linear(2, 2), nn.Linear(2, 2).to(wrapped), nn.Linear(2, 1)
    hidden = before(torch.ones(2))
    with pytest.raises(tt.DeviceError, match="would lack the part"):
        after(hidden + there(hidden.to(wrapped)).cpu()).backward()
    assert before.weight.grad is None
    hidden = before(torch.ones(2))
    after(hidden + there(hidden.detach().to(wrapped)).cpu()).backward()
    assert before.bias.grad.equal(after.weight[0])


def test_loaders_and_random_numbers_on_the_cpu_still_work(wrapped):
    with pytest.warns(UserWarning, match="pin_memory"):
        assert [batch.item() for batch in torch.utils.data.DataLoader([1, 2], pin_memory=True)] == [1, 2]
    with torch.random.fork_rng(devices=[0], device_type="tt"):
        inside = torch.rand(2, device=wrapped)
    assert_same(inside, torch.rand(2))
