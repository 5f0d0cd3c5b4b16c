"""How much each projection's outputs matter: one pass forward and one back, a layer at a time.

The gradients are those of the log-probability of tokens that the model draws itself. Their second moments are then
the Fisher information, which is the curvature of the divergence.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor

from tt_tensor.quantize.families import Layer, Tensors
from tt_tensor.quantize.folding import AttentionFold, ExpertFold
from tt_tensor.quantize.groups import DOWN, GATE_UP, GROUPS, OUTPUT, QKV, Group, packed
from tt_tensor.quantize.matrices import FEWEST_TOKENS, Moments, factor_outputs, output_moments, round_matrix
from tt_tensor.quantize.sampling import draw
from tt_tensor.quantize.workspace import Job, batches

_TEMPERING = 0.75  # the power with which `_evened` and `_scores` flatten their sizes
_ROWS = 256  # tokens at once
_TRACED = 1024  # tokens whose every step is kept at once, for the way back


class _Trace(NamedTuple):
    """A group's inputs, and the gradients at its outputs, with a row for each token that came to it."""

    inputs: Tensor
    gradients: Tensor


# By the group and the number of the expert. An expert that got no token has none.
_Traces = dict[tuple[Group, int], _Trace]


def survey(job: Job, tokens: Tensor, *, with_costs: bool) -> None:
    """Save, as survey-N, each layer's folds, its groups' output moments, and what four bits would cost in each."""
    model, decoder = job.model, job.decoder
    missing = [index for index in range(model.depth) if not job.work.has(f"survey-{index}")]
    if not missing:
        return
    hidden = job.array((model.depth + 1, *tokens.shape, model.width), torch.float32)
    hidden[0].copy_(decoder.embed(tokens))
    for index in range(model.depth):
        layer = decoder.place(model.layer(index))
        for before, after in zip(batches(hidden[index]), batches(hidden[index + 1]), strict=True):
            after.copy_(decoder.run(layer, before.to(decoder.device)))
        job.end_layer("Surveying", index + 1, 2 * model.depth)
    gradients = _output_gradients(job, hidden[-1])
    for index in reversed(range(model.depth)):
        layer = decoder.place(model.layer(index))
        down = output_moments(_evened(gradients.flatten(0, 1)).to(decoder.dtype))  # the same for every expert
        traces = _trace(job, layer, hidden[index], gradients, with_costs)
        if index in missing:
            job.work.save(f"survey-{index}", _summary(job, layer, traces, down, with_costs))
        del traces
        job.end_layer("Surveying", 2 * model.depth - index, 2 * model.depth)


