"""Passages of a text file, as the tokens on which a model is calibrated."""

from typing import Any

import torch
import transformers
from torch import Tensor

from tt_tensor.arguments import naming
from tt_tensor.errors import FormatError
from tt_tensor.quantize.model import Model
from tt_tensor.quantize.texts import read_text

_LEAST_TOKENS = 32
_CHARACTERS_FOR_A_TOKEN = 8  # more than any tokenizer averages


def read_passages(path: str, model: Model, count: int, seed: int) -> Tensor:
    """Return up to `count` passages from all over the file, shuffled. A short file gives two short ones."""
    with naming(path):
        tokenizer = load_tokenizer(model.folder.path)
        return _passages(read_text(path, tokenizer), tokenizer, model, count, seed)


def load_tokenizer(folder: str) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # each kind of tokenizer fails in its own way
        raise FormatError(f"it needs the model's tokenizer, which {folder} does not give: {error!s:.200}") from None
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # what transformers makes of a Qwen without its files
        raise FormatError(f"it needs the model's tokenizer, whose vocabulary is not in {folder}")
    return tokenizer


def start_of(tokenizer: Any) -> list[int]:
    """The start token, if the tokenizer puts one before a text."""
    return [token for token in tokenizer("").input_ids[:1] if token == tokenizer.bos_token_id]


def _passages(text: str, tokenizer: Any, model: Model, count: int, seed: int) -> Tensor:
    folder = model.folder.path
    vocabulary = model.config.vocab_size
    span = model.length * _CHARACTERS_FOR_A_TOKEN
    if len(text) > count * span:  # tokenizing all of it would take a hundred times its size
        text = "\n".join(text[start : start + span] for start in range(0, len(text), len(text) // count))
    tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    if len(tokens) < _LEAST_TOKENS:
        raise FormatError(f"it gives only {len(tokens)} tokens; give more text, or none for the model to write its own")
    if max(tokens) >= vocabulary:
        raise FormatError(f"the tokenizer in {folder} gives token {max(tokens)}, but the model has only {vocabulary}")
    start = start_of(tokenizer)
    size = min(model.length - len(start), len(tokens) // 2)
    pieces = torch.tensor(tokens).unfold(0, size, size)
    pieces = pieces[torch.randperm(len(pieces), generator=torch.Generator().manual_seed(seed))[:count]]
    return torch.cat([torch.tensor(start, dtype=pieces.dtype).expand(len(pieces), -1), pieces], 1)
