"""Run by test_lazy_loaders.py, in an empty folder."""

import json
import os
import shutil
import sys
from pathlib import Path

from tt_tensor.run import loaders

loaders.install()
assert not {"numpy", "torch", "safetensors", "transformers"} & sys.modules.keys()

import pytest  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from safetensors import SafetensorError, safe_open  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

import tt_tensor as tt  # noqa: E402
from tt_tensor.weights.lazy.graph import Contents  # noqa: E402


def assert_lazy(found, wanted):
    assert found.keys() == wanted.keys()
    for key, tensor in found.items():
        assert isinstance(tensor._slot.content, Contents), key
        assert tensor.dtype == wanted[key].dtype and torch.equal(tensor.float(), wanted[key].float()), key


torch.manual_seed(0)
weights = {"w": torch.randn(4, 6).to(torch.float8_e4m3fn), "w_scale": torch.tensor(2.0), "b": torch.arange(6)}
save_file(weights, "a.safetensors", {"note": "kept"})
assert_lazy(load_file("a.safetensors"), weights)  # as stored: such code applies the scales itself
with safe_open(Path("a.safetensors"), framework="pt", device="cpu") as file:
    assert (file.metadata(), file.get_slice("w").get_shape()) == ({"note": "kept"}, [4, 6])
    assert_lazy({"part": file.get_slice("w")[1:, :2]}, {"part": weights["w"][1:, :2]})
    with pytest.raises(SafetensorError):
        file.get_tensor("absent")
assert isinstance(file, safe_open | None) and isinstance(safe_open("a.safetensors", "np"), safe_open)
assert safe_open("a.safetensors", "np").get_tensor("b").tolist() == [*range(6)]
save_file(load_file("a.safetensors"), "again.safetensors")
assert_lazy(load_file("again.safetensors"), weights)
print("safetensors")

matrix = torch.randn(4, 6)
matrix.partition_dim = 1
torch.save(tied := {"a": matrix, "tied": matrix, "turned": torch.randn(3, 2).T}, "tied.pth")
assert_lazy(loaded := torch.load("tied.pth", map_location="cpu"), tied)
assert loaded["a"] is loaded["tied"] and vars(loaded["a"]) == {"partition_dim": 1}
loaded["a"].zero_()
assert not loaded["tied"].any()
loaded["turned"].contiguous().zero_()
assert (loaded["turned"].stride(), loaded["turned"].tolist()) == (tied["turned"].stride(), tied["turned"].tolist())
for other in ({"a": matrix, "row": matrix[1]}, {"a": matrix[:, 1:]}, {"a": matrix, "epoch": 3}):
    torch.save(other, "other.pth")
    assert type(torch.load("other.pth")["a"]) is torch.Tensor
with pytest.raises(FileNotFoundError):
    torch.load("absent.pth")
layer = torch.nn.Linear(6, 4, bias=False)
layer.weight.data = torch.load("tied.pth")["a"]
assert torch.equal(layer(torch.eye(6)), matrix.T)
torch.save(torch.load("tied.pth") | {"more": -matrix}, Path("tied.pth"))  # over the file that it is read from
assert_lazy(torch.load("tied.pth"), tied | {"more": -matrix})
state = torch.load("tied.pth")
with open("tied.pth", "wb") as opened:
    torch.save(state, opened)
assert_lazy(torch.load("tied.pth"), state)
print("torch")

sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 40}
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, tie_word_embeddings=True)).bfloat16()
model.save_pretrained("model")
lazy = transformers.AutoModelForCausalLM.from_pretrained("model", dtype="auto")
assert_lazy(lazy.state_dict(), model.state_dict())
as_float = transformers.LlamaForCausalLM.from_pretrained("model", dtype=torch.float32)
assert_lazy(as_float.state_dict(), {key: tensor.float() for key, tensor in model.state_dict().items()})
tokens = torch.tensor([[1, 2, 3]])
torch.testing.assert_close(lazy(tokens).logits, model(tokens).logits, atol=0.02, rtol=0)
lazy.save_pretrained("model")  # over the files that it is read from
assert_lazy(transformers.LlamaForCausalLM.from_pretrained("model").state_dict(), model.state_dict())
assert_lazy(as_float.state_dict(), {key: tensor.float() for key, tensor in model.state_dict().items()})
print("transformers")

