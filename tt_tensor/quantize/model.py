"""A checkpoint as a model to quantize: checked first, and then read a layer at a time."""

import copy
import fnmatch
import json
import warnings
from typing import Any, cast

import numpy as np
import torch
import transformers
import xxhash
from torch import Tensor
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tt_tensor.arguments import naming, show
from tt_tensor.checkpoint import Checkpoint
from tt_tensor.errors import ConversionError, FormatError, SpecError
from tt_tensor.quantize.decoder import Decoder, Layer
from tt_tensor.quantize.groups import GROUPS, QKV, SHARING, Group
from tt_tensor.weights.documents import decode_text, is_whole, read_bytes

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 8, 256
_MOST_LAYERS = 1024
_EMBEDDING, _NORM, _HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"


class Model:
    def __init__(self, source: Checkpoint) -> None:
        _check_family(source.config)
        source._require_understood()
        self.source = source
        try:
            self.config = transformers.AutoConfig.for_model(**source.config)
            self.shapes, self.head_size = _describe_a_layer(self.config)
        except Exception as error:  # transformers checks each field in its own way
            raise FormatError(f"transformers makes no model of config.json: {error!r:.300}") from None
        self.depth: int = self.config.num_hidden_layers
        self.width: int = self.config.hidden_size
        self.kv_heads: int = self.config.num_key_value_heads
        # Within a sliding window, attention is plain.
        window = getattr(self.config, "sliding_window", None) or _LONGEST_PASSAGE
        for name, size in (
            ("sliding_window", window),
            ("max_position_embeddings", self.config.max_position_embeddings),
        ):
            if not is_whole(size):
                raise FormatError(f"config.json has {name} = {show(size)}; it must be a whole number, unquoted")
        self.length: int = min(_LONGEST_PASSAGE, self.config.max_position_embeddings, window)
        if self.length < _SHORTEST_PASSAGE:
            raise FormatError(f"config.json lets the model attend to only {self.length} tokens; correct it")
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
        shapes = [self.shapes[f"{name}.weight"] for name in group.projections]
        return sum(shape[0] for shape in shapes), shapes[0][1]

    def _check_attention(self) -> None:
        """transformers builds such layers, and fails only when they run."""
        if (heads := self.config.num_attention_heads) % self.kv_heads:
            raise FormatError(f"config.json shares {self.kv_heads} key heads among {heads} heads; correct it")
        if (turned := 2 * len(LlamaRotaryEmbedding(cast(Any, self.config)).inv_freq)) != self.head_size:
            raise FormatError(f"config.json rotates {turned} of a head's {self.head_size} channels; it must be all")

    def _check_weights(self) -> None:
        table = (self.config.vocab_size, self.width)
        wanted = {layer_key(index, name): shape for index in range(self.depth) for name, shape in self.shapes.items()}
        wanted |= {_EMBEDDING: table, _NORM: (self.width,), _HEAD: table}
        for key, shape in wanted.items():
            if (found := self.source[key].shape) != shape:
                raise FormatError(f"{key} has the shape {list(found)}, but config.json calls for {list(shape)}")
        for key, weight in self.source.items():
            self.source._require_explained(weight, as_floats=True)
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
    if (family := fields.get("model_type")) not in FAMILIES:
        raise FormatError(f"config.json has the model_type {show(family)}; it takes {', '.join(FAMILIES)}")
    depth = fields.get("num_hidden_layers")
    if not isinstance(depth, int) or not 1 <= depth <= _MOST_LAYERS:
        raise FormatError(f"config.json has num_hidden_layers = {show(depth)}; it must be from 1 to {_MOST_LAYERS}")


def _describe_a_layer(config: Any) -> tuple[dict[str, tuple[int, ...]], int]:
    """The shape of each of its tensors, and the size of a head."""
    config = copy.deepcopy(config)
    config.num_hidden_layers = 1
    with torch.device("meta"):
        layer = transformers.AutoModel.from_config(config).layers[0]  # type: ignore[no-untyped-call]
    return {name: tuple(tensor.shape) for name, tensor in layer.state_dict().items()}, layer.self_attn.head_dim


# What a model needs beside its weights and config.json.
_COMPANIONS = ["tokenizer*", "vocab.*", "merges.txt", "*_tokens*.json", "tekken.json", "chat_template.*"]
_COMPANIONS += ["generation_config.json", "LICENSE*", "NOTICE*", "USE_POLICY*"]


