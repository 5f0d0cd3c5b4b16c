"""The output layer and the embedding, where a model has one matrix for both."""

from collections.abc import Collection, Mapping
from typing import Any

_HEAD = "lm_head.weight"
_EMBEDDINGS = ("embed_tokens.weight", "wte.weight", "word_embeddings.weight")
# The model types that transformers 5.27 ties when a config does not say.
_TIED_TYPES = """
    albert aya_vision bart bert bert-generation big_bird bigbird_pegasus biogpt blenderbot blenderbot-small blip
    blip_text_model bloom camembert canary cohere cohere2 cohere2_moe cohere2_vision cohere_asr_v2 cohere_compass_text
    convbert cpmant csm_depth_decoder_model ctrl d_fine dab-detr data2vec-text deberta deberta-v2 deepseek_vl
    deepseek_vl_hybrid deformable_detr deimv2 diffusion_gemma diffusion_gemma_text distilbert electra ernie ernie4_5
    ernie4_5_moe ernie4_5_vl_moe ernie4_5_vl_moe_text esm falcon falcon_mamba fine_acoustics flaubert flava florence2
    fnet fun_asr_nano funnel gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text gemma4 gemma4_assistant gemma4_text
    gemma4_unified gemma4_unified_assistant gemma4_unified_text glmasr got_ocr2 gpt2 gpt_bigcode gpt_neo
    gpt_neox_japanese granite_docling granite_docling_text granite_speech granite_speech5_ctc granite_speech_plus
    granite_swa grounding-dino gte hunyuan_vl hunyuan_vl_text hyperclovax_vision_v2 ibert internvl janus jetmoe
    jina_embeddings_v3 kimi_k25 kosmos-2 kosmos-2.5 kosmos_2_5_text_model kosmos_2_text_model lara_mini layoutlm led
    lfm2 lfm2_moe lfm2_vl lfm3 lfm3_vl lighton_ocr longformer longt5 luke lxmert m2m_100 mamba marian mbart
    megatron-bert mimi minicpm3 minicpm_ocr mistral3 mm-grounding-dino mobilebert modernbert modernbert-decoder
    moonshine moss_transcribe_diarize mpnet mpt mra mt5 mvp neomme nllb-moe nomic_bert nystromformer openai-gpt opt
    ovis2 paddleocr_vl paddleocr_vl_text paligemma param2moe pe_audio_video pegasus pegasus_x plbart pop2piano
    pp_chart2table pp_doclayout_v3 pp_doclayout_v4 prophetnet qwen2_5_omni_text qwen3_asr qwen3_vl_moe_text
    recurrent_gemma roberta roberta-prelayernorm roc_bert roformer rt_detr_v2 sam sam_hq seamless_m4t seamless_m4t_v2
    smollm3 speech_to_text speecht5 squeezebert starcoder2 switch_transformers t5 t5_gemma_module t5gemma t5gemma2
    t5gemma2_decoder t5gemma2_encoder t5gemma2_text tapas trocr udop umt5 vaultgemma vilt visual_bert voxtral_realtime
    whisper xglm xlm xlm-roberta xlm-roberta-xl xlnet xmod yoso youtu zamba zamba2 zaya
"""


def could_be_tied(key: object) -> bool:
    return isinstance(key, str) and key.endswith((_HEAD, *_EMBEDDINGS))


def tied_key(key: str, keys: Collection[str], config: Mapping[str, Any]) -> str | None:
    """Return the key that holds the absent `key`. Of a tied pair, a file may keep either one."""
    name = next(name for name in (_HEAD, *_EMBEDDINGS) if key.endswith(name))
    heads = [other for other in keys if other.endswith(_HEAD)]
    embeddings = [other for other in keys if other.endswith(_EMBEDDINGS)]
    own, others = (heads, embeddings) if name == _HEAD else (embeddings, heads)
    module = key.removesuffix(name)
    is_in_model = module in ("", "model.") or (module.endswith(".") and any(key.startswith(module) for key in keys))
    return others[0] if is_in_model and not own and len(others) == 1 and is_tied(config) else None


def is_tied(config: Mapping[str, Any]) -> bool:
    levels = [level for level in (config, config.get("text_config")) if isinstance(level, Mapping)]
    if stated := [level["tie_word_embeddings"] for level in levels if "tie_word_embeddings" in level]:
        return any(flag is True for flag in stated)
    types = [level["model_type"] for level in levels if "model_type" in level]
    return not types or any(name in _TIED_TYPES.split() for name in types)