def _output_gradients(job: Job, hidden: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(job.seed + 1)
    norm, head = job.decoder.head()
    gradients = torch.empty(hidden.shape, device=job.decoder.device)
    for rows, gradient in zip(*(torch.split(each.flatten(0, 1), _ROWS) for each in (hidden, gradients)), strict=True):
        rows = rows.to(head.device).detach().requires_grad_()
        with torch.enable_grad():
            normed = job.decoder.last_norm(rows, norm)
        logits = normed @ head.T
        surprise = logits.softmax(-1) @ head - head[draw(logits, generator)]
        gradient.copy_(torch.autograd.grad(normed, rows, surprise)[0])
    return gradients


def _trace(job: Job, layer: Layer, hidden: Tensor, gradients: Tensor, with_costs: bool) -> _Traces:
    """Also takes `gradients` from the layer's output back to its input, in place. Only costs need the inputs."""
    parts: dict[tuple[Group, int], list[_Trace]] = defaultdict(list)
    seen: list[tuple[tuple[Group, int], Tensor, list[Tensor]]] = []

    def watch(group: Group, expert: int, inputs: Tensor, outputs: list[Tensor]) -> None:
        if with_costs or group is not DOWN:
            rows = inputs.detach().flatten(0, -2) if with_costs else inputs.new_empty(0)
            seen.append(((group, expert), rows, outputs))

    for start, gradient in zip(batches(hidden, _TRACED), batches(gradients, _TRACED), strict=True):
        start = start.to(job.decoder.device).detach().requires_grad_()
        with torch.enable_grad():
            end = job.decoder.run(layer, start, watch=watch)
        found = iter(torch.autograd.grad(end, [start, *(each for *_, outputs in seen for each in outputs)], gradient))
        gradient.copy_(next(found))
        for key, inputs, outputs in seen:
            parts[key].append(_Trace(inputs, torch.cat([next(found).flatten(0, -2) for _ in outputs], 1)))
        seen.clear()
    return {key: _Trace(*map(torch.cat, zip(*parts.pop(key), strict=True))) for key in list(parts)}


def _summary(job: Job, layer: Layer, traces: _Traces, down: Tensor, with_costs: bool) -> Tensors:
    qkv = traces[QKV, 0].gradients
    values = len(layer.shared["self_attn.v_proj.weight"])
    fold = AttentionFold.choose(layer.shared, job.model.head_size, _scores(qkv)[-values:])
    qkv[:, -values:].div_(fold.v_scales)  # the gradients become those of the folded layer, in the stacked order
    qkv.copy_(_stacked(job, layer.shared, QKV, qkv))
    summary: Tensors = fold._asdict() | {DOWN.name: down}
    summary |= {group.name: output_moments(_evened(traces[group, 0].gradients)) for group in (QKV, OUTPUT)}
    costs = dict.fromkeys(GROUPS, 0.0)
    if with_costs:
        traces[OUTPUT, 0].inputs.mul_(fold.o_scales)
        folded = fold.apply(layer.shared)
        for group in (QKV, OUTPUT):
            costs[group] = _cost(job.stacking.stack(folded, group), traces[group, 0], summary[group.name])

    experts = []
    for number, expert in enumerate(layer.experts):
        expert_fold, scores = _fold_expert(job, expert, traces.get((GATE_UP, number)))
        experts.append(expert_fold._asdict() | {GATE_UP.name: scores})
        if with_costs and (GATE_UP, number) in traces:
            first, last = _folded_traces(job, expert, expert_fold, traces[GATE_UP, number], traces[DOWN, number])
            folded = expert_fold.apply(expert)
            costs[GATE_UP] += _cost(
                job.stacking.stack(folded, GATE_UP), first, job.stacking.join(GATE_UP, list(scores))
            )
            costs[DOWN] += _cost(job.stacking.stack(folded, DOWN), last, down)
    summary |= {name: torch.stack([expert[name] for expert in experts]) for name in experts[0]}
    if with_costs:
        summary["costs"] = torch.tensor(list(costs.values())) / len(qkv)
    return summary


def _fold_expert(job: Job, expert: Tensors, trace: _Trace | None) -> tuple[ExpertFold, Tensor]:
    """Return its fold, and then the scores of gate and of up. The units' gradients hardly go together."""
    if trace is None or len(trace.gradients) < FEWEST_TOKENS:
        gate = up = torch.ones(len(expert["up_proj.weight"]), device=job.decoder.device)
    else:
        gate, up = _scores(trace.gradients).chunk(2)
    fold = ExpertFold.choose(expert, gate, up, linear_up=job.model.family.linear_up)
    return fold, torch.stack([gate, up / fold.up_scales.square()]).index_select(1, fold.unit_order)


def _folded_traces(job: Job, expert: Tensors, fold: ExpertFold, first: _Trace, last: _Trace) -> tuple[_Trace, _Trace]:
    gate, up = first.gradients.chunk(2, 1)
    for units in (gate, up.div_(fold.up_scales), last.inputs.mul_(fold.up_scales)):
        units.copy_(units.index_select(1, fold.unit_order))
    return _Trace(first.inputs, _stacked(job, expert, GATE_UP, first.gradients)), last


def _stacked(job: Job, tensors: Tensors, group: Group, gradients: Tensor) -> Tensor:
    return job.stacking.join(group, list(torch.split(gradients, [len(tensors[key]) for key in group.keys], 1)), 1)


def _evened(gradients: Tensor) -> Tensor:
    """Shrink the largest rows. A few tokens, picked by chance, would otherwise outweigh all the others."""
    sizes = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
    evened: Tensor = gradients * (sizes + 1e-20) ** -_TEMPERING
    return evened


def _scores(gradients: Tensor) -> Tensor:
    """Each output's squared gradients, summed, and drawn towards the others': other text will favour other outputs."""
    squares = [_evened(rows).float().square().sum(0) for rows in torch.split(gradients, _ROWS)]
    return torch.stack(squares).sum(0) ** _TEMPERING


def _cost(weight: Tensor, trace: _Trace, outputs: Tensor) -> float:
    """The divergence that four bits in this matrix alone would bring, summed over its tokens.

    Half of the tokens round, and the others judge.
    """
    weight = weight.float()
    half = len(trace.inputs) // 2
    if half < FEWEST_TOKENS:
        rounded = packed(weight, 4, "search")
    else:
        moments = Moments(weight.shape[1], weight.device)
        moments.add(trace.inputs[:half])
        if (inputs := moments.factor(weight)) is None:
            return math.inf
        rounded = round_matrix(weight, 4, inputs, factor_outputs(outputs))
    error = (weight - rounded).to(trace.inputs.dtype)
    pairs = zip(*(torch.split(part[half:], _ROWS) for part in trace), strict=True)
    changes = torch.cat([(rows @ error.T * slopes).sum(1, dtype=torch.float32) for rows, slopes in pairs])
    return float(changes.square().mean()) / 2 * len(trace.inputs)
