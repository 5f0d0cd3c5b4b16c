"""Text that the model writes itself."""

import torch
from torch import Tensor

from tt_tensor.quantize.job import Job

_ROWS = 16  # of probabilities at once


def sample(job: Job, count: int) -> Tensor:
    """Return the tokens of `count` passages. All are written at once, so that each step reads the weights once."""
    model, decoder, generator = job.model, job.decoder, torch.Generator().manual_seed(job.seed)
    # From its start token alone, a chat model writes nothing but chats. So half of the passages start anywhere.
    tokens = torch.randint(model.config.vocab_size, (count, model.length), generator=generator)
    if isinstance(start := model.config.bos_token_id, int) and 0 <= start < model.config.vocab_size:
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
    for rows in torch.split(logits, _ROWS):
        below = rows.softmax(-1, dtype=torch.float32).cumsum(-1)
        chance = torch.rand(len(rows), 1, generator=generator).to(rows.device) * below[:, -1:]
        drawn.append(torch.searchsorted(below, chance)[:, 0])
    return torch.cat(drawn).clamp(max=logits.shape[-1] - 1)
