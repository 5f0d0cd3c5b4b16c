"""The result beside the original and ttnn's rounding, in float32, on text that was held out."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tt_tensor.errors import ConversionError
from tt_tensor.quantize.choosing import mean_bits
from tt_tensor.quantize.decoder import Decoder, Layer
from tt_tensor.quantize.groups import GROUPS, Precision
from tt_tensor.quantize.job import Job, batches
from tt_tensor.quantize.packing import packed
from tt_tensor.quantize.report import Score

_NAMES = ("quantized", "ttnn's rounding", "all bfloat8_b", "original")
_ROWS = 128  # of logits at once


def score(job: Job, tokens: Tensor, precision: Precision, written: Callable[[int], Layer]) -> list[Score]:
    """`written` reads a layer back from the folder. It is an error if packing would change one of its values."""
    model, decoder = job.model, job.model.decoder(job.decoder.device, torch.float32)
    streams = model.embed(tokens).to(decoder.device).repeat(len(_NAMES), 1, 1, 1)
    eight = {group.name: 8 for group in GROUPS}
    for index, bits in enumerate(precision):
        ours, original = written(index), model.layer(index)
        for key, values in _as_stored(job, ours, bits).items():
            if changed := int((values != ours[key]).sum()):
                raise ConversionError(f"layer {index}: packing would change {changed} values of {key}; start again")
        for stream, (layer, packing) in zip(
            streams, ((ours, None), (original, bits), (original, eight), (original, None)), strict=True
        ):
            placed = decoder.place(layer | (_as_stored(job, layer, packing) if packing else {}))
            for hidden in batches(stream):
                hidden.copy_(decoder.run(placed, hidden))
        job.progress("Scoring", index + 1, model.depth)

    chosen = mean_bits(precision, [math.prod(model.shape_of(group)) for group in GROUPS])
    sizes = (chosen, chosen, 8.5, 8.0 * original["mlp.up_proj.weight"].dtype.itemsize)
    means = _compare(job, decoder, streams[:, :, :-1].flatten(1, 2), tokens[:, 1:].flatten())
    return [
        Score(name, bits, float(divergence), float(agreement), float(surprise.exp()))
        for name, bits, (divergence, agreement, surprise) in zip(_NAMES, sizes, means, strict=True)
    ]


def _as_stored(job: Job, layer: Layer, bits: dict[str, int]) -> Layer:
    stored: Layer = {}
    for group in GROUPS:
        stored |= job.stacking.unstack(layer, group, packed(job.stacking.stack(layer, group), bits[group.name]))
    return stored


def _compare(job: Job, decoder: Decoder, streams: Tensor, following: Tensor) -> Tensor:
    """For each stream, the mean divergence from the last, agreement with it, and surprise at the following token."""
    norm, head = job.model.head(decoder)
    sums = torch.zeros(len(streams), 3, dtype=torch.float64)
    for start in range(0, len(following), _ROWS):
        logits = decoder.norm(streams[:, start : start + _ROWS], norm) @ head.T
        truth = logits[-1].log_softmax(-1)
        chances, likeliest = truth.exp(), truth.max(-1).indices
        for total, rows in zip(sums, logits, strict=True):
            guess = rows.log_softmax(-1)
            agreement = (guess.max(-1).indices == likeliest).sum()
            surprise = -guess[torch.arange(len(guess)), following[start : start + _ROWS]].sum()
            total += torch.stack([(chances * (truth - guess)).sum(), agreement, surprise]).cpu()
    return sums / len(following)
