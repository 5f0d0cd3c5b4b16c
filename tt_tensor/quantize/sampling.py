"""Calibration text that the model writes itself."""

import contextlib
import functools
import math

import torch
from torch import Tensor

from tt_tensor.cached import cached_property
from tt_tensor.errors import FormatError
from tt_tensor.quantize.calibration import load_tokenizer, start_of
from tt_tensor.quantize.decoder import Cache
from tt_tensor.quantize.families import Layer, Tensors
from tt_tensor.quantize.model import Model, layer_key
from tt_tensor.quantize.openings import OPENINGS
from tt_tensor.quantize.placement import room_on
from tt_tensor.quantize.workspace import Job
from tt_tensor.weights.formats.stored import AnyFile, Array

_LENGTH = 128  # a model soon strays from an opening, and attention costs more with each token
_MOST_CACHE_BYTES = 4 << 30  # the passages that are written at once share each reading of the weights
_TEMPERATURE = 1.1  # other people's text surprises a model more than its own does
_OPEN = -1  # a token that the model is to write
_ROWS = 8  # of probabilities at once
_BUCKET = 256  # tokens of the vocabulary that are drawn among last


def sample(job: Job, size: int) -> Tensor:
    """Return passages with at least `size` tokens in all."""
    model = job.model
    length = min(model.length, _LENGTH)
    starts = _starts(model, math.ceil(size / length), length, job.seed)
    cache_bytes = math.prod(_cache_shape(model, starts)) * job.decoder.dtype.itemsize
    rounds = starts.tensor_split(min(math.ceil(cache_bytes / _MOST_CACHE_BYTES), len(starts)))
    writer = _Writer(job, rounds)
    written = [job.work.remember(f"text-{n}", functools.partial(writer.write, n))["tokens"] for n in range(len(rounds))]
    return torch.cat(written)


def draw(logits: Tensor, generator: torch.Generator) -> Tensor:
    """Draw a token for each row: first a bucket, and then one in it. `torch.multinomial` on all is far slower."""
    drawn = []
    for rows in torch.split(logits, _ROWS):
        chances = rows.softmax(-1, dtype=torch.float32)
        if lacking := -rows.shape[1] % _BUCKET:
            chances = torch.nn.functional.pad(chances, (0, lacking))
        buckets = chances.view(len(rows), -1, _BUCKET)
        bucket = _choose(buckets.sum(-1), generator)
        within = buckets.gather(1, bucket[:, None, None].expand(-1, 1, _BUCKET))[:, 0]
        drawn.append(bucket * _BUCKET + _choose(within, generator))
    return torch.cat(drawn).clamp(max=logits.shape[-1] - 1)


def _choose(chances: Tensor, generator: torch.Generator) -> Tensor:
    below = chances.cumsum(-1)
    chance = torch.rand(len(chances), 1, generator=generator).to(chances.device) * below[:, -1:]
    return torch.searchsorted(below, chance, right=True)[:, 0].clamp(max=chances.shape[1] - 1)


def _starts(model: Model, count: int, length: int, seed: int) -> Tensor:
    """Of eight passages, one begins with the start token, one with any token, and six with an opening."""
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.full((count, length), _OPEN)
    tokens[:, 0] = torch.randint(model.config.vocab_size, (count,), generator=generator)
    openings = _openings(model, length // 4)
    start = model.config.bos_token_id
    if isinstance(start, int) and 0 <= start < model.config.vocab_size:
        tokens[:: 8 if openings else 2, 0] = start
    if openings:
        opened = (torch.arange(count) % 4).nonzero()[:, 0]
        order = torch.randperm(len(openings), generator=generator)
        for number, passage in enumerate(opened):
            opening = openings[order[number % len(openings)]]
            tokens[passage, : len(opening)] = torch.tensor(opening)
    return tokens


def _openings(model: Model, longest: int) -> list[list[int]]:
    """The openings as tokens. A model without a tokenizer that knows them gets none."""
    with contextlib.suppress(FormatError):
        tokenizer = load_tokenizer(model.folder.path)
        start = start_of(tokenizer)
        encoded = tokenizer(list(OPENINGS), add_special_tokens=False).input_ids
        known = (each for each in encoded if len(set(each) - {tokenizer.unk_token_id}) > 1)
        return [(start + each)[:longest] for each in known if max(start + each) < model.config.vocab_size]
    return []


def _cache_shape(model: Model, passages: Tensor) -> tuple[int, ...]:
    return (model.depth, 2, len(passages), model.kv_heads, passages.shape[1], model.head_size)


class _Writer:
    """Completes passages, a round at a time. The weights and the cache are fetched for the first round that is run."""

    def __init__(self, job: Job, rounds: tuple[Tensor, ...]) -> None:
        self._job = job
        self._rounds = rounds
        self._maps: dict[AnyFile, Array] = {}

    def write(self, number: int) -> Tensors:
        job, decoder = self._job, self._job.decoder
        tokens = self._rounds[number].clone()
        count, length = tokens.shape
        generator = torch.Generator().manual_seed((job.seed + 2 + number) % (1 << 64))
        (norm, head), caches, layers = self._kept
        for position in range(1, length):
            hidden = decoder.embed(tokens[:, position - 1 : position])
            for layer, cache in zip(layers, caches, strict=True):
                hidden = decoder.run(decoder.place(layer), hidden, Cache(cache[:, :count, :, :position]))
            drawn = draw(decoder.last_norm(hidden[:, 0], norm) / _TEMPERATURE @ head.T, generator).cpu()
            tokens[:, position] = drawn.where(tokens[:, position] == _OPEN, tokens[:, position])
            job.progress("Sampling", number * (length - 1) + position, len(self._rounds) * (length - 1))
        return {"tokens": tokens}

    @cached_property
    def _kept(self) -> tuple[tuple[Tensor, Tensor], Tensor, list[Layer]]:
        job = self._job
        head = job.decoder.head()
        caches = job.array(_cache_shape(job.model, self._rounds[0]), job.decoder.dtype)
        room = room_on(job.decoder.device)
        layers = []
        for index, storage in enumerate(job.model.as_stored):
            room -= sum(map(math.prod, storage.shapes.values())) * job.decoder.dtype.itemsize
            layers.append(job.decoder.place(job.model.layer(index)) if room >= 0 else self._mapped_layer(index))
        return head, caches, layers

    def _mapped_layer(self, index: int) -> Layer:
        """The layer as views of files. What has to be decoded is decoded once, into a file of our own."""
        model = self._job.model
        storage = model.as_stored[index]
        keys = {name: layer_key(index, name) for name in storage.shapes}
        stored = {name: model.view(key, self._maps) for name, key in keys.items() if model.is_mapped(key)}
        decoded = [name for name in keys if name not in stored]
        if sizes := [math.prod(storage.shapes[name]) for name in decoded]:
            parts = torch.split(self._job.work.scratch([sum(sizes)], torch.bfloat16), sizes)
            for name, part in zip(decoded, parts, strict=True):
                stored[name] = part.view(storage.shapes[name]).copy_(model.read(keys[name]))
        return storage.split(stored)
