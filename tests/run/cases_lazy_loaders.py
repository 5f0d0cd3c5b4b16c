"""Run by test_lazy_loaders.py, in an empty folder."""

import json
import sys
from pathlib import Path

from tt_tensor.run import loaders

loaders.install()
assert not {"torch", "safetensors", "transformers"} & sys.modules.keys()

import pytest  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from safetensors import SafetensorError, safe_open  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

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
assert safe_open("a.safetensors", "np").get_tensor("b").tolist() == [*range(6)]
save_file(load_file("a.safetensors"), "again.safetensors")
assert_lazy(load_file("again.safetensors"), weights)
print("safetensors")

matrix = torch.randn(4, 6)
torch.save(tied := {"a": matrix, "tied": matrix, "turned": torch.randn(3, 2).T}, "tied.pth")
assert_lazy(loaded := torch.load("tied.pth", map_location="cpu"), tied)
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
print("transformers")

key, wanted = "model.layers.0.mlp.up_proj.weight", model.state_dict()
codes, scale = (wanted[key] * 64).to(torch.float8_e4m3fn), torch.tensor([[1 / 64]])
stored = {name: tensor for name, tensor in wanted.items() if name != "lm_head.weight"}
save_file(stored | {key: codes, f"{key}_scale_inv": scale}, "model/model.safetensors", {"format": "pt"})
config = json.loads(Path("model/config.json").read_text())
config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
Path("model/config.json").write_text(json.dumps(config))
for loader in (transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM):
    assert_lazy(loader.from_pretrained("model", dtype="auto").state_dict(), wanted | {key: codes.bfloat16() / 64})
print("quantized")
