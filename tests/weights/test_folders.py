import json
import warnings

import numpy as np
import pytest
from safetensors.numpy import save

import tt_tensor as tt
from support.llama import write_checkpoint
from support.quantized import write_tensors
from tt_tensor.checkpoint import Checkpoint, convert, plan
from tt_tensor.weights.folder import choose
from tt_tensor.weights.ties import is_tied

ONES = np.ones((2, 3), np.float32)
TRAINER = "optimizer.pt rng_state_0.pth scheduler.pt scaler.pt training_args.bin adapter_model.safetensors"


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("model.safetensors", "model.safetensors.index.json pytorch_model.bin consolidated.safetensors"),
        ("model.safetensors.index.json", "pytorch_model.bin model-00001-of-00009.safetensors"),
        ("pytorch_model.bin", f"pytorch_model.bin.index.json other.safetensors {TRAINER}"),
        ("pytorch_model.bin.index.json", TRAINER),
        ("model.pt", f"ema.pth {TRAINER}"),
        ("model-1-of-2.safetensors model-2-of-2.safetensors", "consolidated.safetensors"),
        ("model-00000-of-00001.safetensors model-00001-of-00001.safetensors", ""),
        ("unet.safetensors", "unet.fp16.safetensors unet.bin"),
        ("model.safetensors.index.fp16.json", "model.fp16-00001-of-00001.safetensors"),
        ("model.pt", "lr_scheduler.pt extra_state_rank_0.pt zero_rank_0_optim_states.pt optimizer0.pt"),
        ("model_optim_rng.pt", "optimizer.pt"),
        ("optimized.pt upscaler.pt", ""),
        ("epoch_30.pth.tar", "notes.txt"),
        ("consolidated.00.pth", ""),
        ("last.ckpt", "model.gguf"),
    ],
)
def test_which_files_are_the_model(chosen, others):
    assert choose(f"{others} {chosen}".split()) == chosen.split()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("m-00001-of-000003.safetensors m-00003-of-000003.safetensors", "m-00002-of-000003.safetensors is missing"),
        ("m-0-of-3.safetensors m-1-of-3.safetensors", "m-2-of-3.safetensors is missing"),
        ("pytorch_model-2-of-2.bin", "pytorch_model-1-of-2.bin is missing"),
        ("m-1-of-999999999.safetensors", "m-2-of-999999999.safetensors is missing"),
        ("part_01.safetensors part_03.safetensors", "part_02.safetensors is missing"),
        ("m_01_of_03.safetensors m_02_of_03.safetensors", "m_03_of_03.safetensors is missing"),
        ("shard0.safetensors shard2.safetensors", "shard1.safetensors is missing"),
        ("optimizer.pt rng_state.pth", "trainer's state"),
        ("consolidated.00.pth consolidated.01.pth", "Meta's model-parallel"),
        ("consolidated.01.pth", "Meta's model-parallel"),
    ],
)
def test_files_that_are_no_whole_model(names, message):
    with pytest.raises(tt.FormatError, match=message) as caught:
        choose(names.split())
    assert "name one" not in str(caught.value)


def test_what_was_passed_over_is_named(model):
    write_checkpoint(model, {"old": ONES, "older": ONES}, shards=2)
    write_checkpoint(model, {"new": ONES})
    with pytest.warns(
        UserWarning, match=r"took .*model.safetensors .*over .*00002.safetensors', 'model.safetensors.index"
    ):
        assert list(Checkpoint(model)) == ["new"]


LORA = {"base_model.model.q.lora_A.weight": ONES, "base_model.model.q.lora_B.weight": ONES}


@pytest.mark.filterwarnings("ignore:took")
@pytest.mark.parametrize(
    ("own", "adapter"),
    [
        ("model.safetensors", "adapter_model.safetensors"),
        ("model.safetensors", "adapter_model.bin"),
        ("model.safetensors", "adapters.safetensors"),
        ("diffusion_pytorch_model.safetensors", "pytorch_lora_weights.safetensors"),
    ],
)
def test_an_adapter_beside_its_model_is_not_left_out(tmp_path, own, adapter):
    (tmp_path / own).write_bytes(save({"q.weight": ONES}))
    (tmp_path / adapter).write_bytes(save(LORA))
    with pytest.raises(tt.FormatError, match=f"adapter '{adapter}' lies beside the model.*merge"):
        Checkpoint(tmp_path)
    assert list(Checkpoint(tmp_path / own)) == ["q.weight"]
    assert plan(tmp_path, raw=True).files


