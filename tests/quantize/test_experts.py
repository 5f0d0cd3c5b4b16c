"""Mixtures of experts, judged by transformers and by packing each expert as tt-metal's models do."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import tt_tensor as tt
from support.transformer import MIXTURES, load_model, write_model
from tt_tensor.quantize import quantize

TOKENS = torch.randint(96, (64, 32), generator=torch.Generator().manual_seed(1))
DTYPES = {"bfp_bf4": tt.bfloat4_b, "bfp_bf8": tt.bfloat8_b}


def pack(matrices, dtype=tt.bfloat4_b, **options):
    """`matrices` is [..., input, output]."""
    return tt.to_torch(tt.from_torch(matrices.bfloat16(), dtype, **options)).float()


def experts_in_four_bits(folder, devices=1):
    """Return the model with its experts packed, and how many values that changed."""
    model, changed = load_model(folder), 0
    for key, weight in model.named_parameters():
        if not key.endswith(("experts.gate_up_proj", "experts.down_proj")):
            continue
        if model.config.model_type != "gpt_oss":
            parts = [weight.mT]
        elif key.endswith("down_proj"):
            parts = [weight]
        else:
            parts = [*weight[..., ::2].chunk(devices, -1), *weight[..., 1::2].chunk(devices, -1)]
        for part in parts:
            changed += int((pack(part) != part).sum())
            part.copy_(pack(part))
    return model, changed


def divergence(original, other):
    truth, guess = (model(TOKENS).logits.log_softmax(-1) for model in (original, other))
    return float((truth.exp() * (truth - guess)).sum(-1).mean())


def recipe_dtypes(out, report):
    """Check that the recipe's files lose nothing, and return the dtype of each key."""
    found = tt.checkpoint.compare(out, recipe=out / report.recipe, board="n150")
    files = [file for file in found if file.keys[0] in {tensor.key for tensor in report.tensors}]
    assert {file.max_error for file in files} == {0}
    return {file.keys[0]: file.dtype for file in files}


@pytest.mark.parametrize("family", MIXTURES)
def test_experts_get_four_bits_that_packing_keeps_and_the_router_stays_exact(family, tmp_path):
    source, out = write_model(tmp_path / "model", family, mlp_only_layers=[]), tmp_path / "out"
    report = quantize(source, out)
    original, (ours, changed), (plain, _) = load_model(source), experts_in_four_bits(out), experts_in_four_bits(source)
    assert changed == 0
    assert divergence(original, ours) < 0.8 * divergence(original, plain)
    routers = [key for key in ours.state_dict() if ".router." in key or ".gate." in key]
    assert routers
    assert all(torch.equal(ours.state_dict()[key], original.state_dict()[key]) for key in routers)
    stored = json.loads((out / "model.safetensors.index.json").read_text())["weight_map"]
    assert stored.keys() == load_file(source / "model.safetensors").keys()
    assert recipe_dtypes(out, report) == {tensor.key: tensor.dtype for tensor in report.tensors}


@pytest.mark.parametrize("family", ["llama", *MIXTURES])
def test_tt_xla_s_dtypes_name_the_loaded_parameters_and_keep_their_values(family, tmp_path):
    out = tmp_path / "out"
    report = quantize(write_model(tmp_path / "model", family), out, bits=5.5, rope="hf", tokens=2048)
    dtypes = json.loads((out / "weight_dtypes.json").read_text())
    weights = {
        key: weight for key, weight in load_model(out).named_parameters() if key.endswith(("proj", "proj.weight"))
    }
    assert dtypes.keys() == weights.keys()
    for key, weight in weights.items():
        matrices = weight if family == "gpt_oss" and weight.ndim == 3 else weight.mT
        assert torch.equal(pack(matrices, DTYPES[dtypes[key]]), matrices)
    bits = sum(weight.numel() * (int(dtypes[key][-1]) + 0.5) for key, weight in weights.items())
    assert bits / sum(weight.numel() for weight in weights.values()) == pytest.approx(report.scores[0].bits)
    assert report.scores[0].bits <= 5.5
    assert recipe_dtypes(out, report) == {tensor.key: tensor.dtype for tensor in report.tensors}


