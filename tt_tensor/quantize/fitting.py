"""Choosing the values of each layer, from the hidden states that the original model gives it.

A block's first group is rounded. Its last projection is then refitted by least squares, to give from the changed inputs
what the original gave from its own, and is rounded in turn. So it takes back some of the first group's error.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from tt_tensor.errors import warn_precision
from tt_tensor.quantize.decoder import Layer
from tt_tensor.quantize.folding import Fold, apply_fold
from tt_tensor.quantize.groups import BLOCKS, Block
from tt_tensor.quantize.job import Job, batches
from tt_tensor.quantize.moments import Moments
from tt_tensor.quantize.packing import packed
from tt_tensor.quantize.rounding import round_matrix
from tt_tensor.quantize.workspace import Tensors


class Fitter:
    """Takes the calibration text through the layers in order, with a call of `fit` or `skip` for each."""

    def __init__(self, job: Job, tokens: Tensor) -> None:
        self._job, self._decoder = job, job.decoder
        self._hidden = job.work.scratch((*tokens.shape, job.model.width), torch.float32)
        for hidden, part in zip(batches(self._hidden), batches(tokens), strict=True):
            hidden.copy_(job.model.embed(part))

    def skip(self, index: int) -> None:
        layer = self._decoder.place(self._job.model.layer(index))
        for stored, hidden in self._batches():
            stored.copy_(self._decoder.run(layer, hidden))

    def fit(self, index: int, bits: dict[str, int]) -> tuple[Layer, Tensors]:
        """Return the layer, rounded, and the error of each projection."""
        device, stacking = self._decoder.device, self._job.stacking
        found = self._job.work.load(f"survey-{index}")
        stored = {key: tensor.to(device) for key, tensor in self._job.model.layer(index).items()}
        layer = apply_fold(stored, Fold(*(found[name].to(device) for name in Fold._fields)))
        errors = {}
        for block in BLOCKS:
            for group in (block.first, block.last):
                if group is block.first:
                    moments, lack = self._first_moments(layer, block), None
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
        """Also return the products of the inputs with what the outputs lack, and take the text through the block."""
        decoder, (outputs, inputs) = self._decoder, self._job.model.shape_of(block.last)
        moments, lack = Moments(inputs, decoder.device), torch.zeros(outputs, inputs, device=decoder.device)
        for stored, hidden in self._batches():
            exact = decoder.add(original, block, hidden, decoder.inner(original, block, hidden))
            inner = decoder.inner(layer, block, hidden)
            # The next norm divides a token's error by its size, and a few tokens are a thousand times the others.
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
