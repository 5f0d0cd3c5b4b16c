"""Checkpoints as they are really stored, and those that are refused."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tt_tensor as tt
from support.transformer import load_model, write_model
from tt_tensor.quantize import quantize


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
        ({"model_type": "gemma"}, "'gemma'; it takes llama, mistral, qwen2, qwen3"),
        ({"num_hidden_layers": 1}, "layers.1.* is no part of the model"),
        ({"sliding_window": "16"}, "sliding_window = '16'; it must be a whole number"),
        ({"num_hidden_layers": 3}, "no key 'model.layers.2"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
        ({"intermediate_size": 128}, "calls for"),
        ({"num_attention_heads": 0}, "config.json"),
        ({"hidden_size": "64"}, "config.json"),
        ({"hidden_act": "swish2"}, "config.json"),
        ({"max_position_embeddings": 1}, "config.json"),
        ({"rope_parameters": {"rope_type": "other"}, "rope_scaling": {"rope_type": "other"}}, "config.json"),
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
