"""Output folders that something else has touched."""

import contextlib
import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import tt_tensor as tt
from support.transformer import WORDS, write_model
from tt_tensor.quantize import quantize


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupt(*_):
    raise KeyboardInterrupt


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


@pytest.mark.parametrize("lost", ["tokenizer.json", "model-00001-of-00003.safetensors"])
def test_edits_to_a_finished_folder_outlast_the_return_of_a_file(model, done, lost, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "out")
    for name in ("config.json", "generation_config.json", "recipe.py", "weight_dtypes.json"):
        (out / name).write_text((out / name).read_text() + "\n\n")
    before = contents(out)
    (out / lost).unlink()
    assert quantize(model, out) == done[1]
    assert contents(out) == before


@pytest.mark.filterwarnings("ignore:.*no better than")
@pytest.mark.parametrize("lost", ["recipe.py", "precision.json", "config.json", "model-00002-of-00003.safetensors"])
def test_the_weights_of_a_finished_folder_outlast_the_return_of_a_file(model, done, lost, tmp_path):
    """They are not what this run would write if the user edited them, or if another release or machine made them."""
    out = shutil.copytree(done[0], tmp_path / "out")
    for name in ("model-00001-of-00003.safetensors", "model-00003-of-00003.safetensors"):
        save_file({key: 2 * tensor for key, tensor in load_file(out / name).items()}, out / name, {"format": "pt"})
    index = out / "model.safetensors.index.json"
    index.write_text(index.read_text() + "\n")
    (out / "quantization.json").unlink()
    before = contents(out)
    shutil.copy(done[0] / "quantization.json", out)
    (out / lost).unlink()
    assert quantize(model, out).tensors == done[1].tensors
    assert before.items() <= contents(out).items()


def test_a_lost_layer_gets_the_bits_that_it_had(model, tmp_path, monkeypatch):
    report = quantize(model, tmp_path, bits=6, tokens=640)
    before = contents(tmp_path)
    (tmp_path / "precision.json").unlink()
    (tmp_path / "model-00001-of-00003.safetensors").unlink()
    monkeypatch.delattr("tt_tensor.quantize.groups.within_budget")  # another machine's survey may choose others
    assert quantize(model, tmp_path, bits=6, tokens=640) == report
    assert contents(tmp_path) == before


def test_a_copy_that_was_stopped_leaves_no_empty_file(model, done, tmp_path, monkeypatch):
    out = shutil.copytree(done[0], tmp_path / "out")
    before = contents(out)
    (out / "tokenizer.json").unlink()
    with monkeypatch.context() as patch:
        patch.setattr("tt_tensor.quantize.results.write_atomically", interrupt)
        with pytest.raises(KeyboardInterrupt):
            quantize(model, out)
    assert quantize(model, out, progress=interrupt) == done[1]
    assert contents(out) == before


@pytest.mark.parametrize(
    ("tokens", "recorded"), [(2304, "691748c8941204e53b12f57ddeafad4f"), (1500, "bb20f2f236d9fee2be131e213fe24bb3")]
)
def test_a_text_is_known_by_the_hash_that_the_first_release_gave_it(model, tokens, recorded, tmp_path):
    text, out = tmp_path / "text", tmp_path / "out"
    text.write_text(" ".join(f"w{n * n % 9973 % 96}" for n in range(9000)))
    with pytest.raises(KeyboardInterrupt):
        quantize(model, out, text=text, tokens=tokens, progress=interrupt)
    assert json.loads((out / ".quantizing" / "settings.json").read_text())["settings"]["text"] == recorded


def test_a_lost_copy_comes_back_without_another_run(model, done, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "out")
    (out / "tokenizer.json").unlink()
    assert quantize(model, out, progress=interrupt) == done[1]
    assert (out / "tokenizer.json").read_bytes() == (model / "tokenizer.json").read_bytes()


def test_a_lost_layer_is_not_made_for_other_dtypes_than_the_folder_names(model, done, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "out")
    (out / "precision.json").write_text((out / "precision.json").read_text().replace("BFP8", "BFP4"))
    (out / "model-00001-of-00003.safetensors").unlink()
    before = contents(out)
    with pytest.raises(tt.CacheError, match=r"precision\.json is not what this run would write"):
        quantize(model, out)
    assert before.items() <= contents(out).items()


@pytest.mark.parametrize("is_finished", [False, True])
def test_without_a_number_of_tokens_a_folder_keeps_its_own_if_that_is_more(model, done, is_finished, tmp_path):
    more = 2 * done[1].calibration_tokens
    with contextlib.suppress(KeyboardInterrupt):
        quantize(model, tmp_path / "more", tokens=more, progress=None if is_finished else interrupt)
    assert quantize(model, tmp_path / "more").calibration_tokens == more
    with pytest.raises(KeyboardInterrupt):
        quantize(model, tmp_path / "fewer", tokens=more // 4, progress=interrupt)
    with pytest.raises(tt.CacheError, match="another number of tokens"):
        quantize(model, tmp_path / "fewer")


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


def test_a_finished_folder_from_before_the_list_of_files_is_left_as_it_is(model, done, tmp_path):
    out = shutil.copytree(done[0], tmp_path / "out")
    report = json.loads((out / "quantization.json").read_text())
    del report["files"]
    (out / "quantization.json").write_text(json.dumps(report))
    (out / "weight_dtypes.json").unlink()
    before = contents(out)
    assert quantize(model, out, progress=interrupt) == done[1]
    assert contents(out) == before


def test_a_result_is_not_quantized_into_itself(done):
    with pytest.raises(tt.SpecError, match="the model's own folder"):
        quantize(done[0], done[0])


def test_a_folder_takes_no_other_split_though_the_groups_are_the_same(tmp_path):
    source = write_model(tmp_path / "model", "gpt_oss", intermediate_size=64)
    with pytest.raises(KeyboardInterrupt):
        quantize(source, tmp_path / "out", split=1, progress=interrupt)
    with pytest.raises(tt.CacheError, match="another split"):
        quantize(source, tmp_path / "out", split=2)


def test_a_link_to_a_file_of_no_model_is_not_copied(model, tmp_path):
    source = shutil.copytree(model, tmp_path / "model")
    (tmp_path / "diary").write_text("private")
    (source / "notes.txt").symlink_to("../diary")
    with pytest.raises(tt.FormatError, match=r"notes\.txt is a link to .*diary"):
        quantize(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_links_to_a_model_s_files_are_followed_and_a_private_file_stays_private(model, tmp_path):
    source = shutil.copytree(model, tmp_path / "model")
    (source / "tokenizer.json").unlink()
    (source / "tokenizer.json").symlink_to(model / "tokenizer.json")
    (tmp_path / "blobs").mkdir()
    (tmp_path / "blobs" / "0a1b").write_text("terms")
    (source / "LICENSE").symlink_to("../blobs/0a1b")
    (source / "notes.txt").touch(0o600)
    (source / "adapter_config.json").write_text("{}")
    out = tmp_path / "out"
    quantize(source, out, tokens=640)
    assert (out / "tokenizer.json").read_bytes() == (model / "tokenizer.json").read_bytes()
    assert (out / "LICENSE").read_text() == "terms"
    assert (out / "notes.txt").stat().st_mode & 0o777 == 0o600
    assert not (out / "adapter_config.json").exists()
