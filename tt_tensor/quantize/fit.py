"""The fit of each layer's rounded weights to the calibration text, and its score on text that was held out."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tt_tensor.errors import ConversionError, warn_precision
from tt_tensor.quantize.decoder import Decoder, Fold, Layer, apply_fold
from tt_tensor.quantize.groups import BLOCKS, GROUPS, Block, Precision, mean_bits, packed
from tt_tensor.quantize.matrices import Moments, round_matrix
from tt_tensor.quantize.results import Score
from tt_tensor.quantize.workspace import Job, Tensors, batches

# The ways of storing the weights that are scored.
_NAMES = ("quantized", "ttnn's rounding", "all bfloat8_b", "original")
_ROWS = 128  # of logits at once


class Fitter:
    """Takes the calibration text through the layers in order, with a call of `fit` or `skip` for each.

    A block's first group is rounded. Its last projection is then refitted by least squares, to give from the changed
    inputs what the original gave from its own, and is rounded in turn. So it takes back some of the first group's
    error.
    """

    def __init__(self, job: Job, tokens: Tensor) -> None:
        self._job = job
        self._decoder = job.decoder
        self._hidden = job.work.scratch((*tokens.shape, job.model.width), torch.float32)
        for hidden, part in zip(batches(self._hidden), batches(tokens), strict=True):
            hidden.copy_(job.model.embed(part))

    def skip(self, index: int) -> None:
        layer = self._decoder.place(self._job.model.layer(index))
        for stored, hidden in self._batches():
            stored.copy_(self._decoder.run(layer, hidden))

    def fit(self, index: int, bits: dict[str, int]) -> tuple[Layer, Tensors]:
        """Return the layer, rounded, and the error of each projection."""
        device = self._decoder.device
        stacking = self._job.stacking
        found = self._job.work.load(f"survey-{index}")
        stored = {key: tensor.to(device) for key, tensor in self._job.model.layer(index).items()}
        layer = apply_fold(stored, Fold(*(found[name].to(device) for name in Fold._fields)))
        errors = {}
        for block in BLOCKS:
            for group in (block.first, block.last):
                if group is block.first:
                    moments = self._first_moments(layer, block)
                    lack = None
                else:
                    moments, lack = self._last_moments(self._decoder.place(stored), self._decoder.place(layer), block)
                weight = stacking.stack(layer, group)
                rounded = _round(
                    f"{group.name} of layer {index}", weight, bits[group.name], moments, lack, found[group.name]
                )
                energies = torch.stack([moments.energies(weight - rounded), moments.energies(weight)], 1)
                for key, rows in stacking.unstack(layer, group, energies).items():
                    errors[key] = (rows[:, 0].sum() / rows[:, 1].sum()).sqrt()
                layer |= stacking.unstack(layer, group, rounded.bfloat16())
                del moments, lack, weight, rounded
        return layer, errors

    def _first_moments(self, layer: Layer, block: Block) -> Moments:
        moments = Moments(self._job.model.width, self._decoder.device)
        for _, hidden in self._batches():
            moments.add(self._decoder.norm(hidden, layer[f"{block.norm}.weight"]).flatten(0, 1))
        return moments

    def _last_moments(self, original: Layer, layer: Layer, block: Block) -> tuple[Moments, Tensor]:
        """Return the moments of the last projection's inputs, and their products with the error of its outputs.

        This also takes the calibration text through the original block.
        """
        decoder = self._decoder
        outputs, inputs = self._job.model.shape_of(block.last)
        moments = Moments(inputs, decoder.device)
        lack = torch.zeros(outputs, inputs, device=decoder.device)
        for stored, hidden in self._batches():
            exact = decoder.add(original, block, hidden, decoder.inner(original, block, hidden))
            inner = decoder.inner(layer, block, hidden)
            # Weigh a token's error as the next norm will: a few tokens are a thousand times as large as the others.
            weights = (exact.square().mean(-1, keepdim=True) + 1e-12).rsqrt()
            error = ((exact - decoder.add(layer, block, hidden, inner)) * weights).to(inner.dtype).flatten(0, 1)
            inner = inner.mul_(weights.to(inner.dtype)).flatten(0, 1)
            moments.add(inner)
            lack += error.T @ inner
            stored.copy_(exact)
        return moments, lack

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each batch where it is kept, and on the device."""
        return ((stored, stored.to(self._decoder.device)) for stored in batches(self._hidden))


def _round(where: str, weight: Tensor, bits: int, moments: Moments, lack: Tensor | None, outputs: Tensor) -> Tensor:
    """Refit `weight` in place, and return it rounded."""
    inputs = moments.factor(weight)
    if inputs is None:
        warn_precision(f"quantize: {where}: the inputs cannot be factored, so it gets the plain search")
        return packed(weight, bits, "search")
    if lack is not None:
        weight += inputs.solve(lack)
    return round_matrix(weight, bits, inputs, outputs)


def score(job: Job, tokens: Tensor, precision: Precision, written: Callable[[int], Layer]) -> list[Score]:
    """`written` reads a layer back from the folder. It is an error if packing would change one of its values."""
    model = job.model
    decoder = job.model.decoder(job.decoder.device, torch.float32)
    streams = model.embed(tokens).to(decoder.device).repeat(len(_NAMES), 1, 1, 1)
    eight = {group.name: 8 for group in GROUPS}
    for index, bits in enumerate(precision):
        ours = written(index)
        original = model.layer(index)
        for key, values in _packed_layer(job, ours, bits).items():
            if changed := int((values != ours[key]).sum()):
                raise ConversionError(f"layer {index}: packing would change {changed} values of {key}; start again")
        ways = ((ours, None), (original, bits), (original, eight), (original, None))  # in the order of _NAMES
        for stream, (layer, packing) in zip(streams, ways, strict=True):
            placed = decoder.place(layer | _packed_layer(job, layer, packing) if packing else layer)
            for hidden in batches(stream):
                hidden.copy_(decoder.run(placed, hidden))
        job.progress("Scoring", index + 1, model.depth)

    chosen = mean_bits(precision, model.group_sizes())
    sizes = (chosen, chosen, 8.5, 8.0 * original["mlp.up_proj.weight"].dtype.itemsize)
    means = _compare(job, decoder, streams[:, :, :-1].flatten(1, 2), tokens[:, 1:].flatten())
    return [
        Score(name, bits, float(divergence), float(agreement), float(surprise.exp()))
        for name, bits, (divergence, agreement, surprise) in zip(_NAMES, sizes, means, strict=True)
    ]


def _packed_layer(job: Job, layer: Layer, bits: dict[str, int]) -> Layer:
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
        chances = truth.exp()
        likeliest = truth.max(-1).indices
        for total, rows in zip(sums, logits, strict=True):
            guess = rows.log_softmax(-1)
            agreement = (guess.max(-1).indices == likeliest).sum()
            surprise = -guess[torch.arange(len(guess)), following[start : start + _ROWS]].sum()
            total += torch.stack([(chances * (truth - guess)).sum(), agreement, surprise]).cpu()
    return sums / len(following)