def read_companions(source: Checkpoint) -> dict[str, bytes]:
    """The tokenizer's files and the like, by name. For a model on the hub, this downloads them."""
    folder = source._location.folder
    names = (name for name in folder.names() if any(fnmatch.fnmatch(name, pattern) for pattern in _COMPANIONS))
    return {name: folder.file(name).map().tobytes() for name in names if folder.has(name)}


def fingerprint(model: Model) -> str:
    """A hash of the config and of every weight. It refuses those that are not finite."""
    digest = xxhash.xxh3_128(json.dumps(model.source.config, sort_keys=True).encode())
    for key in model.source:
        values = model.read(key).flatten()
        if not values.is_floating_point() or not torch.stack(values.aminmax()).isfinite().all():
            raise ConversionError(f"{key} holds values that are not finite floats; download the model again")
        digest.update(values.view(torch.uint8).numpy().data)
    return digest.hexdigest()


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


class Stacking:
    def __init__(self, model: Model, rope: str) -> None:
        q, k, v = (model.shapes[f"{name}.weight"][0] for name in QKV.projections)
        turned = torch.arange(q + k)
        if rope == "meta":  # a head's row i goes beside its row i + half
            turned = turned.view(-1, 2, model.head_size // 2).transpose(1, 2).flatten()
        self._qkv_order = torch.cat([turned, torch.arange(q + k, q + k + v)])

    def join(self, group: Group, parts: list[Tensor], dim: int) -> Tensor:
        """Join the projections' weights or outputs, whose channels run along `dim`."""
        joined = torch.cat(parts, dim)
        return joined.index_select(dim, self._qkv_order.to(joined.device)) if group is QKV else joined

    def stack(self, layer: Layer, group: Group) -> Tensor:
        return self.join(group, [layer[f"{name}.weight"] for name in group.projections], 0).float()

    def unstack(self, layer: Layer, group: Group, matrix: Tensor) -> Layer:
        keys = [f"{name}.weight" for name in group.projections]
        ordered = matrix[self._qkv_order.argsort()] if group is QKV else matrix
        parts = torch.split(ordered, [len(layer[key]) for key in keys])
        return {key: part.contiguous() for key, part in zip(keys, parts, strict=True)}


_MOST_BYTES = 256 << 20
_LEAST_TOKENS = 32
_CHARACTERS_FOR_A_TOKEN = 8  # more than any tokenizer averages


def read_passages(path: str, model: Model, count: int, seed: int) -> Tensor:
    """Return up to `count` passages from all over the file, shuffled. They are short only if two need that."""
    with naming(path):
        return _passages(_read_text(path), model, count, seed)


def _read_text(path: str) -> str:
    text = decode_text(read_bytes(path, _MOST_BYTES), _MOST_BYTES)
    if "\0" in text:
        raise FormatError("it holds zero bytes, so it is no plain text; unpack it, or save it as UTF-8")
    return text.strip()


def _passages(text: str, model: Model, count: int, seed: int) -> Tensor:
    folder, vocabulary, length = model.source._location.folder.path, model.config.vocab_size, model.length
    span = length * _CHARACTERS_FOR_A_TOKEN
    if len(text) > count * span:  # tokenizing all of it would take a hundred times its size
        text = "\n".join(text[start : start + span] for start in range(0, len(text), len(text) // count))
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # each kind of tokenizer fails in its own way
        raise FormatError(f"it needs the model's tokenizer, which {folder} does not give: {error!s:.200}") from None
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # what transformers makes of a Qwen without its files
        raise FormatError(f"it needs the model's tokenizer, whose vocabulary is not in {folder}")
    tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    if len(tokens) < _LEAST_TOKENS:
        raise FormatError(f"it gives only {len(tokens)} tokens; give more text, or none for the model to write its own")
    if max(tokens) >= vocabulary:
        raise FormatError(f"the tokenizer in {folder} gives token {max(tokens)}, but the model has only {vocabulary}")
    start = [token for token in tokenizer("").input_ids[:1] if token == tokenizer.bos_token_id]
    size = min(length - len(start), len(tokens) // 2)
    pieces = torch.tensor(tokens).unfold(0, size, size)
    pieces = pieces[torch.randperm(len(pieces), generator=torch.Generator().manual_seed(seed))[:count]]
    return torch.cat([torch.tensor(start, dtype=pieces.dtype).expand(len(pieces), -1), pieces], 1)
