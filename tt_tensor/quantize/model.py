"""A checkpoint as a model to quantize: checked first, and then read a layer at a time."""

import copy
import fnmatch
import json
import math
import warnings
from typing import Any, cast

import numpy as np
import torch
import transformers
import xxhash
from torch import Tensor
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tt_tensor.arguments import show
from tt_tensor.errors import ConversionError, FormatError
from tt_tensor.quantize.decoder import Decoder, Layer
from tt_tensor.quantize.groups import GROUPS, QKV, SHARING, Group
from tt_tensor.weights.checkpoint import Checkpoint, location_of, require_explained, require_understood
from tt_tensor.weights.documents import is_whole

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 8, 256
_MOST_LAYERS = 1024
_EMBEDDING, _NORM, _HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"
# What a model needs beside its weights and config.json.
_COMPANIONS = [
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "*_tokens*.json",
    "tekken.json",
    "chat_template.*",
    "generation_config.json",
    "LICENSE*",
    "NOTICE*",
    "USE_POLICY*",
]


class Model:
    """The sizes and weights of a Llama-like model. A checkpoint that is anything else is refused."""

    def __init__(self, source: Checkpoint) -> None:
        _check_family(source.config)
        require_understood(source)
        self.source = source
        self.folder = location_of(source).folder
        try:
            self.config = transformers.AutoConfig.for_model(**source.config)
            self.shapes, self.head_size = _describe_a_layer(self.config)
        except Exception as error:  # transformers checks each field in its own way
            raise FormatError(f"transformers makes no model of config.json: {error!r:.300}") from None
        self.depth: int = self.config.num_hidden_layers
        self.width: int = self.config.hidden_size
        self.kv_heads: int = self.config.num_key_value_heads
        self.length = _passage_length(self.config)
        self._check_weights()
        self._check_attention()
        self._mapped: dict[str, Tensor] = {}

    def decoder(self, device: torch.device, dtype: torch.dtype) -> Decoder:
        return Decoder(self.config, self.head_size, self.length, device, dtype)

    def layer(self, index: int, *, keep: bool = False) -> Layer:
        return {name: self.read(layer_key(index, name), keep=keep) for name in self.shapes}

    def embed(self, tokens: Tensor) -> Tensor:
        return self.read(_EMBEDDING)[tokens].float()

    def head(self, decoder: Decoder) -> tuple[Tensor, Tensor]:
        """The last norm's weight and the output layer's."""
        return self.read(_NORM).to(decoder.device, decoder.dtype), self.read(_HEAD).to(decoder.device, decoder.dtype)

    def read(self, key: str, *, keep: bool = False) -> Tensor:
        """With `keep`, a tensor that is only a view of the file stays mapped until `release`."""
        if key in self._mapped:
            return self._mapped[key]
        values = self.source[key].read()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            if values.dtype.name == "bfloat16":
                tensor = torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
            else:
                tensor = torch.from_numpy(values)
        if keep and not values.flags.writeable:
            self._mapped[key] = tensor
        return tensor

    def release(self) -> None:
        self._mapped.clear()

    def other_keys(self) -> list[str]:
        """The keys outside the layers."""
        return [key for key in self.source if not key.startswith("model.layers.")]

    def shape_of(self, group: Group) -> tuple[int, int]:
        """The outputs of all the group's projections, and their inputs."""
        shapes = [self.shapes[key] for key in group.keys]
        return sum(shape[0] for shape in shapes), shapes[0][1]

    def group_sizes(self) -> list[int]:
        """How many weights each group of a layer has."""
        return [math.prod(self.shape_of(group)) for group in GROUPS]

    def companions(self) -> dict[str, bytes]:
        """The tokenizer's files and the like, by name. For a model on the hub, this downloads them."""
        names = (name for name in self.folder.names() if any(fnmatch.fnmatch(name, pattern) for pattern in _COMPANIONS))
        return {name: self.folder.file(name).map().tobytes() for name in names if self.folder.has(name)}

    def fingerprint(self) -> str:
        """A hash of the config and of every weight. It refuses those that are not finite."""
        digest = xxhash.xxh3_128(json.dumps(self.source.config, sort_keys=True).encode())
        for key in self.source:
            values = self.read(key).flatten()
            if not values.is_floating_point() or not torch.stack(values.aminmax()).isfinite().all():
                raise ConversionError(f"{key} holds values that are not finite floats; download the model again")
            digest.update(values.view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _check_attention(self) -> None:
        """transformers builds such layers, and fails only when they run."""
        heads = self.config.num_attention_heads
        if heads % self.kv_heads:
            raise FormatError(f"config.json shares {self.kv_heads} key heads among {heads} heads; correct it")
        turned = 2 * len(LlamaRotaryEmbedding(cast(Any, self.config)).inv_freq)
        if turned != self.head_size:
            raise FormatError(f"config.json rotates {turned} of a head's {self.head_size} channels; it must be all")

    def _check_weights(self) -> None:
        table = (self.config.vocab_size, self.width)
        wanted = {layer_key(index, name): shape for index in range(self.depth) for name, shape in self.shapes.items()}
        wanted |= {_EMBEDDING: table, _NORM: (self.width,), _HEAD: table}
        for key, shape in wanted.items():
            if (found := self.source[key].shape) != shape:
                raise FormatError(f"{key} has the shape {list(found)}, but config.json calls for {list(shape)}")
        for key, weight in self.source.items():
            require_explained(self.source, weight, as_floats=True)
            if key not in wanted and not key.endswith("rotary_emb.inv_freq"):
                raise FormatError(f"{key} is no part of the model that config.json describes; correct one of them")
        for name in (name for group in GROUPS for name in group.projections):
            if (outputs := self.shapes[f"{name}.weight"][0]) % SHARING:
                raise FormatError(f"{name} has {outputs} outputs, which do not make whole groups of {SHARING}")


def layer_key(index: int, name: str) -> str:
    return f"model.layers.{index}.{name}"


def _check_family(fields: dict[str, Any]) -> None:
    if not fields:
        raise FormatError("it needs the model's config.json beside the weights")
    if (family := fields.get("model_type")) not in _FAMILIES:
        raise FormatError(f"config.json has the model_type {show(family)}; it takes {', '.join(_FAMILIES)}")
    depth = fields.get("num_hidden_layers")
    if not isinstance(depth, int) or not 1 <= depth <= _MOST_LAYERS:
        raise FormatError(f"config.json has num_hidden_layers = {show(depth)}; it must be from 1 to {_MOST_LAYERS}")


def _passage_length(config: Any) -> int:
    """A passage stays within any sliding window, so that its attention is plain."""
    limits = {
        "sliding_window": getattr(config, "sliding_window", None) or _LONGEST_PASSAGE,
        "max_position_embeddings": config.max_position_embeddings,
    }
    for name, size in limits.items():
        if not is_whole(size):
            raise FormatError(f"config.json has {name} = {show(size)}; it must be a whole number, unquoted")
    length: int = min(_LONGEST_PASSAGE, *limits.values())
    if length < _SHORTEST_PASSAGE:
        raise FormatError(f"config.json lets the model attend to only {length} tokens; correct it")
    return length


def _describe_a_layer(config: Any) -> tuple[dict[str, tuple[int, ...]], int]:
    """The shape of each of its tensors, and the size of a head."""
    config = copy.deepcopy(config)
    config.num_hidden_layers = 1
    with torch.device("meta"):
        layer = transformers.AutoModel.from_config(config).layers[0]  # type: ignore[no-untyped-call]
    return {name: tuple(tensor.shape) for name, tensor in layer.state_dict().items()}, layer.self_attn.head_dim


class Stacking:
    """A group's projections as one matrix, with its rows in the order in which the loader will pack them."""

    def __init__(self, model: Model, rope: str) -> None:
        q, k, v = (model.shapes[key][0] for key in QKV.keys)
        turned = torch.arange(q + k)
        if rope == "meta":  # a head's row i goes beside its row i + half
            turned = turned.view(-1, 2, model.head_size // 2).transpose(1, 2).flatten()
        self._qkv_order = torch.cat([turned, torch.arange(q + k, q + k + v)])

    def join(self, group: Group, parts: list[Tensor], dim: int) -> Tensor:
        """Join the projections' weights or outputs, whose channels run along `dim`."""
        joined = torch.cat(parts, dim)
        return joined.index_select(dim, self._qkv_order.to(joined.device)) if group is QKV else joined

    def stack(self, layer: Layer, group: Group) -> Tensor:
        return self.join(group, [layer[key] for key in group.keys], 0).float()

    def unstack(self, layer: Layer, group: Group, matrix: Tensor) -> Layer:
        ordered = matrix[self._qkv_order.argsort()] if group is QKV else matrix
        parts = torch.split(ordered, [len(layer[key]) for key in group.keys])
        return {key: part.contiguous() for key, part in zip(group.keys, parts, strict=True)}
