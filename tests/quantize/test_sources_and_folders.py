"""Checkpoints as they are really stored, and output folders that something else has touched."""

import json
import os
import shutil

import pytest
import torch

import tt_tensor as tt
from support.transformer import WORDS, load_model, write_model
from tt_tensor.quantize import quantize


def edit_config(folder, **fields):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupt(*_):
    raise KeyboardInterrupt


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


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_a_missing_tokenizer_is_not_blamed_on_the_text(family, tmp_path):
    for path in write_model(tmp_path / "model", family).glob("tokenizer*"):
        path.unlink()
    (tmp_path / "text").write_text(" ".join(WORDS))
    with pytest.raises(tt.FormatError, match="needs the model's tokenizer"):
        quantize(tmp_path / "model", tmp_path / "out", text=tmp_path / "text")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "quantization.json"])
def test_a_stopped_run_does_not_go_on_among_files_that_came_since(model, name, tmp_path):
    """transformers would load a model.safetensors in place of the result."""
    with pytest.raises(KeyboardInterrupt):
        quantize(model, tmp_path, progress=interrupt)
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(tt.CacheError, match=f"holds something else, such as .?{name}"):
        quantize(model, tmp_path)
    assert contents(tmp_path) == before


def test_a_stopped_run_takes_no_other_text_or_weights(model, tmp_path):
    text, out = tmp_path / "text", tmp_path / "out"
    text.write_text(" ".join(WORDS * 20))
    with pytest.raises(KeyboardInterrupt):
        quantize(model, out, text=text, progress=interrupt)
    changed = shutil.copytree(model, tmp_path / "changed") / "model.safetensors"
    changed.write_bytes(changed.read_bytes()[:-2] + bytes(2))
    with pytest.raises(tt.CacheError, match="another model"):
        quantize(changed.parent, out, text=text)
    text.write_text(" ".join(WORDS[::-1] * 20))
    for other in (text, None):
        with pytest.raises(tt.CacheError, match="another text"):
            quantize(model, out, text=other)


@pytest.mark.parametrize("name", ["recipe.py", "model.safetensors.index.json", "tokenizer.json"])
def test_a_finished_folder_gets_back_a_file_that_it_lost(model, done, name, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "out")
    before = contents(out)
    (out / name).unlink()
    quantize(model, out)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["model-00001-of-00003.safetensors", "model-00003-of-00003.safetensors"])
def test_a_finished_folder_gets_back_a_file_that_was_cut_short(model, done, name, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "out")
    before = contents(out)
    os.truncate(out / name, 2000)
    quantize(model, out)
    assert contents(out) == before


def test_a_stopped_run_makes_again_what_was_cut_short(model, done, tmp_path):
    def stop(step, *_):
        if step == "Rounding":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quantize(model, tmp_path, progress=stop)
    for path in tmp_path.rglob("*.safetensors"):
        os.truncate(path, 100)
    assert quantize(model, tmp_path) == done[1]


@pytest.mark.parametrize("name", ["file/out", "x" * 300], ids=["under a file", "too long"])
def test_a_folder_that_cannot_be_made_is_named(model, name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tt.Error, match="cannot make the folder"):
        quantize(model, tmp_path / name)


def test_the_caller_s_inference_mode_changes_nothing(model, done, tmp_path):
    with torch.inference_mode():
        assert quantize(model, tmp_path) == done[1]


def test_another_default_dtype_is_refused(model, tmp_path):
    torch.set_default_dtype(torch.bfloat16)
    try:
        with pytest.raises(tt.SpecError, match="set_default_dtype"):
            quantize(model, tmp_path)
    finally:
        torch.set_default_dtype(torch.float32)
