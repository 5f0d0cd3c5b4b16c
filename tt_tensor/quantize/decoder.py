"""The arithmetic of a Llama-like layer, the changes to its weights that keep its function, and where it is run."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from transformers.activations import ACT2FN
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tt_tensor.arguments import show
from tt_tensor.errors import SpecError
from tt_tensor.quantize.groups import BLOCKS, MLP, Block, Group

# A layer's tensors, by their keys without "model.layers.N.".
Layer = dict[str, Tensor]

_MOST_SCALE = 8.0


class Decoder:
    """Matrices are multiplied in `dtype`. Hidden states, [passage, position, channel], are float32."""

    def __init__(self, config: Any, head_size: int, length: int, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._head_size = head_size
        self._epsilon = config.rms_norm_eps
        self._activation = ACT2FN[config.hidden_act]
        angles = LlamaRotaryEmbedding(config)(torch.zeros(()), torch.arange(length)[None])
        self._cos, self._sin = torch.cat(angles).to(device, dtype).unbind()

    def place(self, layer: Layer) -> Layer:
        return {key: tensor.to(self.device, self.dtype) for key, tensor in layer.items()}

    def run(self, layer: Layer, hidden: Tensor, cache: Tensor | None = None) -> Tensor:
        for block in BLOCKS:
            hidden = self.add(layer, block, hidden, self.inner(layer, block, hidden, cache))
        return hidden

    def inner(self, layer: Layer, block: Block, hidden: Tensor, cache: Tensor | None = None) -> Tensor:
        """The input of the block's last projection."""
        inputs = self.norm(hidden, layer[f"{block.norm}.weight"])
        return self.mix(layer, block, self.project(layer, block.first, inputs), cache)

    def add(self, layer: Layer, block: Block, hidden: Tensor, inner: Tensor) -> Tensor:
        return hidden + self.project(layer, block.last, inner)[0]

    def norm(self, values: Tensor, weight: Tensor) -> Tensor:
        values = values.float()
        return (values * torch.rsqrt(values.square().mean(-1, keepdim=True) + self._epsilon) * weight).to(self.dtype)

    def project(self, layer: Layer, group: Group, inputs: Tensor) -> list[Tensor]:
        return [
            functional.linear(inputs, layer[f"{name}.weight"], layer.get(f"{name}.bias")) for name in group.projections
        ]

    def mix(self, layer: Layer, block: Block, projected: list[Tensor], cache: Tensor | None = None) -> Tensor:
        """`cache` holds keys and values, [2, passage, head, position, channel]; its last position is filled here."""
        if block is MLP:
            gate, up = projected
            gated: Tensor = self._activation(gate) * up
            return gated
        q, k, v = (torch.unflatten(part, -1, (-1, self._head_size)).transpose(1, 2) for part in projected)
        if "self_attn.q_norm.weight" in layer:
            q = self.norm(q, layer["self_attn.q_norm.weight"])
            k = self.norm(k, layer["self_attn.k_norm.weight"])
        start = 0 if cache is None else cache.shape[3] - 1
        q, k = self._rotate(q, start), self._rotate(k, start)
        if cache is None:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            return mixed.transpose(1, 2).flatten(2)
        cache[:, :, :, start:] = torch.stack([k, v])
        keys, values = cache.to(self.device)
        # The heads that share a key stand in for positions, so that the cache is read once.
        queries = q.reshape(len(q), keys.shape[1], -1, self._head_size)
        return functional.scaled_dot_product_attention(queries, keys, values).reshape(len(q), 1, -1)

    def _rotate(self, heads: Tensor, start: int) -> Tensor:
        positions = slice(start, start + heads.shape[2])
        low, high = heads.chunk(2, -1)
        return heads * self._cos[positions] + torch.cat([-high, low], -1) * self._sin[positions]


class Fold(NamedTuple):
    """Changes to a layer that keep its function, and let sixteen outputs share an exponent at less cost.

    An output of up or v can be scaled, if the next projection's input is scaled back. The MLP's units can be in any
    order.
    """

    v_scales: Tensor
    o_scales: Tensor  # the same, repeated for the heads that share a value
    up_scales: Tensor
    unit_order: Tensor


def choose_fold(layer: Layer, head_size: int, v_scores: Tensor, gate_scores: Tensor, up_scores: Tensor) -> Fold:
    """A score is the mean squared gradient at an output."""
    v_scales = _scales(layer["self_attn.v_proj.weight"], v_scores)
    sharers = layer["self_attn.o_proj.weight"].shape[1] // len(v_scales)
    o_scales = v_scales.view(-1, head_size).repeat_interleave(sharers, 0).flatten()
    # Gate cannot be scaled, so its outputs that want a like step are put side by side.
    order = _wanted_scales(layer["mlp.gate_proj.weight"], gate_scores).argsort(stable=True)
    return Fold(v_scales, o_scales, _scales(layer["mlp.up_proj.weight"], up_scores), order)


def apply_fold(layer: Layer, fold: Fold) -> Layer:
    """Return the folded layer. Scaled weights become float32, and biases keep their dtype."""
    folded = dict(layer)
    for part in ("weight", "bias"):
        v, up, gate = f"self_attn.v_proj.{part}", f"mlp.up_proj.{part}", f"mlp.gate_proj.{part}"
        if v in layer:
            folded[v] = (layer[v].t() * fold.v_scales).t()
        if up in layer:
            folded[up] = (layer[up].t() * fold.up_scales).t()[fold.unit_order]
        if gate in layer:
            folded[gate] = layer[gate][fold.unit_order]
    folded["self_attn.o_proj.weight"] = layer["self_attn.o_proj.weight"] / fold.o_scales
    folded["mlp.down_proj.weight"] = (layer["mlp.down_proj.weight"] / fold.up_scales)[:, fold.unit_order]
    return folded | {key: folded[key].to(layer[key].dtype).contiguous() for key in layer if key.endswith(".bias")}


def _wanted_scales(weight: Tensor, scores: Tensor) -> Tensor:
    """The step of a group grows with the root of its summed variances, and a scaled output's score falls as the square.

    The product of the two sums is least with these scales.
    """
    return ((scores / weight.float().square().mean(1)) ** 0.25).nan_to_num(0.0, posinf=0.0)


def _scales(weight: Tensor, scores: Tensor) -> Tensor:
    wanted = _wanted_scales(weight, scores)
    return torch.where(wanted > 0, wanted / wanted.median(), 1.0).clamp(1 / _MOST_SCALE, _MOST_SCALE)


def choose_device(name: str | torch.device) -> tuple[torch.device, torch.dtype]:
    """Return the device, and the dtype in which it multiplies: bfloat16 where that is the faster."""
    try:
        device = torch.device(name)
        torch.ones(1, device=device).cpu()
    except Exception as error:  # what torch raises depends on the device and on its build
        raise SpecError(f"torch cannot use the device {show(name)} ({error!s:.150}); try cpu") from None
    if device.type == "cpu":
        fast = _cpu_multiplies_bfloat16()
    else:
        fast = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return device, torch.bfloat16 if fast else torch.float32


def _cpu_multiplies_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # older releases have no public way
