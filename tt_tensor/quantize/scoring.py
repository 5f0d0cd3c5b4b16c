"""How the written weights, and other ways of storing the original's, predict text that was held out."""

from collections.abc import Callable

import torch
from torch import Tensor

from tt_tensor.errors import ConversionError
from tt_tensor.quantize.decoder import Decoder
from tt_tensor.quantize.families import Layer, Tensors
from tt_tensor.quantize.groups import GROUPS, QKV, Group, Precision, mean_bits, packed
from tt_tensor.quantize.placement import linear
from tt_tensor.quantize.results import Score
from tt_tensor.quantize.workspace import Job, batches

# The ways of storing the weights that are scored.
_NAMES = ("quantized", "ttnn's rounding", "all bfloat8_b", "original")
_ROWS = 128  # of logits at once


def score(job: Job, tokens: Tensor, precision: Precision, written: Callable[[int], Layer]) -> list[Score]:
    """`written` reads a layer back from the folder. It is an error if packing would change one of its values."""
    model = job.model
    decoder = Decoder(model, job.decoder.device, torch.float32)
    streams = decoder.embed(tokens).repeat(len(_NAMES), 1, 1, 1)
    eight = {group.name: 8 for group in GROUPS}
    for index, bits in enumerate(precision):
        ours = written(index)
        original = model.layer(index)
        _require_exact(job, ours, bits)
        ways = ((ours, None), (original, bits), (original, eight), (original, None))  # in the order of _NAMES
        for stream, (layer, packing) in zip(streams, ways, strict=True):
            placed = decoder.place(_packed_layer(job, layer, packing) if packing else layer)
            for hidden in batches(stream):
                hidden.copy_(decoder.run(placed, hidden))
            del placed
        job.end_layer("Scoring", index + 1, model.depth)

    chosen = mean_bits(precision, model.group_sizes())
    sizes = (chosen, chosen, 8.5, 8.0 * original.shared[QKV.keys[0]].dtype.itemsize)
    means = _compare(decoder, streams[:, :, :-1].flatten(1, 2), tokens[:, 1:].flatten().to(decoder.device))
    return [
        Score(name, bits, float(divergence), float(agreement), float(surprise.exp()))
        for name, bits, (divergence, agreement, surprise) in zip(_NAMES, sizes, means, strict=True)
    ]


def _require_exact(job: Job, layer: Layer, bits: dict[str, int]) -> None:
    for group in GROUPS:
        for tensors in layer.holders(group):
            for key, values in _packed_group(job, tensors, group, bits).items():
                if changed := int((values != tensors[key]).sum()):
                    raise ConversionError(
                        f"layer {layer.number}: packing would change {changed} values of {key}; start again"
                    )


def _packed_layer(job: Job, layer: Layer, bits: dict[str, int]) -> Layer:
    stored = layer.map(lambda tensor: tensor)
    for group in GROUPS:
        for tensors in stored.holders(group):
            tensors |= _packed_group(job, tensors, group, bits)
    return stored


def _packed_group(job: Job, tensors: Tensors, group: Group, bits: dict[str, int]) -> Tensors:
    return job.stacking.unstack(tensors, group, packed(job.stacking.stack(tensors, group), bits[group.name]))


def _compare(decoder: Decoder, streams: Tensor, following: Tensor) -> Tensor:
    """For each stream, the mean divergence from the last, agreement with it, and surprise at the following token."""
    norm, head = decoder.head()
    sums = torch.zeros(len(streams), 3, dtype=torch.float64)
    for start in range(0, len(following), _ROWS):
        logits = linear(decoder.last_norm(streams[:, start : start + _ROWS], norm), head)
        truth = logits[-1].log_softmax(-1)
        chances = truth.exp()
        likeliest = truth.max(-1).indices
        for total, rows in zip(sums, logits, strict=True):
            guess = rows.log_softmax(-1)
            agreement = (guess.max(-1).indices == likeliest).sum()
            surprise = -guess.gather(1, following[start : start + _ROWS, None]).sum()
            total += torch.stack([(chances * (truth - guess)).sum(), agreement, surprise]).cpu()
    return sums / len(following)
