"""The fit of each layer's rounded weights to the calibration text."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tt_tensor.errors import warn_precision
from tt_tensor.quantize.decoder import ATTENTION_NORM, MLP_NORM, Route, project
from tt_tensor.quantize.families import Layer, Tensors
from tt_tensor.quantize.folding import AttentionFold, ExpertFold
from tt_tensor.quantize.groups import DOWN, GATE_UP, OUTPUT, QKV, Group, packed
from tt_tensor.quantize.matrices import FEWEST_TOKENS, Moments, Outputs, factor_outputs, round_matrix
from tt_tensor.quantize.placement import with_a_usual_height
from tt_tensor.quantize.workspace import TOKENS_AT_ONCE, Job, batches

_ENOUGH_FOR_EIGHT_BITS = 8  # tokens for each input


class _Passed(NamedTuple):
    """Some tokens that went through the original attention, or one original expert, with a row for each."""

    inputs: Tensor
    outputs: Tensor
    weights: Tensor  # how much an error in the outputs counts


class _Refit:
    """The moments of a last projection's inputs, and their products with the error of its outputs."""

    def __init__(self, tensors: Tensors, group: Group) -> None:
        weight = tensors[group.keys[0]]
        self._tensors = tensors
        self._group = group
        self.moments = Moments(weight.shape[1], weight.device)
        self.lack = torch.zeros(weight.shape, device=weight.device)

    def add(self, inputs: Tensor, exact: _Passed) -> None:
        weights = exact.weights.to(inputs.dtype)
        error = (exact.outputs - project(self._tensors, self._group, inputs)[0]).mul_(weights)
        inputs = inputs.mul_(weights)
        self.moments.add(inputs)
        self.lack += with_a_usual_height(error).T @ with_a_usual_height(inputs)


class Fitter:
    """Takes the calibration text through the layers in order, with a call of `fit` or `skip` for each.

    In attention and in each expert, the first group is rounded. The last projection is then refitted by least squares,
    to give from the changed inputs what the original gave from its own, and is rounded in turn. So it takes back some
    of the first group's error.
    """

    def __init__(self, job: Job, tokens: Tensor) -> None:
        self._job = job
        self._decoder = job.decoder
        self._hidden = job.array((*tokens.shape, job.model.width), torch.float32)
        self._mlp_inputs = job.array((tokens.numel(), job.model.width), job.decoder.dtype)
        for hidden, part in zip(batches(self._hidden), batches(tokens), strict=True):
            hidden.copy_(job.decoder.embed(part))

    def skip(self, index: int) -> None:
        layer = self._decoder.place(self._job.model.layer(index))
        for _ in self._pass_attention(layer):
            pass
        for expert, route in zip(layer.experts, self._route(layer), strict=True):
            for _ in self._pass_expert(layer, expert, route):
                pass

    def fit(self, index: int, bits: dict[str, int]) -> tuple[Layer, Tensors]:
        """Return the layer, rounded, and the error of each stored tensor that holds projections."""
        stored = self._job.model.layer(index)
        original = self._decoder.place(stored)
        rounder = _Rounder(self._job, index, bits)
        shared = self._fit_attention(original, stored.shared, rounder)
        routes = self._route(original)
        experts = [
            self._fit_expert(original, number, stored.experts[number], route, rounder)
            for number, route in enumerate(routes)
        ]
        return Layer(index, shared, experts), rounder.errors()

    def _fit_attention(self, original: Layer, stored: Tensors, rounder: "_Rounder") -> Tensors:
        decoder = self._decoder
        fold = AttentionFold(*(rounder.found[name].to(decoder.device) for name in AttentionFold._fields))
        shared = fold.apply(_moved(stored, decoder.device))
        used = len(batches(self._hidden))
        if rounder.bits[QKV.name] == rounder.bits[OUTPUT.name] == 8:
            used = 1 + _ENOUGH_FOR_EIGHT_BITS * max(shared[OUTPUT.keys[0]].shape) // TOKENS_AT_ONCE

        moments = Moments(self._job.model.width, decoder.device)
        for hidden in batches(self._hidden)[:used]:
            moments.add(decoder.norm(original, ATTENTION_NORM, hidden.to(decoder.device)).flatten(0, 1))
        shared |= rounder.round(shared, QKV, moments)

        layer = decoder.place(Layer(original.number, shared, []))
        refit = _Refit(layer.shared, OUTPUT)
        for number, exact in enumerate(self._pass_attention(original)):
            if number < used:
                refit.add(decoder.attend(layer, exact.inputs).flatten(0, 1), exact)
        return _moved(shared | rounder.round(shared, OUTPUT, refit.moments, refit.lack), "cpu")

    def _fit_expert(self, original: Layer, number: int, stored: Tensors, route: Route, rounder: "_Rounder") -> Tensors:
        decoder = self._decoder
        passing = self._pass_expert(original, original.experts[number], route)
        if len(original.experts) > 1 and len(route.tokens) < FEWEST_TOKENS:
            for _ in passing:
                pass
            return stored | rounder.search(stored, GATE_UP, number) | rounder.search(stored, DOWN, number)
        found = (rounder.found[name].view(len(original.experts), -1)[number] for name in ExpertFold._fields)
        expert = ExpertFold(*(part.to(decoder.device) for part in found)).apply(_moved(stored, decoder.device))

        moments = Moments(self._job.model.width, decoder.device)
        for _, shares, inputs in self._routed(route):
            moments.add(inputs.mul_(shares.to(inputs.dtype)))
        expert |= rounder.round(expert, GATE_UP, moments, expert=number)

        placed = {key: decoder.placed(tensor) for key, tensor in expert.items()}
        refit = _Refit(placed, DOWN)
        for exact in passing:
            refit.add(decoder.activate(original, *project(placed, GATE_UP, exact.inputs)), exact)
        return _moved(expert | rounder.round(expert, DOWN, refit.moments, refit.lack, number), "cpu")

    def _pass_attention(self, layer: Layer) -> Iterator[_Passed]:
        """Take the hidden states through attention, a batch at a time."""
        decoder = self._decoder
        for stored in batches(self._hidden):
            hidden = stored.to(decoder.device)
            inputs = decoder.norm(layer, ATTENTION_NORM, hidden)
            outputs = project(layer.shared, OUTPUT, decoder.attend(layer, inputs))[0]
            stored.copy_(hidden.add_(outputs, alpha=decoder.added_share))
            yield _Passed(inputs, outputs.flatten(0, 1), _weights(hidden.flatten(0, 1)))

    def _route(self, layer: Layer) -> list[Route]:
        """Keep the MLP's inputs, and return the route of each expert through all of the text."""
        parts = []
        start = 0
        for hidden in batches(self._hidden):
            rows = self._decoder.norm(layer, MLP_NORM, hidden.to(self._decoder.device)).flatten(0, 1)
            self._mlp_inputs[start : start + len(rows)].copy_(rows)
            parts.append([Route(tokens + start, shares) for tokens, shares in self._decoder.routes(layer, rows)])
            start += len(rows)
        return [Route(*map(torch.cat, zip(*routes, strict=True))) for routes in zip(*parts, strict=True)]

    def _pass_expert(self, layer: Layer, expert: Tensors, route: Route) -> Iterator[_Passed]:
        """Add the expert's outputs to the hidden states of its tokens, a batch at a time."""
        decoder = self._decoder
        stored = self._hidden.flatten(0, 1)
        for tokens, shares, inputs in self._routed(route):
            outputs = project(expert, DOWN, decoder.activate(layer, *project(expert, GATE_UP, inputs)))[0]
            tokens = tokens.to(stored.device)
            hidden = stored.index_select(0, tokens).to(decoder.device).addcmul_(outputs, shares)
            stored.index_copy_(0, tokens, hidden.to(stored.device))
            yield _Passed(inputs, outputs, shares * _weights(hidden))

    def _routed(self, route: Route) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The route's tokens, their shares and their inputs, a batch at a time."""
        for start in range(0, len(route.tokens), TOKENS_AT_ONCE):
            tokens, shares = (part[start : start + TOKENS_AT_ONCE] for part in route)
            inputs = self._mlp_inputs.index_select(0, tokens.to(self._mlp_inputs.device))
            yield tokens, shares, inputs.to(self._decoder.device)


