"""How sampled passages begin."""

import pytest
import tokenizers
import transformers
from safetensors.torch import load_file

from support.transformer import write_model
from tt_tensor.quantize import quantize
from tt_tensor.quantize.openings import OPENINGS


def test_most_passages_begin_with_an_opening_and_all_differ(tmp_path):
    def stop(step, *_):
        if step == "Surveying":
            raise KeyboardInterrupt

    source = write_model(tmp_path / "model", vocab_size=256, max_position_embeddings=64)
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(source)
    with pytest.raises(KeyboardInterrupt):
        quantize(source, tmp_path / "out", tokens=6144, progress=stop)
    passages = load_file(tmp_path / "out" / ".quantizing" / "text.safetensors")["tokens"].tolist()
    openings = [core.encode(text).ids[:16] for text in OPENINGS]
    assert all(any(passage[: len(opening)] == opening for passage in passages) for opening in openings)
    assert [passage[0] for passage in passages[::8]] == [1] * 14
    assert len(set(map(tuple, passages))) == 112
