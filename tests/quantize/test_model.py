"""Checkpoints as they are really stored, and those that are refused."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tt_tensor as tt
from support.transformer import load_model, write_model
from tt_tensor.quantize import quantize
from tt_tensor.weights.folder import Folder
from tt_tensor.weights.hub import HubFolder, Snapshot


def edit_config(folder, **fields):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def in_shards(model, folder):
    model.save_pretrained(folder, max_shard_size="60KB")


def pickled(model, folder):
    torch.save(model.state_dict(), folder / "pytorch_model.bin")


def under_a_stated_name(model, folder):
    model.save_pretrained(folder)
    (folder / "model.safetensors").rename(folder / "weights.safetensors")
    edit_config(folder, transformers_weights="weights.safetensors")


@pytest.mark.parametrize("save", [in_shards, pickled, under_a_stated_name])
def test_transformers_loads_the_result_however_a_tied_model_was_stored(save, tmp_path):
    source = write_model(tmp_path / "model", "qwen2", tie_word_embeddings=True)
    original = load_model(source)
    (source / "model.safetensors").unlink()
    save(original, source)
    quantize(source, tmp_path / "out", tokens=640)
    tokens = torch.arange(96).view(3, 32)
    truth, guess = (model(tokens).logits.log_softmax(-1) for model in (original, load_model(tmp_path / "out")))
    assert (truth.exp() * (truth - guess)).sum(-1).mean() < 0.03


def test_attention_that_cannot_run_is_refused_before_any_work(tmp_path):
    with pytest.raises(tt.FormatError, match="3 key heads among 4"):
        quantize(write_model(tmp_path / "shared", num_key_value_heads=3), tmp_path / "out")
    source, rope = write_model(tmp_path / "partial"), {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}
    edit_config(source, partial_rotary_factor=0.5, rope_parameters=rope, rope_scaling=rope)
    with pytest.raises(tt.FormatError, match="rotates 16 of a head's 32"):
        quantize(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_type": "gemma"}, "'gemma'; it takes llama, mistral, qwen2, qwen3, mixtral"),
        ({"num_hidden_layers": 1}, "layers.1.* is no part of the model"),
        ({"sliding_window": "16"}, "sliding_window = '16'; it must be a whole number"),
        ({"num_hidden_layers": 3}, "no key 'model.layers.2"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
        ({"intermediate_size": 128}, "calls for"),
        ({"num_attention_heads": 0}, "num_attention_heads = 0"),
        ({"hidden_size": "64"}, "hidden_size = '64'"),
        ({"hidden_act": "swish2"}, "has hidden_act = 'swish2', of"),
        ({"rms_norm_eps": "1e-5"}, "has rms_norm_eps = '1e-5', of"),
        ({"max_position_embeddings": 1}, "max_position_embeddings = 1"),
        ({"rope_parameters": {"rope_type": "other"}}, "has rope_parameters = "),
        ({"is_causal": False}, "is_causal = False"),
        ({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 3}, "num_experts_per_tok = 3"),
        ({"model_type": "mixtral", "num_local_experts": 10**9}, "up to 1024"),
    ],
)
def test_another_model_is_refused_before_any_work(model, fields, message, tmp_path):
    config = shutil.copytree(model, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | fields))
    with pytest.raises(tt.Error, match=message):
        quantize(tmp_path / "model", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_sizes_that_split_a_group_and_weights_that_are_not_finite_are_refused(tmp_path):
    with pytest.raises(tt.FormatError, match="40 outputs"):
        quantize(write_model(tmp_path / "odd", intermediate_size=40), tmp_path / "out")
    weights = load_file(write_model(tmp_path / "nan") / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"][3, 3] = torch.nan
    save_file(weights, tmp_path / "nan" / "model.safetensors")
    with pytest.raises(tt.ConversionError, match=r"1\.mlp\.up_proj\.weight holds values that are not finite"):
        quantize(tmp_path / "nan", tmp_path / "out")


def edit_weights(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.mark.parametrize(
    "rename",
    [
        lambda key: f"_orig_mod.{key}",
        lambda key: key.removeprefix("model."),
        lambda key: key.replace("model.", "model.language_model."),
    ],
)
def test_a_prefix_is_taken_off_the_keys(model, done, rename, tmp_path):
    source = shutil.copytree(model, tmp_path / "model")
    edit_weights(source, lambda weights: {rename(key): weight for key, weight in weights.items()})
    assert quantize(source, tmp_path / "out") == done[1]
    load_model(tmp_path / "out")


def test_scales_of_activations_are_dropped_and_a_second_head_is_kept(model, done, tmp_path):
    source = shutil.copytree(model, tmp_path / "model")
    scales = [f"model.layers.0.self_attn.{name}_scale" for name in ("k", "v", "k_proj.k", "q_proj.input")]
    second = "mtp.layers.0.input_layernorm.weight"
    edit_weights(source, lambda weights: weights | {key: torch.tensor(0.5) for key in (*scales, second)})
    assert quantize(source, tmp_path / "out") == done[1]
    result = tt.checkpoint.Checkpoint(tmp_path / "out")
    assert set(result) == {*tt.checkpoint.Checkpoint(model), second}
    assert result[second].read() == 0.5


@pytest.mark.filterwarnings("ignore:.*passed over")
def test_every_file_beside_the_weights_is_copied(model, tmp_path):
    source = shutil.copytree(model, tmp_path / "model")
    kept = ["modeling_own.py", "__init__.py", "README.md", "spiece.model", "additional_chat_templates/tools.jinja"]
    left = ["consolidated.pth", "optimizer.pt", "model.onnx_data", ".env", "recipe.toml", "runs/log.txt"]
    for name in (*kept, *left, "precision.json"):
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text("" if name == "__init__.py" else name)
    edit_config(source, auto_map={"AutoModelForCausalLM": "modeling_own.Own"})
    out = tmp_path / "out"
    quantize(source, out, tokens=640)
    assert all((out / name).read_bytes() == (source / name).read_bytes() for name in kept)
    assert not any((out / name).exists() for name in left)
    assert "decoders" in (out / "precision.json").read_text()


@pytest.mark.parametrize("subfolder", ["", "chat"])
def test_the_hub_lists_the_further_chat_templates_as_a_disk_does(subfolder, tmp_path):
    wanted = "additional_chat_templates/tool.jinja"
    paths = [tmp_path / subfolder / name for name in (wanted, "config.json", f"original/{wanted}")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    sizes = {str(path.relative_to(tmp_path)): 0 for path in paths}
    on_hub = HubFolder(Snapshot("some/model", str(tmp_path)), subfolder, sizes)
    for folder in (on_hub, Folder(str(tmp_path / subfolder))):
        assert folder.names_in("additional_chat_templates") == [wanted]