@pytest.mark.parametrize("name", ["lora-merged.safetensors", "flora.safetensors"])
def test_a_merged_model_is_no_adapter(tmp_path, name):
    (tmp_path / name).write_bytes(save({"q.weight": ONES}))
    (tmp_path / "adapter_config.json").write_text("{}")
    assert plan(tmp_path).files


def test_a_folder_of_models_is_told_of_subfolder(model):
    for part in ("text_encoder", "unet"):
        write_checkpoint(model / part, {"w": ONES})
    (model / "scheduler").mkdir()
    with pytest.raises(tt.FormatError, match="folders 'text_encoder', 'unet'; choose one with --subfolder"):
        Checkpoint(model)
    write_checkpoint(model, {"all": ONES})
    assert list(Checkpoint(model)) == ["all"]
    (model / "model_index.json").write_text("{}")
    with pytest.raises(tt.FormatError, match=r"--subfolder.*or give one of its own files"):
        Checkpoint(model)


def test_the_config_may_name_the_weights(model):
    write_checkpoint(model, {"usual": ONES}, {"transformers_weights": "own.safetensors"})
    with pytest.raises(tt.FormatError, match="transformers_weights"):
        Checkpoint(model)
    (model / "own.safetensors").write_bytes(save({"own": ONES}))
    with pytest.warns(UserWarning, match="passed over 'model.safetensors'"):
        assert list(Checkpoint(model)) == ["own"]


def test_a_subfolder_of_a_local_model(model):
    write_checkpoint(model / "unet", {"w": ONES}, {"size": 1})
    assert Checkpoint(model, subfolder="unet").config == {"size": 1}
    for wrong in ({"subfolder": "../model"}, {"subfolder": 1}, {"revision": "main"}, {"raw": "no"}):
        with pytest.raises(tt.SpecError, match=next(iter(wrong))):
            Checkpoint(model, **wrong)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [("m.gguf", b"GGUF\3\0\0\0", "GGUF"), ("pytorch_model.bin", b"version https://git-lfs.github.com/", "LFS")],
)
def test_other_files_are_refused_by_name(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(tt.FormatError, match=message):
            Checkpoint(source)


@pytest.mark.parametrize(
    ("config", "tied"),
    [
        ({"model_type": "llama"}, False),
        ({"model_type": "gemma2"}, True),
        ({"model_type": "gemma2", "tie_word_embeddings": False}, False),
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, False),
        ({"model_type": "llava", "text_config": {"model_type": "gemma"}}, True),
        ({"tie_word_embeddings": False, "text_config": {"tie_word_embeddings": True}}, True),
        ({"text_config": {"tie_word_embeddings": False}}, False),
    ],
)
@pytest.mark.parametrize("pair", [("model.embed_tokens.weight", "lm_head.weight")[::way] for way in (1, -1)])
def test_a_file_may_keep_either_of_a_tied_pair(model, config, tied, pair):
    kept, absent = pair
    checkpoint = Checkpoint(write_checkpoint(model, {kept: ONES}, config))
    assert (list(checkpoint), absent in checkpoint) == ([kept], tied)
    assert "elsewhere." + absent not in checkpoint


def test_common_models_are_tied_by_default_as_in_transformers():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        transformers = pytest.importorskip("transformers")
        for name in [
            "llama",
            "mistral",
            "phi3",
            "qwen2",
            "qwen3",
            "gpt2",
            "gemma",
            "gemma2",
            "cohere",
            "opt",
            "bloom",
            "gpt_neox",
            "olmo",
        ]:
            assert is_tied({"model_type": name}) == transformers.AutoConfig.for_model(name).tie_word_embeddings


def test_the_nearest_key_is_sought_only_for_a_message(model, monkeypatch):
    checkpoint = Checkpoint(write_checkpoint(model, {"w": ONES}))
    monkeypatch.setattr("tt_tensor.weights.checkpoint.suggest", None)
    assert checkpoint.get("bias") is None


@pytest.mark.parametrize("dtype", ["C64", "F4"])
def test_a_dtype_that_we_lack_is_an_error_only_when_it_is_used(model, out, recipe_file, dtype):
    path = write_tensors(model, {"odd": np.ones(2), "w": ONES}) / "model.safetensors"
    path.write_bytes(path.read_bytes().replace(b'"F64"', json.dumps(dtype).ljust(5).encode()))
    assert dict(Checkpoint(model)).keys() == {"odd", "w"}
    for recipe in (None, "compact", recipe_file('[[rule]]\nmatch = "*"\n')):
        with pytest.raises(tt.FormatError, match=f"'odd': its dtype '{dtype}'.*skip it"):
            convert(model, out, recipe=recipe)
    assert not out.exists()
    assert plan(model, recipe=recipe_file('[[rule]]\nmatch = "odd"\nskip = true\n')).unused_keys == ["odd"]
