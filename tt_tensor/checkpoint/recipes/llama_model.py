"""The weights of a Llama in Hugging Face's naming, checked against its config.json."""

from typing import Any

from tt_tensor.arguments import show
from tt_tensor.checkpoint.documents import is_whole
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.errors import FormatError

# Other models share these keys but not their meaning: Gemma's norms, for one, are stored less one.
_MODEL_TYPES = ("llama", "mistral", "phi3", "qwen2", "qwen3")
_EMBEDDING = "embed_tokens.weight"


class Model:
    def __init__(self, source: Checkpoint) -> None:
        source._require_understood()
        if not source.config:
            raise FormatError("it needs the model's config.json beside the weights")
        nested = source.config.get("text_config")
        self._source, self._config = source, nested if isinstance(nested, dict) else source.config
        if (model_type := self._config.get("model_type", "llama")) not in _MODEL_TYPES:
            raise FormatError(f"config.json has the model_type {show(model_type)}, not {', '.join(_MODEL_TYPES)}")
        self.dim, self.hidden = self._size("hidden_size"), self._size("intermediate_size")
        self.layers, self.vocab = self._size("num_hidden_layers"), self._size("vocab_size")
        self.heads = self._size("num_attention_heads")
        self.kv_heads = self._size("num_key_value_heads", self.heads)
        self.head_size = self._size("head_dim", self.dim // self.heads)
        if self.head_size % 2:
            raise FormatError(f"config.json gives heads of {self.head_size} values, which cannot be rotated in pairs")
        embedding = next((key for key in source if key.endswith(_EMBEDDING)), f"model.{_EMBEDDING}")
        self._prefix = embedding.removesuffix(_EMBEDDING)

    @property
    def embedding(self) -> Weight:
        return self._weight("embed_tokens", self.vocab, self.dim)

    @property
    def head(self) -> Weight:
        key = next((key for key in self._source if key.endswith("lm_head.weight")), "lm_head.weight")
        return self._checked(key, self.vocab, self.dim)

    def norm(self, name: str) -> Weight:
        return self._weight(name, self.dim)

    def qkv(self, layer: int) -> list[Weight]:
        q, kv = self.heads * self.head_size, self.kv_heads * self.head_size
        return self._projections(f"layers.{layer}.self_attn", "qkv_proj", q_proj=q, k_proj=kv, v_proj=kv)

    def attention_output(self, layer: int) -> Weight:
        return self._weight(f"layers.{layer}.self_attn.o_proj", self.dim, self.heads * self.head_size)

    def feed_forward(self, layer: int) -> list[Weight]:
        """The gate, up and down projections."""
        widening = self._projections(f"layers.{layer}.mlp", "gate_up_proj", gate_proj=self.hidden, up_proj=self.hidden)
        return [*widening, self._weight(f"layers.{layer}.mlp.down_proj", self.dim, self.hidden)]

    def _projections(self, stem: str, fused: str, **heights: int) -> list[Weight]:
        """Projections that a checkpoint stores apart, or one below the other as `fused`."""
        if f"{self._prefix}{stem}.{fused}.weight" not in self._source:
            return [self._weight(f"{stem}.{name}", height, self.dim) for name, height in heights.items()]
        sizes = list(heights.values())
        whole = self._weight(f"{stem}.{fused}", sum(sizes), self.dim)
        return [whole[sum(sizes[:n]) : sum(sizes[: n + 1])] for n in range(len(sizes))]

    def _weight(self, name: str, *shape: int) -> Weight:
        return self._checked(f"{self._prefix}{name}.weight", *shape)

    def _checked(self, key: str, *shape: int) -> Weight:
        weight = self._source[key]
        self._source._require_explained(weight, as_floats=True)
        if weight.shape != shape:
            raise FormatError(f"{key} has the shape {list(weight.shape)}, but config.json calls for {list(shape)}")
        return weight

    def _size(self, name: str, default: int | None = None) -> int:
        value: Any = self._config.get(name)
        if value is None and default is None:
            raise FormatError(f"config.json has no {name}")
        value = default if value is None else value
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        if not is_whole(value, 1):
            raise FormatError(f"config.json has {name} = {show(value)}; it must be a positive whole number, unquoted")
        return int(value)
