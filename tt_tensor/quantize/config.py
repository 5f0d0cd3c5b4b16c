"""A model's config.json: checked, and built into transformers' modules, which as yet hold no weights."""

import copy
from typing import Any

import torch
import transformers

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.quantize.families import FAMILIES
from tt_tensor.weights.documents import is_whole

# The fields that say how the source's weights were stored. They are not true of ours.
_STORAGE_FIELDS = ("quantization_config", "compression_config", "quantization", "transformers_weights")
_MOST_LAYERS = _MOST_EXPERTS = 1024
_MOST_SUSPECTS = 100  # fields that are left out in turn, to find the one at fault
_SHORTEST_PASSAGE, _LONGEST_PASSAGE = 8, 256
_SIZES = (
    "hidden_size",
    "intermediate_size",
    "moe_intermediate_size",
    "vocab_size",
    "head_dim",
    "num_attention_heads",
    "num_key_value_heads",
    "num_experts",
    "num_local_experts",
    "num_experts_per_tok",
    "max_position_embeddings",
)


def without_storage(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _STORAGE_FIELDS}


def checked_skeleton(fields: dict[str, Any]) -> Any:
    """Return the model on torch's meta device, or refuse and name the field at fault."""
    _check_fields(fields)
    try:
        model = skeleton(fields)
    except Exception as error:  # transformers checks each field in its own way
        raise FormatError(f"{_blame(fields)}, of which transformers makes no model: {error!r:.300}") from None
    _check_attention(model)
    _check_experts(model)
    return model


def skeleton(fields: dict[str, Any]) -> Any:
    family = FAMILIES[fields["model_type"]]
    config = transformers.AutoConfig.for_model(**copy.deepcopy(without_storage(fields)))
    # Whatever code or kernels the config names, transformers' own plain ones are run.
    options = {"attn_implementation": family.attention, "trust_remote_code": False}
    if family.router and hasattr(config, "_experts_implementation"):
        options["experts_implementation"] = "eager"
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, **options)  # type: ignore[no-untyped-call]
    model.model.rotary_emb = type(model.model.rotary_emb)(config)  # its frequencies are in no checkpoint
    return model.eval()


def passage_length(config: Any) -> int:
    """A passage stays within any sliding window, so that its attention is plain."""
    limits = {
        "sliding_window": getattr(config, "sliding_window", None) or _LONGEST_PASSAGE,
        "max_position_embeddings": config.max_position_embeddings,
    }
    for name, size in limits.items():
        if size < _SHORTEST_PASSAGE:
            raise FormatError(f"config.json has {name} = {size}, so the model attends to too few tokens; correct it")
    return int(min(_LONGEST_PASSAGE, *limits.values()))


def _check_fields(fields: dict[str, Any]) -> None:
    if not fields:
        raise FormatError("it needs the model's config.json beside the weights")
    family = fields.get("model_type")
    if not isinstance(family, str) or family not in FAMILIES:
        raise FormatError(f"config.json has the model_type {show(family)}; it takes {', '.join(FAMILIES)}")
    depth = fields.get("num_hidden_layers")
    if not is_whole(depth, 1) or fields["num_hidden_layers"] > _MOST_LAYERS:
        raise FormatError(f"config.json has num_hidden_layers = {show(depth)}; it must be from 1 to {_MOST_LAYERS}")
    for name, least in (dict.fromkeys(_SIZES, 1) | {"sliding_window": 0}).items():
        if fields.get(name) is not None and not is_whole(fields[name], least):
            wanted = f"a whole number from {least} up, unquoted"
            raise FormatError(f"config.json has {name} = {show(fields[name])}; it must be {wanted}")
    for name in ("num_experts", "num_local_experts"):
        if (fields.get(name) or 0) > _MOST_EXPERTS:
            raise FormatError(f"config.json has {name} = {fields[name]}; it takes up to {_MOST_EXPERTS}")
    if fields.get("is_causal") not in (None, True):
        raise FormatError(
            f"config.json has is_causal = {show(fields['is_causal'])}; it takes only models that predict the next token"
        )


def _blame(fields: dict[str, Any]) -> str:
    """Name the fields without which transformers does make a model."""
    faulty = []
    for name in list(fields)[:_MOST_SUSPECTS]:
        try:
            skeleton({other: value for other, value in fields.items() if other != name})
        except Exception:
            continue
        faulty.append(f"{name} = {show(fields[name])}")
    return f"config.json has {' and '.join(faulty) or 'several bad fields'}"


def _check_attention(model: Any) -> None:
    """transformers builds such layers, and fails only when they run."""
    heads, kv_heads = model.config.num_attention_heads, model.config.num_key_value_heads
    if heads % kv_heads:
        raise FormatError(f"config.json shares {kv_heads} key heads among {heads} heads; correct num_key_value_heads")
    turned = 2 * len(model.model.rotary_emb.inv_freq)
    size = model.model.layers[0].self_attn.head_dim
    if turned != size:
        raise FormatError(f"config.json rotates {turned} of a head's {size} channels; partial_rotary_factor must be 1")


def _check_experts(model: Any) -> None:
    family = FAMILIES[model.config.model_type]
    for layer in model.model.layers:
        mlp = getattr(layer, family.mlp)
        if hasattr(mlp, "gate_proj"):
            continue
        if not hasattr(getattr(mlp, "experts", None), "is_concatenated"):
            raise FormatError(f"transformers {transformers.__version__} is too old for these experts; upgrade to 5.27")
        if (chosen := model.config.num_experts_per_tok) > mlp.experts.num_experts:
            raise FormatError(f"config.json has num_experts_per_tok = {chosen}, more than there are; correct it")