KEY = "model.layers.0.mlp.up_proj.weight"
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
plain = model.state_dict()
codes = (plain[KEY] * 64).to(torch.float8_e4m3fn)
decoded = plain | {KEY: codes.bfloat16() / 64}


def configure(folder, change):
    config = json.loads(Path(folder, "config.json").read_text())
    change(config)
    Path(folder, "config.json").write_text(json.dumps(config))


def write_quantized(folder, scale_name, quantization=None, file_name="model.safetensors"):
    model.config.save_pretrained(folder)
    stored = {name: tensor for name, tensor in plain.items() if name != "lm_head.weight"}
    stored |= {KEY: codes, KEY + scale_name: torch.tensor([[1 / 64]])}
    save_file(stored, f"{folder}/{file_name}", {"format": "pt"})
    configure(folder, lambda config: quantization and config.update(quantization_config=quantization))
    return stored


write_quantized("fp8", "_scale_inv", FP8)
Path("fp8/generation_config.json").write_text('{"eos_token_id": [2, 7, 9]}')
for loader in (transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM):
    lazy, report = loader.from_pretrained("fp8", dtype="auto", rms_norm_eps=0.5, output_loading_info=True)
    assert_lazy(lazy.state_dict(), decoded)
    assert (lazy.name_or_path, lazy.model.name_or_path, lazy.config.name_or_path) == ("fp8",) * 3
    assert (lazy.generation_config.eos_token_id, lazy.config.rms_norm_eps) == ([2, 7, 9], 0.5)
    assert not report["missing_keys"]
load = transformers.LlamaForCausalLM.from_pretrained
assert load("fp8", dtype=torch.float32).dtype == torch.float32

repository = Path("hub", "models--some--model")
shutil.copytree("fp8", repository / "snapshots" / ("1" * 40))
os.mkdir(repository / "refs")
(repository / "refs" / "main").write_text("1" * 40)
lazy = load("some/model", cache_dir="hub", local_files_only=True)
assert_lazy(lazy.state_dict(), decoded)
assert (lazy.name_or_path, lazy.generation_config.eos_token_id) == ("some/model", [2, 7, 9])

keys = write_quantized("shards/text", "_scale_inv", FP8, "model.fp8-00001-of-00001.safetensors")
index = {"metadata": {}, "weight_map": dict.fromkeys(keys, "model.fp8-00001-of-00001.safetensors")}
Path("shards/text/model.safetensors.index.fp8.json").write_text(json.dumps(index))
assert_lazy(load("shards", subfolder="text", variant="fp8").state_dict(), decoded)

for quantization in (None, {"quant_method": "modelopt", "quant_algo": "FP8"}):
    write_quantized("modelopt", "_scale", quantization)
    assert_lazy(load("modelopt").state_dict(), decoded)
print("quantized")

write_quantized("unknown", "_scale", {"quant_method": "unheard-of"})
with pytest.raises(tt.FormatError, match="unheard-of"):
    load("unknown")
Path("fp8/adapter_config.json").write_text("{}")
with pytest.raises(tt.FormatError, match="adapter"):
    load("fp8")
print("refusals")

del sizes["vocab_size"]
vision = transformers.CLIPVisionConfig(image_size=8, patch_size=4, **sizes)
config = transformers.LlavaConfig(text_config=model.config, vision_config=vision, image_token_index=3)
transformers.LlavaForConditionalGeneration(config).save_pretrained("llava")
stored = load_file("llava/model.safetensors")
(key,) = [key for key in stored if key.endswith("up_proj.weight")]
save_file(stored | {key: codes, f"{key}_scale_inv": torch.tensor([[1 / 64]])}, "llava/model.safetensors")
for change in (lambda c: c["text_config"].update(quantization_config=FP8), lambda c: c.update(quantization_config=FP8)):
    configure("llava", change)
    state = transformers.AutoModelForImageTextToText.from_pretrained("llava").state_dict()
    (found,) = [weight for name, weight in state.items() if name.endswith("up_proj.weight")]
    assert torch.equal(found.float(), decoded[KEY].float())
print("text_config")
