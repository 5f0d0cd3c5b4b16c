"""The files that tt-metal's `tt_transformers` asks for, for a Llama on a line of devices.

docs/recipes.md says which files it leaves out, and what it was checked against.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from tt_tensor.arguments import as_int, show
from tt_tensor.checkpoint.target import Output, Target, mesh_text, require_board
from tt_tensor.device.boards import Arch
from tt_tensor.distributed import ShardTensor2dMesh, ShardTensorToMesh, TensorToMesh
from tt_tensor.errors import FormatError, SpecError, warn
from tt_tensor.spec import ROW_MAJOR_LAYOUT, DataType, bfloat4_b, bfloat16
from tt_tensor.spec.value import ceil_div, round_up
from tt_tensor.weights.checkpoint import Checkpoint, require_explained, require_understood
from tt_tensor.weights.documents import is_whole
from tt_tensor.weights.quantized.detection import adapted_modules
from tt_tensor.weights.weight import Weight, concatenate

# Other models share these keys but not their meaning: Gemma's norms, for one, are stored less one.
_MODEL_TYPES = ("llama", "mistral", "phi3", "qwen2", "qwen3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl")
_EMBEDDING = "embed_tokens.weight"
_TILE = 32
_GALAXY = 32
# How many columns of the output layer one matmul may take before L1 runs out.
_WORMHOLE_COLUMNS_PER_CORE = 668
_BLACKHOLE_COLUMNS = 16032
# tt_transformers pads the MLP of these for so many cores. It goes by their names, and other models share their sizes.
_PADDED_MODELS = {
    (3584, 18944): ("Qwen2.5-7B", 16),
    (5120, 27648): ("QwQ-32B and Qwen2.5-VL-32B", 16),
    (8192, 29568): ("Qwen2.5-72B and Qwen2.5-VL-72B", 32),
}


def llama(
    source: Checkpoint,
    target: Target,
    *,
    attention_dtype: DataType | None = None,
    gate_up_dtype: DataType | None = None,
    pad_mlp_cores: int | None = None,
) -> Iterator[Output]:
    """The `llama` recipe. Matrices get `target.dtype`, but for the groups that are given a dtype of their own.

    `pad_mlp_cores` is the PAD_MLP_CORES of `tt_transformers`: it pads the MLP to whole tiles for that many cores.

    With N devices, that rounds the hidden size up to a multiple of `32 * N * pad_mlp_cores`, and the stems end in
    `.hidden_dim_<size>`. Pass 16 for Qwen2.5-7B, Qwen2.5-VL-32B and QwQ-32B, and 32 for Qwen2.5-72B and Qwen2.5-VL-72B.
    `tt_transformers` goes by the model's name, which config.json need not hold, so the recipe only warns when it meets
    their sizes.

    Key prefixes, tied weights, and fused `qkv_proj` and `gate_up_proj` are understood. Of Qwen-VL it takes the text
    model. Each projection is transposed, and stored in tiles that are width-sharded over the DRAM banks. All files but
    the last are in 4D:

    - `tok_embeddings.weight` is split by columns, in rows of bfloat16.
    - `layers.L.attention.wqkv_sharded_2d` has each device's heads of q, k and v side by side. Within a head of q or k,
      the rows of the two halves alternate.
    - `layers.L.attention.wo` is split by rows. If N is 8 and the width is a multiple of 2048, `wo_width_sharded_2d`
      takes its place, interleaved and split by columns.
    - `layers.L.feed_forward.w1_sharded` and `w3_sharded` are gate and up, split by columns. `w2_sharded` is down, split
      by rows.
    - Each norm is in rows of 32 bfloat16 values, once whole and once split, with `_distributed` added to its name.
    - `output_lm_head_<bands>_split_shard_<i>_<columns>` is a band of each device's share of `lm_head`, whose vocabulary
      is padded to a multiple of 32. A band has up to 16,032 columns on Blackhole, and on Wormhole 668 for each core of
      the output layer's grid.

    It writes no marker that tells a loader to skip the checkpoint, since ttnn would then store a placeholder for any
    file that it missed.

    The names and bytes are those of `tt_transformers` at commit 9377d3dea0, with two exceptions. That commit stores the
    MLP in 2D and newer ones in 4D, so those files have the same shards under another header. It also leaves the
    vocabulary unpadded, so it asks for other output files if the size is no multiple of 32.
    """
    model = _Model(source)
    _check_fit(model, target)
    hidden = _padded_hidden_size(model, target, pad_mlp_cores)
    embedding = model.embedding[None, None]
    yield Output(
        "tok_embeddings.weight", embedding, bfloat16, layout=ROW_MAJOR_LAYOUT, mesh_mapper=_on(target, None, 3)
    )
    for n in range(model.layers):
        yield from _attention(f"layers.{n}.attention", model, n, target, attention_dtype)
        yield from _feed_forward(f"layers.{n}.feed_forward", model, n, hidden, target, gate_up_dtype)
        yield from _norm(f"layers.{n}.attention_norm", model.norm(f"layers.{n}.input_layernorm"), target)
        yield from _norm(f"layers.{n}.ffn_norm", model.norm(f"layers.{n}.post_attention_layernorm"), target)
    yield from _norm("norm", model.norm("norm"), target)
    yield from _output_layer(model, target)


def llama_performance(source: Checkpoint, target: Target) -> Iterator[Output]:
    return llama(source, target, gate_up_dtype=bfloat4_b)


def _check_fit(model: _Model, target: Target) -> None:
    devices = target.num_devices
    if target.mesh[0] != 1 or devices >= _GALAXY:
        raise SpecError(
            f"it is for a line of up to {_GALAXY - 1} devices, such as 1x8, and not {mesh_text(target.mesh)}"
        )
    if model.heads % devices or model.kv_heads % devices:
        fitting = [str(n) for n in range(1, _GALAXY) if model.heads % n == model.kv_heads % n == 0]
        raise SpecError(
            f"{devices} devices would split a head of q_proj or k_proj, which have {model.heads} and "
            f"{model.kv_heads}; use a line of {' or '.join(fitting)}"
        )
    if model.dim % (_TILE * devices):
        raise SpecError(
            f"the norm weights' size, {model.dim}, does not make whole rows of {_TILE} on {devices} devices"
        )


def _padded_hidden_size(model: _Model, target: Target, cores: int | None) -> int:
    def padded(cores: int) -> int:
        return round_up(model.hidden, cores * _TILE * target.num_devices) if cores else model.hidden

    if cores is not None:
        return padded(as_int(cores, "pad_mlp_cores", low=0))
    name, cores = _PADDED_MODELS.get((model.dim, model.hidden), ("", 0))
    if padded(cores) != model.hidden:
        warn(
            f"llama: this model has the sizes of {name}, whose MLP tt_transformers pads, so it would not use these MLP "
            f"files; call llama from a recipe of your own with pad_mlp_cores={cores}, or 0 for another model",
            UserWarning,
        )
    return model.hidden


def _on(target: Target, row_dim: int | None, column_dim: int) -> TensorToMesh:
    """A mapper that splits these dimensions over the rows and the columns of the mesh."""
    return ShardTensor2dMesh(target.mesh, target.mesh, (row_dim, column_dim))


def _matrix(
    name: str, weight: Weight, dtype: DataType | None, target: Target, mapper: TensorToMesh, dim: int
) -> Output:
    """A matrix whose dimension `dim`, -2 or -1, is split over the devices, and then its width over DRAM banks."""
    shard = list(weight.shape[-2:])
    shard[dim] = ceil_div(shard[dim], target.num_devices)
    return Output(name, weight, dtype, mesh_mapper=mapper, memory_config=target.dram_width_sharded(*shard))


def _attention(stem: str, model: _Model, n: int, target: Target, dtype: DataType | None) -> Iterator[Output]:
    devices = target.num_devices
    groups = zip(*(_row_groups(weight, devices) for weight in model.qkv(n)), strict=True)
    parts = [part for q, k, v in groups for part in (_rotary(q, model), _rotary(k, model), v)]
    yield _matrix(f"{stem}.wqkv_sharded_2d", concatenate(parts).T[None, None], dtype, target, _on(target, 2, 3), -1)

    wo = model.attention_output(n).T[None, None]
    if devices == 8 and model.dim // _TILE // devices % devices == 0:  # the all-gather is fused with this matmul
        yield Output(f"{stem}.wo_width_sharded_2d", wo, dtype, mesh_mapper=_on(target, 2, 3))
    else:
        yield _matrix(f"{stem}.wo", wo, dtype, target, _on(target, 3, 2), -2)


def _feed_forward(
    stem: str, model: _Model, n: int, hidden: int, target: Target, dtype: DataType | None
) -> Iterator[Output]:
    gate, up, down = model.feed_forward(n)
    gate, up, down = gate.pad_to(hidden, model.dim), up.pad_to(hidden, model.dim), down.pad_to(model.dim, hidden)
    size = "" if hidden == model.hidden else f".hidden_dim_{hidden}"
    yield _matrix(f"{stem}.w1_sharded{size}", gate.T[None, None], dtype, target, _on(target, -2, -1), -1)
    yield _matrix(f"{stem}.w2_sharded{size}", down.T[None, None], None, target, _on(target, -1, -2), -2)
    yield _matrix(f"{stem}.w3_sharded{size}", up.T[None, None], dtype, target, _on(target, -2, -1), -1)


def _norm(stem: str, weight: Weight, target: Target) -> Iterator[Output]:
    rows = weight.reshape(1, 1, -1, _TILE)
    yield Output(f"{stem}.weight", rows, bfloat16, layout=ROW_MAJOR_LAYOUT)
    yield Output(
        f"{stem}.weight_distributed", rows, bfloat16, layout=ROW_MAJOR_LAYOUT, mesh_mapper=_on(target, None, 2)
    )


def _output_layer(model: _Model, target: Target) -> Iterator[Output]:
    """Each device's share of the vocabulary is cut into bands, and file i holds band i of every device."""
    head = model.head
    devices = target.num_devices
    share, left_over = divmod(round_up(model.vocab, _TILE), devices)
    if left_over:
        raise SpecError(f"{devices} devices do not divide the {share * devices + left_over} padded rows of lm_head")
    starts = range(0, share, _band_width(model, target))
    for index, start in enumerate(starts):
        width = min(starts.step, share - start)
        # Padding only the bands that reach past the vocabulary saves copying all of it.
        bands = [head[at : at + width].pad_to(width, model.dim) for at in range(start, share * devices, share)]
        joined = head if width * devices == model.vocab and len(starts) == 1 else concatenate(bands)
        name = f"output_lm_head_{len(starts)}_split_shard_{index}_{width * devices}"
        yield _matrix(name, joined.T, None, target, ShardTensorToMesh(target.mesh, -1), -1)


