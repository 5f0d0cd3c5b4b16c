"""Tiny models of each family that `quantize` takes, made and run by transformers."""

import tokenizers
import torch
import transformers

WORDS = [f"w{n}" for n in range(96)]
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
MIXTURES = {
    "mixtral": _EXPERTS,
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "mlp_only_layers": [1]},
    "gpt_oss": _EXPERTS | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}, "swiglu_limit": 2.0},
    "granitemoe": _EXPERTS
    | {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.1, "logits_scaling": 2.0},
}


def write_model(folder, family="llama", *, dtype=torch.bfloat16, **fields):
    """Its weights are large enough to matter, and its channels differ in size, as a trained model's do."""
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": len(WORDS)}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 32}
    fields = MIXTURES.get(family, {}) | fields
    config = transformers.AutoConfig.for_model(family, **{**sizes, **heads, "bos_token_id": 1, **fields})
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for key, weight in model.state_dict().items():
        noise = torch.randn(weight.shape, generator=generator)
        rows = weight.shape[: max(weight.ndim - 1, 1)]
        spread = (torch.randn(rows, generator=generator) / 2).exp()
        weight.copy_(spread if "norm" in key else noise * (spread if weight.ndim == 1 else spread[..., None]) / 12)
    model.to(dtype).save_pretrained(folder)

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.post_processor = tokenizers.processors.TemplateProcessing("w1 $A", special_tokens=[("w1", 1)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="w1").save_pretrained(folder)
    return folder


def load_model(folder):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(found.values())
    return model.eval().requires_grad_(False)
