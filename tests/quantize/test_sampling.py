"""How sampled passages begin, and what writing them holds."""

from pathlib import Path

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


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists a process's mappings")
def test_a_file_is_not_mapped_once_for_each_expert(tmp_path):
    """The 18,432 matrices of 128 experts in 48 layers, each with its own mapping of 50 GB, fit in no address space."""

    def count(*_):
        mappings.append(Path("/proc/self/maps").read_text().count(str(source / "model.safetensors")))
        raise KeyboardInterrupt

    mappings = []
    source = write_model(tmp_path / "model", "mixtral")
    with pytest.raises(KeyboardInterrupt):
        quantize(source, tmp_path / "out", progress=count)
    assert 0 < mappings[0] <= 4  # for the layers, the embedding, the last norm and the head
