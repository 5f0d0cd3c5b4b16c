"""A small made-up Llama checkpoint, written without torch."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file


def write_llama(
    folder,
    *,
    layers=2,
    dim=256,
    hidden=512,
    heads=8,
    kv_heads=8,
    vocab=512,
    tied=False,
    shards=1,
    dtype=ml_dtypes.bfloat16,
    seed=0,
):
    """Write config.json and seeded random weights into `folder`, and return the weights by key."""
    head = dim // heads
    shapes = {"model.embed_tokens.weight": (vocab, dim), "model.norm.weight": (dim,)}
    if not tied:
        shapes["lm_head.weight"] = (vocab, dim)
    layer = {
        "input_layernorm": (dim,),
        "post_attention_layernorm": (dim,),
        "self_attn.q_proj": (heads * head, dim),
        "self_attn.k_proj": (kv_heads * head, dim),
        "self_attn.v_proj": (kv_heads * head, dim),
        "self_attn.o_proj": (dim, heads * head),
        "mlp.gate_proj": (hidden, dim),
        "mlp.up_proj": (hidden, dim),
        "mlp.down_proj": (dim, hidden),
    }
    shapes |= {f"model.layers.{n}.{name}.weight": shape for n in range(layers) for name, shape in layer.items()}
    random = np.random.default_rng(seed)
    weights = {key: (random.standard_normal(shape, np.float32) / 16).astype(dtype) for key, shape in shapes.items()}
    config = {
        "model_type": "llama",
        "hidden_size": dim,
        "intermediate_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "num_hidden_layers": layers,
        "vocab_size": vocab,
        "tie_word_embeddings": tied,
    }
    write_checkpoint(folder, weights, config, shards=shards)
    return weights


def write_steady_llama(folder, **sizes):
    """Write one layer whose values, unlike a random stream's, never change with NumPy."""
    weights = write_llama(folder, layers=1, **sizes)
    for n, (key, weight) in enumerate(weights.items()):
        values = (np.arange(weight.size) * 7919 + n) % 2003 / 1024 - 1
        weights[key] = values.astype(weight.dtype).reshape(weight.shape)
    write_checkpoint(folder, weights)


def write_checkpoint(folder, weights, config=None, *, shards=1):
    """Write `weights` as Hugging Face does: one safetensors file, or several and their index."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config, indent=2))
    if shards == 1:
        save_file(weights, folder / "model.safetensors")
        return folder
    files = {key: f"model-{n % shards + 1:05}-of-{shards:05}.safetensors" for n, key in enumerate(weights)}
    for name in set(files.values()):
        save_file({key: weights[key] for key in files if files[key] == name}, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}, indent=2))
    return folder
