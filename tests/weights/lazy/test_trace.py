"""A cache that is made from lazy tensors: its bytes, its memory, and what it knows of its sources."""

import gc
import sys

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import tt_tensor as tt
from support import memory
from tt_tensor.checkpoint import Checkpoint, verify
from tt_tensor.serialization import open_file
from tt_tensor.serialization.provenance import Origin, Record


def padded(w):
    zeros = torch.zeros(32, 96)
    zeros[:, :64] = w["k"]
    return zeros


FILES = {
    "fused": (lambda w: torch.cat([w["q"].T, w["k"].T], -1), "kq"),
    "adapted": (lambda w: w["q"] + w["k"] @ torch.eye(64, dtype=torch.bfloat16), "kq"),
    "padded": (padded, "k"),
    "plain": (lambda w: w["q"], "q"),
    "constant": (lambda w: torch.zeros_like(w["q"]), ""),
}


@pytest.fixture
def stored(tmp_path):
    weights = {key: torch.linspace(-n, 1, 32 * 64).reshape(32, 64).bfloat16() for n, key in enumerate("qk")}
    save_file(weights, tmp_path / "model.safetensors")
    return weights


def build(weights, folder):
    for name, (make, _) in FILES.items():
        tt.as_tensor(make(weights), tt.bfloat8_b, layout=tt.TILE_LAYOUT, cache_file_name=folder / name)
    return {path.name.partition("_")[0]: open_file(path) for path in folder.iterdir()}


def test_the_files_have_the_same_bytes_and_record_their_keys(stored, tmp_path, out):
    lazy, eager = build(Checkpoint(tmp_path).state_dict(), out), build(stored, tmp_path / "eager")
    for name, (_, keys) in FILES.items():
        assert lazy[name].data.tobytes().startswith(eager[name].data[: eager[name].trailer.body_size].tobytes())
        record = Record.read(lazy[name].provenance)
        assert (record.origin, "".join(record.sources)) == (Origin.of_code(), keys) if keys else record is None


def test_verify_finds_the_files_of_a_changed_key(stored, tmp_path, out):
    def statuses():
        return [file.status for file in verify(out, tmp_path / "model.safetensors").files]

    build(Checkpoint(tmp_path).state_dict(), out)
    assert sorted(FILES) == ["adapted", "constant", "fused", "padded", "plain"]
    assert statuses() == ["unchecked", "unchecked", "ok", "ok", "ok"]
    save_file(stored | {"k": -stored["k"]}, tmp_path / "model.safetensors")
    assert statuses() == ["stale", "unchecked", "stale", "stale", "ok"]


def through_a_module(w):
    layer = torch.nn.Linear(64, 32, bias=False)
    layer.load_state_dict({"weight": w["k"]})
    return layer.weight


def changed_in_a_module(w):
    weight = through_a_module(w)
    weight.data.mul_(w["q"][9, 9].item())
    return weight


def through_data(w):
    parameter = torch.nn.Parameter(torch.empty(32, 64))
    parameter.data = w["q"]
    return parameter.data * 2 + w["k"]


def changed_through_numpy(w):
    weight = w["k"].float()
    weight.numpy()[0] = w["q"][0].tolist()
    return weight


def copied_into_other_values(w):
    other = torch.ones(32, 96)
    other[:, :64] = w["k"]
    return other


def copied_side_by_side(w):
    zeros = torch.zeros(32, 160)
    zeros[:, :64], zeros[:, 64:128] = w["k"], w["q"]
    return zeros


TRACED = [
    through_a_module,
    copied_side_by_side,
    lambda w: F.pad(w["k"], (0, 32)),
    lambda w: torch.cat([w["k"], torch.zeros(32, 64)]),
    lambda w: (w["k"].float() @ w["q"].float().T).softmax(-1) * w["q"][9, 9],
    lambda w: w["k"].add_(w["q"]),
]
UNTRACED = [
    changed_in_a_module,
    through_data,
    changed_through_numpy,
    copied_into_other_values,
    lambda w: w["k"] * w["q"][9, 9].item(),
    lambda w: w["k"].mul_(float(w["q"].max())),
    lambda w: w["k"].cumsum(0).clamp(max=w["q"][9, 9].item()),
    lambda w: F.pad(w["k"], (0, 32), value=w["q"][9, 9].item()),
    lambda w: w["k"] * torch.from_numpy(w["q"].float().numpy()),
    lambda w: w["k"][torch.tensor(w["q"][:, 0].argsort().tolist())],
    lambda w: torch.cat([padded(w).T.contiguous(), w["k"].T]),
    lambda w: (through_a_module(w).detach() * 2) @ w["k"].float().T,
]


@pytest.mark.parametrize("make", TRACED + UNTRACED)
def test_a_file_is_ok_only_if_all_its_values_were_traced(stored, tmp_path, out, make):
    tt.as_tensor(make(Checkpoint(tmp_path).state_dict()), tt.bfloat16, cache_file_name=out / "w")
    assert verify(out, tmp_path).files[0].status == ("ok" if make in TRACED else "unchecked")
    save_file(stored | {"k": -stored["k"]}, tmp_path / "model.safetensors")
    assert verify(out, tmp_path).files[0].status == "stale"


@pytest.mark.parametrize("factor", [1, 2])
def test_a_mix_of_two_checkpoints_is_not_ok_by_either(stored, tmp_path, out, factor):
    paths = tmp_path / "model.safetensors", tmp_path / "other.safetensors"
    save_file({"q": stored["q"] * factor}, paths[1])
    first, second = (Checkpoint(path).state_dict()["q"] for path in paths)
    tt.as_tensor(first + second, tt.bfloat16, cache_file_name=out / "w")
    assert not any(verify(out, path, strict=True).ok for path in paths)


def test_refresh_renews_the_record_of_a_file_whose_values_stay(stored, tmp_path, out):
    def store(**options):
        tt.as_tensor(Checkpoint(tmp_path).state_dict()["q"][:8], tt.bfloat16, cache_file_name=out / "top", **options)
        return verify(out, tmp_path).ok

    assert store()
    stored["q"][-1] = 7
    save_file(stored, tmp_path / "model.safetensors")
    assert not store()
    assert store(cache_mode="refresh")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("starts", [1, 2])
def test_a_model_on_the_device_takes_no_anonymous_memory(tmp_path, out, starts):
    save_file({f"w{n}": torch.full((2048, 1024), n + 1.0) for n in range(12)}, tmp_path / "model.safetensors")
    state = {key: weight.T.contiguous() for key, weight in Checkpoint(tmp_path).state_dict().items()}
    options = {"device": tt.open_device(0), "memory_config": tt.DRAM_MEMORY_CONFIG}
    gc.collect()
    before = memory.anonymous()
    for _ in range(starts):
        model = [
            tt.as_tensor(weight, tt.float32, cache_file_name=out / key, **options) for key, weight in state.items()
        ]
    assert memory.anonymous() - before < 48  # of 96 MB
    assert [tt.to_numpy(weight)[5, 5] for weight in model] == [*range(1, 13)]