class _Rounder:
    """Rounds the groups of one layer by what the survey found, and notes their errors."""

    def __init__(self, job: Job, index: int, bits: dict[str, int]) -> None:
        self.bits = bits
        self.found = job.work.load(f"survey-{index}")
        self._index = index
        self._stacking = job.stacking
        self._storage = job.model.as_stored[index]
        self._squared_errors: dict[str, list[Tensor]] = defaultdict(list)
        self._factored = {
            group: factor_outputs(self.found[group.name]) for group in (QKV, OUTPUT, DOWN) if bits[group.name] == 4
        }

    def round(
        self, tensors: Tensors, group: Group, moments: Moments, lack: Tensor | None = None, expert: int = 0
    ) -> Tensors:
        """With `lack`, the projection is refitted first."""
        weight = self._stacking.stack(tensors, group).float()
        inputs = moments.factor(weight)
        if inputs is None:
            where = f"{group.name} of layer {self._index}"
            warn_precision(f"quantize: {where}: the inputs cannot be factored, so it gets the plain search")
            return self.search(tensors, group, expert)
        if lack is not None:
            weight += inputs.solve(lack)
        rounded = round_matrix(weight, self.bits[group.name], inputs, self._outputs(group, expert))
        self._note(tensors, group, expert, moments.energies(weight - rounded), moments.energies(weight))
        return self._stacking.unstack(tensors, group, rounded.bfloat16().contiguous())

    def search(self, tensors: Tensors, group: Group, expert: int) -> Tensors:
        """Round without calibration. The error is then that of the weights."""
        weight = self._stacking.stack(tensors, group).float()
        rounded = packed(weight, self.bits[group.name], "search")
        self._note(tensors, group, expert, (weight - rounded).square().sum(1), weight.square().sum(1))
        return self._stacking.unstack(tensors, group, rounded.bfloat16().contiguous())

    def errors(self) -> Tensors:
        return {key: torch.stack(squares).nanmean().sqrt() for key, squares in self._squared_errors.items()}

    def _outputs(self, group: Group, expert: int) -> Outputs | None:
        if group is not GATE_UP:
            return self._factored.get(group)
        scores = self.found[group.name].view(len(self._storage.outline.experts), 2, -1)[expert]
        return factor_outputs(self._stacking.join(group, list(scores)))

    def _note(self, tensors: Tensors, group: Group, expert: int, lost: Tensor, whole: Tensor) -> None:
        for key, rows in self._stacking.unstack(tensors, group, torch.stack([lost, whole], 1).cpu()).items():
            self._squared_errors[self._storage.stored_key(key, expert)].append(rows[:, 0].sum() / rows[:, 1].sum())


def _weights(hidden: Tensor) -> Tensor:
    """Weigh a token's error as the next norm will: a few tokens are a thousand times as large as the others."""
    sizes: Tensor = torch.linalg.vector_norm(hidden, dim=1, keepdim=True)
    return (sizes.square() / hidden.shape[1] + 1e-12).rsqrt()


def _moved(tensors: Tensors, device: torch.device | str) -> Tensors:
    return {key: tensor.to(device) for key, tensor in tensors.items()}