def _band_width(model: _Model, target: Target) -> int:
    if require_board(target).arch is Arch.BLACKHOLE:
        return _BLACKHOLE_COLUMNS
    # The widest grid of cores, and then the tallest, that shares the input's tiles evenly.
    grids = (columns * rows for columns in range(8, 0, -1) for rows in range(8, 0, -1))
    return _WORMHOLE_COLUMNS_PER_CORE * next(cores for cores in grids if model.dim // _TILE % cores == 0)


def _row_groups(weight: Weight, count: int) -> list[Weight]:
    rows = weight.shape[0] // count
    return [weight[start : start + rows] for start in range(0, weight.shape[0], rows)]


def _rotary(weight: Weight, model: _Model) -> Weight:
    """Hugging Face rotates a head's row i with row i + half; Metal's kernel wants the two side by side."""
    return weight.reshape(-1, 2, model.head_size // 2, model.dim).transpose(0, 2, 1, 3).reshape(weight.shape)


def _refuse_partial_rotation(configs: list[dict[str, Any]], head_size: int) -> None:
    """tt_transformers rotates every row of a head, so no order of the rows gives the results of such a model."""
    ropes = [config.get(name) for config in configs for name in ("rope_parameters", "rope_scaling")]
    wholes = {"partial_rotary_factor": 1, "rotary_pct": 1, "rotary_dim": head_size}
    for settings in configs + [rope for rope in ropes if isinstance(rope, dict)]:
        for name, whole in wholes.items():
            if settings.get(name) not in (None, whole):
                raise FormatError(
                    f"config.json has {name} = {show(settings[name])}, so only a part of each head is rotated, and "
                    "tt_transformers rotates all of it; use the model's own code, or a recipe of your own"
                )


class _Model:
    """The sizes in config.json, and the weights under Hugging Face's keys, each checked against those sizes."""

    def __init__(self, source: Checkpoint) -> None:
        require_understood(source)
        if not source.config:
            raise FormatError("it needs the model's config.json beside the weights")
        nested = source.config.get("text_config")
        self._source = source
        self._config = nested if isinstance(nested, dict) else source.config
        model_type = self._config.get("model_type", "llama")
        if str(model_type).removesuffix("_text") not in _MODEL_TYPES:
            raise FormatError(f"config.json has the model_type {show(model_type)}, not {', '.join(_MODEL_TYPES)}")
        self.dim = self._size("hidden_size")
        self.hidden = self._size("intermediate_size")
        self.layers = self._size("num_hidden_layers")
        self.vocab = self._size("vocab_size")
        self.heads = self._size("num_attention_heads")
        self.kv_heads = self._size("num_key_value_heads", self.heads)
        self.head_size = self._size("head_dim", self.dim // self.heads)
        if self.head_size % 2:
            raise FormatError(f"config.json gives heads of {self.head_size} values, which cannot be rotated in pairs")
        _refuse_partial_rotation([source.config, self._config], self.head_size)
        if modules := adapted_modules(source):
            raise FormatError(f"{show(modules[0])} has a LoRA adapter, which would be left out; merge the two first")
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
        edges = list(itertools.accumulate(heights.values(), initial=0))
        whole = self._weight(f"{stem}.{fused}", edges[-1], self.dim)
        return [whole[start:end] for start, end in itertools.pairwise(edges)]

    def _weight(self, name: str, *shape: int) -> Weight:
        return self._checked(f"{self._prefix}{name}.weight", *shape)

    def _checked(self, key: str, *shape: int) -> Weight:
        weight = self._source[key]
        require_explained(self._source, weight, as_floats=True)
        if weight.shape != shape:
            raise FormatError(f"{key} has the shape {list(weight.shape)}, but config.json calls for {list(shape)}")
        return weight

    def _size(self, name: str, default: int | None = None) -> int:
        value: Any = self._config.get(name)
        if value is None:
            value = default
        if value is None:
            raise FormatError(f"config.json has no {name}")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not is_whole(value, 1):
            raise FormatError(f"config.json has {name} = {show(value)}; it must be a positive whole number, unquoted")
        return int(value)
