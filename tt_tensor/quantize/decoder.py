"""The arithmetic of a Llama-like model, on one layer's weights at a time."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.activations import ACT2FN
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tt_tensor.quantize.groups import BLOCKS, MLP, Block, Group

# A layer's tensors, by their keys without "model.layers.N.".
Layer = dict[str, Tensor]


class Decoder:
    """Matrices are multiplied in `dtype`. Hidden states, [passage, position, channel], are float32."""

    def __init__(self, config: Any, head_size: int, length: int, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._head_size, self._epsilon = head_size, config.rms_norm_eps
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
            q, k = self.norm(q, layer["self_attn.q_norm.weight"]), self.norm(k, layer["self_attn.k_norm.weight"])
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
