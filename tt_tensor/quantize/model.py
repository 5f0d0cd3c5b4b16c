"""A checkpoint as a model to quantize: checked first, and then read a layer at a time."""

import fnmatch
import json
import re
import warnings
from pathlib import Path

import numpy as np
import torch
import xxhash
from torch import Tensor

from tt_tensor.cached import cached_property
from tt_tensor.errors import ConversionError, FormatError
from tt_tensor.quantize.config import checked_skeleton, passage_length
from tt_tensor.quantize.families import FAMILIES, Family, Layer, Storage
from tt_tensor.quantize.groups import GROUPS, SHARING, Sizes
from tt_tensor.serialization import mapping
from tt_tensor.weights import hub
from tt_tensor.weights.checkpoint import Checkpoint, location_of, require_explained, require_understood, stored_tensors
from tt_tensor.weights.folder import WEIGHT_SUFFIXES
from tt_tensor.weights.formats.stored import AnyFile, Array

EMBEDDING, NORM, HEAD = "model.embed_tokens.weight", "model.norm.weight", "lm_head.weight"
_FIRST_NORM = "layers.0.input_layernorm.weight"
# A second head, which guesses further tokens. It reads the same hidden states as before, so it is kept.
_KEPT = re.compile(r"(^|\.)mtp\.")
# Tables that transformers works out itself, and scales of activations, which are not true of ours.
_DROPPED = re.compile(
    r"\.(rotary_emb\.inv_freq|(input|output|activation|input_global|q|k|v|kv|kv_cache|prob)_(scale|scale_ub|zero_point))$"
)
_TEMPLATES = "additional_chat_templates"
# The files that hold the source's weights or describe how they were stored, and hidden ones. All others are copied.
_LEFT_BEHIND = [
    *(f"*{suffix}" for suffix in (*WEIGHT_SUFFIXES, ".h5", ".msgpack", ".ot", ".npz", ".onnx*", ".tensorbin")),
    "*.index.json",
    "*.index.*.json",
    "*quant*config.json",
    "adapter_config.json",
    "tt-tensor-manifest.json",
    ".*",
]


