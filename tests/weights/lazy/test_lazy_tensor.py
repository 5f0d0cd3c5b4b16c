"""Lazy tensors against ordinary ones: the same code must give the same values, shapes and sharing."""

import copy
import io
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode

from tt_tensor.checkpoint import Checkpoint
from tt_tensor.weights.formats.stored import File
from tt_tensor.weights.quantized.scheme import Decode


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    draw = torch.Generator().manual_seed(0)
    weights = {key: torch.randn(8, 12, generator=draw) for key in "ab"}
    weights |= {
        "half": weights["a"].bfloat16(),
        "ids": torch.arange(6),
        "one": torch.tensor(2.0),
        "none": torch.ones(0, 3),
    }
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(weights, path)
    return path


@pytest.fixture
def reads(monkeypatch):
    """A list that grows whenever a file is mapped."""
    calls, map_file = [], File.map
    monkeypatch.setattr(File, "map", lambda file, *route: calls.append(file) or map_file(file, *route))
    return calls


def both(path):
    return Checkpoint(path).state_dict(), {key: value.clone() for key, value in load_file(path).items()}


def assert_same(lazy, real):
    if isinstance(real, torch.Tensor):
        assert (lazy.shape, lazy.dtype, lazy.device) == (real.shape, real.dtype, real.device)
        np.testing.assert_array_equal(lazy.tolist(), real.tolist())
    elif isinstance(real, tuple | list):
        for ours, theirs in zip(lazy, real, strict=True):
            assert_same(ours, theirs)
    else:
        np.testing.assert_array_equal(lazy, real)


def written_through_a_view(w):
    earlier, row = w["a"] + 0, w["a"][2]
    w["a"].T[3:5] = w["b"].T[:2]
    row.mul_(2)
    return earlier, row, w["a"]


def with_an_operand_that_changes(w):
    offset = torch.ones(12)
    result = w["a"] + offset
    offset.zero_()
    return result


def reshaped_in_place(w):
    return w["a"].t_().unsqueeze_(0), w["a"]


def through_a_module(w):
    layer = torch.nn.Linear(12, 8, bias=False, device="meta")
    layer.load_state_dict({"weight": w["a"]}, assign=True)
    return layer.bfloat16().state_dict()["weight"]


def deep_copied(w):
    whole, row = copy.deepcopy([w["a"], w["a"][0]])
    row.zero_()
    return whole, w["a"]


DEFERRED = [
    lambda w: [w[key] for key in sorted(w)],
    lambda w: w["a"].view(2, 2, 2, 12).transpose(1, 2).reshape(8, 12).contiguous(),
    lambda w: torch.cat([w["a"].chunk(2)[1].T, w["b"].T], -1)[None, None],
    lambda w: torch.stack(w["a"].unbind(1)[::2], dim=-1).flatten(),
    lambda w: (F.pad(w["half"], (0, 3, 1, 0)), w["ids"].expand(4, -1).repeat(2, 1), w["none"].T + 1),
    lambda w: (w["a"].to(torch.bfloat16).float() + 1.0, w["half"] * w["one"], w["half"].view(torch.int16) >> 4),
    lambda w: (w["a"][[3, 1]], w["a"][:, w["ids"]], w["a"].flip(0).roll(1, 1), w["a"].repeat_interleave(2, 0)),
    lambda w: (torch.zeros_like(w["a"].T), w["half"].new_ones(2), w["a"].detach().clone().cpu()),
    lambda w: torch.cat([w["half"], torch.zeros(1, 12)]),
    written_through_a_view,
    with_an_operand_that_changes,
    reshaped_in_place,
    through_a_module,
    deep_copied,
]


@pytest.mark.parametrize("code", DEFERRED)
def test_rearranging_reads_nothing_and_gives_torchs_values(path, reads, code):
    lazy, real = both(path)
    reads.clear()
    result = code(lazy)
    assert not reads
    assert_same(result, code(real))


def copied_into_zeros(w):
    padded = torch.zeros(1, 8, 16)
    padded[:, :, :12] = w["half"]
    return padded


def written_through_numpy(w):
    earlier = w["a"].clone()
    w["a"][1].numpy()[0] = 5
    array = np.asarray(w["b"])
    w["b"].add_(1)
    return earlier, w["a"], array


def written_often(w):
    for index in range(40):
        w["a"][index % 8, index % 12] = index
    return w["a"]


def written_as_out(w):
    torch.add(w["a"], 1, out=w["b"])
    torch.cat([w["a"], w["a"]], out=w["none"])
    return w["b"], w["none"]


def with_running_statistics(w):
    F.batch_norm(w["a"], w["b"][0], w["b"][1], training=True)
    return w["b"]


def trained(w):
    weight = torch.nn.Parameter(w["a"])
    (weight * w["b"]).sum().backward()
    return weight.grad