def test_tt_xla_gets_eight_bits_for_what_was_rounded_in_another_order(tmp_path):
    quantize(write_model(tmp_path / "model", "gpt_oss"), tmp_path / "out", bits=4.5, tokens=1024)
    dtypes = json.loads((tmp_path / "out" / "weight_dtypes.json").read_text())
    eight = {key.removesuffix(".weight").split(".")[-1] for key, dtype in dtypes.items() if dtype == "bfp_bf8"}
    assert eight == {"q_proj", "k_proj", "gate_up_proj"}


def test_an_expert_that_gets_no_tokens_gets_the_plain_search(tmp_path):
    source = write_model(tmp_path / "model", "gpt_oss")
    weights = load_file(source / "model.safetensors")
    weights["model.layers.0.mlp.router.bias"][2] = -1000
    save_file(weights, source / "model.safetensors")
    quantize(source, tmp_path / "out", bits=4.5, tokens=1024)
    before, after = (load_model(folder).model.layers[0].mlp.experts for folder in (source, tmp_path / "out"))
    assert torch.equal(after.down_proj[2], pack(before.down_proj[2], rounding="search"))
    assert torch.equal(after.gate_up_proj[2, :, ::2], pack(before.gate_up_proj[2, :, ::2], rounding="search"))
    assert not torch.equal(after.down_proj[1], pack(before.down_proj[1], rounding="search"))


def test_mxfp4_experts_give_the_same_as_their_values(tmp_path):
    plain, coded = (write_model(tmp_path / name, "gpt_oss") for name in ("plain", "coded"))
    values, codes = (load_file(folder / "model.safetensors") for folder in (plain, coded))
    table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    generator = torch.Generator().manual_seed(0)
    for key in [key for key in values if key.endswith("_proj")]:
        experts, inputs, outputs = codes.pop(key).shape
        nibbles = torch.randint(16, (experts, outputs, inputs // 32, 32), generator=generator)
        scales = torch.randint(120, 123, nibbles.shape[:3], generator=generator)
        codes[f"{key}_blocks"] = (nibbles[..., ::2] + 16 * nibbles[..., 1::2]).byte()
        codes[f"{key}_scales"] = scales.byte()
        decoded = torch.cat([table, -table])[nibbles] * 2.0 ** (scales[..., None] - 127)
        values[key] = decoded.flatten(2).mT.bfloat16().contiguous()
    save_file(values, plain / "model.safetensors")
    save_file(codes, coded / "model.safetensors")
    config = json.loads((coded / "config.json").read_text())
    (coded / "config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}}))
    for folder in (plain, coded):
        quantize(folder, folder / "out", tokens=1024)
    assert divergence(load_model(plain / "out"), load_model(coded / "out")) == 0


def test_groups_start_again_on_each_device_that_shares_an_expert(tmp_path):
    source = write_model(tmp_path / "model", "gpt_oss", intermediate_size=160, num_hidden_layers=1)
    report = quantize(source, tmp_path / "split", split=8, tokens=1024)
    assert experts_in_four_bits(tmp_path / "split", 8)[1] == 0
    assert recipe_dtypes(tmp_path / "split", report)
    with pytest.warns(tt.PrecisionWarning, match="give split=8"):
        quantize(source, tmp_path / "whole", tokens=1024)
    assert experts_in_four_bits(tmp_path / "whole", 8)[1] > 0
    with pytest.raises(tt.CacheError, match="another split"):
        quantize(source, tmp_path / "split", split=1, tokens=1024)
    with pytest.raises(tt.SpecError, match="160 units do not split over 3"):
        quantize(source, tmp_path / "odd", split=3)


def test_experts_may_be_stored_as_transformers_holds_them(tmp_path):
    source = write_model(tmp_path / "model", "mixtral")
    apart = quantize(source, tmp_path / "apart", tokens=1024)
    save_file(load_model(source).bfloat16().state_dict(), source / "model.safetensors")
    assert quantize(source, tmp_path / "stacked", tokens=1024).scores == apart.scores
    assert divergence(load_model(tmp_path / "apart"), load_model(tmp_path / "stacked")) == 0


def test_a_stopped_run_ends_with_the_same_weights(tmp_path):
    def stop(step, *_):
        if step == "Rounding":
            raise KeyboardInterrupt

    source = write_model(tmp_path / "model", "granitemoe")
    with pytest.raises(KeyboardInterrupt):
        quantize(source, tmp_path / "stopped", tokens=1024, progress=stop)
    assert quantize(source, tmp_path / "stopped", tokens=1024) == quantize(source, tmp_path / "whole", tokens=1024)
