"""Passages from a file of the user's own text."""

import torch
import transformers
from torch import Tensor

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.documents import decode_text, read_bytes
from tt_tensor.errors import FormatError
from tt_tensor.quantize.model import Model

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
