"""The tokens on which a model is calibrated: passages of a text file, or passages that the model writes itself."""

from typing import Any

import torch
import transformers
from torch import Tensor

from tt_tensor.arguments import naming
from tt_tensor.errors import FormatError
from tt_tensor.quantize.model import Model
from tt_tensor.quantize.texts import read_text
from tt_tensor.quantize.workspace import Job

_LEAST_TOKENS = 32
_CHARACTERS_FOR_A_TOKEN = 8  # more than any tokenizer averages
_SAMPLED_ROWS = 16  # of probabilities at once


def read_passages(path: str, model: Model, count: int, seed: int) -> Tensor:
    """Return up to `count` passages from all over the file, shuffled. A short file gives two short ones."""
    with naming(path):
        tokenizer = _tokenizer(model.folder.path)
        return _passages(read_text(path, tokenizer), tokenizer, model, count, seed)


def _tokenizer(folder: str) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # each kind of tokenizer fails in its own way
        raise FormatError(f"it needs the model's tokenizer, which {folder} does not give: {error!s:.200}") from None
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # what transformers makes of a Qwen without its files
        raise FormatError(f"it needs the model's tokenizer, whose vocabulary is not in {folder}")
    return tokenizer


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
    start = [token for token in tokenizer("").input_ids[:1] if token == tokenizer.bos_token_id]
    size = min(model.length - len(start), len(tokens) // 2)
    pieces = torch.tensor(tokens).unfold(0, size, size)
    pieces = pieces[torch.randperm(len(pieces), generator=torch.Generator().manual_seed(seed))[:count]]
    return torch.cat([torch.tensor(start, dtype=pieces.dtype).expand(len(pieces), -1), pieces], 1)


def sample(job: Job, count: int) -> Tensor:
    """Return the tokens of `count` passages. All are written at once, so that each step reads the weights once."""
    model, decoder = job.model, job.decoder
    generator = torch.Generator().manual_seed(job.seed)
    # From its start token alone, a chat model writes nothing but chats. So half of the passages start anywhere.
    tokens = torch.randint(model.config.vocab_size, (count, model.length), generator=generator)
    start = model.config.bos_token_id
    if isinstance(start, int) and 0 <= start < model.config.vocab_size:
        tokens[::2, 0] = start
    caches = job.work.scratch((model.depth, 2, count, model.kv_heads, model.length, model.head_size), decoder.dtype)
    norm, head = model.head(decoder)
    for position in range(1, model.length):
        hidden = model.embed(tokens[:, position - 1 : position]).to(decoder.device)
        for index, cache in enumerate(caches):
            hidden = decoder.run(decoder.place(model.layer(index, keep=True)), hidden, cache[:, :, :, :position])
        tokens[:, position] = draw(decoder.norm(hidden[:, 0], norm) @ head.T, generator)
        job.progress("Sampling", position, model.length - 1)
    model.release()
    return tokens


def draw(logits: Tensor, generator: torch.Generator) -> Tensor:
    """Draw a token for each row. `torch.multinomial` takes a random number for each logit, which is far slower."""
    drawn = []
    for rows in torch.split(logits, _SAMPLED_ROWS):
        below = rows.softmax(-1, dtype=torch.float32).cumsum(-1)
        chance = torch.rand(len(rows), 1, generator=generator).to(rows.device) * below[:, -1:]
        drawn.append(torch.searchsorted(below, chance)[:, 0])
    return torch.cat(drawn).clamp(max=logits.shape[-1] - 1)