class Model:
    """The sizes and weights of a model of a known family. A checkpoint that is anything else is refused.

    Keys are those that transformers loads, whatever prefix they have in the checkpoint.
    """

    def __init__(self, source: Checkpoint) -> None:
        skeleton = checked_skeleton(source.config)
        require_understood(source)
        self.source = source
        self.folder = location_of(source).folder
        self.config = skeleton.config
        self.family = FAMILIES[self.config.model_type]
        self.depth: int = self.config.num_hidden_layers
        self.width: int = self.config.hidden_size
        self.kv_heads: int = self.config.num_key_value_heads
        self.head_size: int = skeleton.model.layers[0].self_attn.head_dim
        self.length = passage_length(self.config)
        firsts = (key for key in source if key.endswith(_FIRST_NORM) and not _KEPT.search(key))
        self._prefix = next(firsts, f"model.{_FIRST_NORM}").removesuffix(_FIRST_NORM)
        self._head = next((key for key in source if key.endswith(HEAD) and not _KEPT.search(key)), HEAD)
        # How each layer's tensors are named in transformers' modules, and in this checkpoint.
        modules = list(enumerate(skeleton.model.layers))
        self.as_loaded = [Storage(Family(self.family.mlp), module, index) for index, module in modules]
        self.as_stored = [
            loaded if self._has_all(index, loaded) else Storage(self.family, module, index)
            for (index, module), loaded in zip(modules, self.as_loaded, strict=True)
        ]
        self._check_weights()

    @cached_property
    def embedding(self) -> Tensor:
        return self.read(EMBEDDING)

    def layer(self, index: int) -> Layer:
        storage = self.as_stored[index]
        return storage.split({name: self.read(layer_key(index, name)) for name in storage.shapes})

    def is_mapped(self, key: str) -> bool:
        """Whether reading the tensor only maps the file, with nothing to decode."""
        stored = stored_tensors(self.source).get(self._source_key(key))
        return stored is not None and stored.dtype == self.source[self._source_key(key)].dtype

    def read(self, key: str) -> Tensor:
        weight = self.source[self._source_key(key)]
        if len(weight.shape) < 3 or self.is_mapped(key):
            return _as_tensor(weight.read())
        stack = torch.empty(weight.shape, dtype=torch.bfloat16)  # which holds MXFP4 exactly, in half of the room
        for expert, matrix in enumerate(stack):
            matrix.copy_(_as_tensor(weight[expert].read()))
        return stack

    def view(self, key: str, maps: dict[AnyFile, Array]) -> Tensor:
        """As `read`, for a tensor that `is_mapped` and that is held for long. `maps` collects one mapping of each file.

        `read` maps the whole file each time, and all the experts of a large model would use up the address space.
        """
        values = self.source[self._source_key(key)].read()
        stored = stored_tensors(self.source)[self._source_key(key)]
        if mapping.is_mapped(values):
            own = np.asarray(values.base)
            offset = values.ctypes.data - own.ctypes.data
            values = np.ndarray(values.shape, values.dtype, maps.setdefault(stored.file, own), offset, values.strides)
        return _as_tensor(values)

    def other_keys(self) -> list[str]:
        """The keys outside the layers. One of a tied pair may be absent."""
        listed = set(self.source)
        own = [key for key in (HEAD, EMBEDDING, NORM) if self._source_key(key) in listed]
        return own + [key for key in self.source if _KEPT.search(key) and not _DROPPED.search(key)]

    def group_sizes(self) -> Sizes:
        return [[storage.size_of(group) for group in GROUPS] for storage in self.as_stored]

    def companions(self) -> dict[str, AnyFile]:
        """The tokenizer's files and all else beside the weights, by name. Those on the hub are downloaded."""
        names = [name for name in self.folder.names() if not any(fnmatch.fnmatch(name, no) for no in _LEFT_BEHIND)]
        names += self.folder.names_in(_TEMPLATES)
        files = {name: self.folder.file(name) for name in sorted(names) if self.folder.has(name)}
        for name in files:
            _refuse_a_stray_link(Path(self.folder.path), name)
        hub.download(files.values())
        return files

    def fingerprint(self) -> str:
        """A hash of the config and of every tensor. It refuses weights that are not finite."""
        digest = xxhash.xxh3_128(json.dumps(self.source.config, sort_keys=True).encode())
        for key, weight in self.source.items():
            if _DROPPED.search(key) or _KEPT.search(key):
                digest.update(weight.read().tobytes())
                continue
            values = _as_tensor(weight.read()).flatten()
            if not values.is_floating_point() or not torch.stack(values.aminmax()).isfinite().all():
                raise ConversionError(f"{key} holds values that are not finite floats; download the model again")
            digest.update(values.view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _source_key(self, key: str) -> str:
        if _KEPT.search(key):
            return key
        return self._head if key == HEAD else self._prefix + key.removeprefix("model.")

    def _has_all(self, index: int, storage: Storage) -> bool:
        return all(self._source_key(layer_key(index, name)) in self.source for name in storage.shapes)

    def _check_weights(self) -> None:
        table = (self.config.vocab_size, self.width)
        shapes: dict[str, tuple[int, ...]] = {EMBEDDING: table, NORM: (self.width,), HEAD: table}
        for index, storage in enumerate(self.as_stored):
            shapes |= {layer_key(index, name): shape for name, shape in storage.shapes.items()}
        wanted = {self._source_key(key): shape for key, shape in shapes.items()}
        for key, shape in wanted.items():
            if (found := self.source[key].shape) != shape:
                raise FormatError(f"{key} has the shape {list(found)}, but config.json calls for {list(shape)}")
        for key, weight in self.source.items():
            if _DROPPED.search(key):
                continue
            require_explained(self.source, weight, as_floats=True)
            if key not in wanted and not _KEPT.search(key):
                raise FormatError(f"{key} is no part of the model that config.json describes; correct one of them")
        for storage in self.as_stored:
            for group in GROUPS:
                for key in group.keys:
                    if (outputs := len(storage.outline.holders(group)[0][key])) % SHARING:
                        raise FormatError(f"{key} has {outputs} outputs, which do not make whole groups of {SHARING}")


def layer_key(index: int, name: str) -> str:
    return f"model.layers.{index}.{name}"


def _refuse_a_stray_link(folder: Path, name: str) -> None:
    """Results get published, and a link in a cloned model can lead to any of the user's files."""
    target = (folder / name).resolve()
    homes = (folder.resolve(), (folder / "config.json").resolve().parent)
    is_in_hub_cache = "blobs" in target.parent.parts
    if target.is_relative_to(homes[0]) or target.parent in homes or is_in_hub_cache:
        return
    if not (target.parent / "tokenizer_config.json").exists():  # a fine-tune may share its base's tokenizer
        raise FormatError(
            f"{folder / name} is a link to {target}, which is in no model's folder and would be copied into the "
            "result; remove the link, or put a copy of the file in its place"
        )


def _as_tensor(values: Array) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        if values.dtype.name == "bfloat16":
            return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(values)