def saved(w):
    torch.save({"a": w["a"].T}, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))["a"], pickle.loads(pickle.dumps(w["ids"]))


def loaded_into_a_module(w):
    layer = torch.nn.Linear(12, 8, bias=False)
    layer.load_state_dict({"weight": w["a"]})
    return layer.weight.detach()


def under_inference_mode(w):
    with torch.inference_mode():
        return (
            w["a"].T.reshape(-1) * 2,
            F.linear(w["a"].round(), w["b"].round()),
            w["a"].contiguous().to(torch.float32),
            w["a"].T.float(),
        )


def assigned_as_data(w):
    parameter = torch.nn.Parameter(torch.zeros(8, 12))
    parameter.data = w["a"]
    w["a"].mul_(2)
    return parameter + 1


def assigned_as_data_in_inference_mode(w):
    with torch.inference_mode():
        tensor = torch.zeros(8, 12)
        tensor.data = w["a"].T
        return tensor + 1


def assigned_as_data_within_a_dispatch_mode(w):
    class Assigns(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            first.data = w["a"]
            return op(*args, **kwargs or {})

    first, second = (torch.nn.Parameter(torch.zeros(8, 12)) for _ in range(2))
    with Assigns():
        torch.ones(1)
    with torch._C._DisableTorchDispatch():
        second.data = w["b"]
    return first + second


def saved_by_torchscript(w):
    layer = torch.nn.Linear(12, 8, bias=False)
    layer.load_state_dict({"weight": w["a"]}, assign=True)
    ones = torch.ones(12)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch has deprecated it
        scripts = torch.jit.trace(layer, ones), torch.jit.trace(lambda x: x * w["b"], ones)
        return [torch.jit.load(io.BytesIO(script.save_to_buffer()))(ones) for script in scripts]


def set_to_an_ordinary_tensor(w):
    other = torch.ones(8, 12)
    w["a"].set_(other)
    other.mul_(3)
    return w["a"], w["b"].is_set_to(w["b"].detach())


def under_another_default_dtype(w):
    results = w["ids"] / 3, w["ids"] > 1.99999999
    torch.set_default_dtype(torch.float64)
    try:
        return [result.tolist() for result in results]
    finally:
        torch.set_default_dtype(torch.float32)


def described(tensor):
    attributes = {name: value for name, value in vars(tensor).items() if name != "_is_param"}
    return tensor, isinstance(tensor, torch.nn.Parameter), tensor.requires_grad, repr(attributes), repr(tensor)


def copied(w):
    w["a"].partition_dim = 1
    parameter = torch.nn.Parameter(w["b"])
    parameter.partition_dim = 0
    ways = (copy.copy, copy.deepcopy, lambda tensor: pickle.loads(pickle.dumps(tensor)))
    twins = [way(tensor) for tensor in (w["a"], parameter) for way in ways]
    w["a"].add_(1)
    w["b"].add_(1)
    return [described(twin) for twin in twins]


def deep_copied_with_a_gradient(w):
    (w["a"].requires_grad_() * w["b"]).sum().backward()
    with pytest.raises(RuntimeError, match="graph leaves"):
        copy.deepcopy(w["a"] * 2)
    return copy.deepcopy(w["a"]).grad


def deep_copied_with_parameters_on_one_storage(w):
    model = torch.nn.ModuleDict({"embed": torch.nn.Embedding(8, 12), "head": torch.nn.Linear(12, 8, bias=False)})
    model.load_state_dict({"embed.weight": w["a"], "head.weight": w["a"]}, assign=True)
    twin = copy.deepcopy(model)
    twin.head.weight.data.mul_(2)
    return twin.embed.weight, twin.head.weight


def saved_while_tied(w):
    torch.save([w["a"], w["a"].detach(), w["a"].T[1:], w["a"].clone()], file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    loaded[0].add_(1)
    return loaded, loaded[2].stride()


def given_the_attributes_of_another(w):
    vars(w["a"]).update(vars(w["b"]))
    return w["a"], len(vars(w["a"]))


def swapped(w):
    torch.utils.swap_tensors(w["a"], other := torch.ones(2))
    return w["a"], other


def moved_to_shared_memory(w):
    return w["a"].is_shared(), w["a"].share_memory_().is_shared(), w["a"]


IMMEDIATE = [
    copied,
    deep_copied_with_a_gradient,
    deep_copied_with_parameters_on_one_storage,
    saved_while_tied,
    given_the_attributes_of_another,
    swapped,
    moved_to_shared_memory,
    lambda w: (torch.as_strided_copy(w["a"][2], (2, 2), (12, 1), 1), complex(w["one"]), w["a"].map_(w["b"], max)),
    lambda w: F.pad(w["a"].view(1, 4, 3, 8).permute(0, 3, 1, 2), (0, 1)).stride(),
    lambda w: torch.ldexp(w["ids"].byte(), w["one"].half()),
    saved_by_torchscript,
    lambda w: w["a"].const_data_ptr() == w["a"].data_ptr(),
    assigned_as_data,
    assigned_as_data_within_a_dispatch_mode,
    assigned_as_data_in_inference_mode,
    set_to_an_ordinary_tensor,
    under_another_default_dtype,
    lambda w: torch.manual_seed(0) and torch.randint_like(w["a"], w["ids"][5]),
    lambda w: (
        w["a"].round() @ w["b"].round().T,
        w["a"].sum(0),
        w["a"].max(1),
        w["a"][w["a"] > 0],
        F.embedding(w["ids"], w["a"]),
    ),
    lambda w: (
        w["one"].item(),
        float(w["one"]),
        bool(w["one"]),
        f"{w['one']:.2f}",
        repr(w["a"]),
        torch.equal(w["a"], w["b"]),
    ),
    lambda w: (
        torch.from_dlpack(w["a"].T),
        torch.tensor(w["a"].tolist()),
        torch.as_tensor(w["a"]),
        torch.ones(9)[w["ids"]],
    ),
    lambda w: (torch.manual_seed(0) and w["a"].normal_(), torch.randn_like(w["b"]), F.dropout(w["b"]), w["a"]),
    lambda w: (w["a"] + torch.ones(4096, 8, 12)).sum(0),
    lambda w: (w["a"].to_sparse().to_dense(), w["a"].to(torch.complex64).conj().imag, w["ids"].resize_(2, 2)),
    lambda w: (torch.tensor([w["a"][0, 0], w["one"]]), torch.tensor([w["ids"][2]]), w["b"].apply_(abs)),
    copied_into_zeros,
    written_through_numpy,
    written_often,
    written_as_out,
    with_running_statistics,
    trained,
    saved,
    loaded_into_a_module,
    under_inference_mode,
]


@pytest.mark.parametrize("code", IMMEDIATE)
def test_any_other_op_reads_the_values_and_leaves_the_file_alone(path, code):
    stored = path.read_bytes()
    lazy, real = both(path)
    assert_same(code(lazy), code(real))
    assert path.read_bytes() == stored


def test_threads_that_write_to_their_own_rows_lose_no_write(path):
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # so that they meet
    try:
        with ThreadPoolExecutor(8) as pool:
            for _ in range(20):
                lazy, real = both(path)
                list(pool.map(lambda row: row.mul_(2).add_(1), lazy["a"]))
                assert_same(lazy["a"], real["a"] * 2 + 1)
    finally:
        sys.setswitchinterval(usual)


def test_a_long_chain_runs_each_op_once(path, reads):
    value = Checkpoint(path).state_dict()["one"]
    reads.clear()
    for _ in range(1100):
        value = torch.maximum(value, value)
    assert (value.item(), len(reads)) == (2, 1)


def test_wrong_arguments_raise_at_once(path):
    weights = Checkpoint(path).state_dict()
    with pytest.raises(IndexError, match="out of bounds"):
        weights["a"][:, [12]]
    with pytest.raises(RuntimeError, match="must match"):
        weights["a"] + weights["b"].T
    with pytest.raises(RuntimeError, match="single memory location"):
        weights["a"].add_(weights["a"][:1])


def test_code_that_goes_around_torch_gets_no_null_pointer(path):
    with pytest.raises(RuntimeError, match="data pointer"):
        torch.utils.dlpack.to_dlpack(Checkpoint(path).state_dict()["a"])


def test_a_quantized_weight_comes_decoded(tmp_path):
    codes = torch.linspace(-8, 8, 32).reshape(4, 8).to(torch.float8_e4m3fn)
    save_file({"w.weight": codes, "w.weight_scale": torch.tensor(0.25)}, tmp_path / "model.safetensors")
    weights = Checkpoint(tmp_path).state_dict()
    assert list(weights) == ["w.weight"]
    assert_same(weights["w.weight"].T, codes.float().T / 4)


def test_one_expert_of_a_quantized_stack_is_decoded_alone(tmp_path, monkeypatch):
    blocks = torch.arange(8 * 3 * 2 * 16).reshape(8, 3, 2, 16).mul(37).remainder(251).to(torch.uint8)
    scales = torch.arange(120, 168).reshape(8, 3, 2).to(torch.uint8)
    save_file({"experts_blocks": blocks, "experts_scales": scales}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "mxfp4"}}')
    source = Checkpoint(tmp_path)
    whole, experts = torch.tensor(source["experts"].read()), source.state_dict()["experts"]
    assert_same(experts, whole)
    monkeypatch.setattr(Decode, "read", lambda weight: pytest.fail("all were decoded"))
    assert_same(torch.cat([experts[5, 1:], experts[3]]), torch.cat([whole[5, 1:], whole[3]]))


def test_torch_s_own_attributes_are_left_alone(path):
    Checkpoint(path).state_dict()
    assert torch.Tensor.data is vars(torch._C.TensorBase)["data"]
