"""How much each projection's outputs matter: one pass forward and one back, a layer at a time.

The gradients are those of the log-probability of tokens that the model draws itself. Their second moments are then
the Fisher information, which is the curvature of the divergence.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tt_tensor.quantize.calibration import draw
from tt_tensor.quantize.decoder import Layer, apply_fold, choose_fold
from tt_tensor.quantize.groups import BLOCKS, DOWN, GATE_UP, GROUPS, OUTPUT, QKV, Group
from tt_tensor.quantize.matrices import Moments, output_moments, round_matrix
from tt_tensor.quantize.workspace import Job, Tensors, batches

_TEMPERING = 0.75  # the power with which `_evened` and `_scores` flatten their sizes
_ROWS = 256  # tokens at once


class _Trace(NamedTuple):
    """A group's inputs, and the gradients at its stacked outputs, with a row for each token."""

    inputs: Tensor
    gradients: Tensor


def survey(job: Job, tokens: Tensor, *, with_costs: bool) -> None:
    """Save, as survey-N, each layer's fold, its groups' output moments, and what four bits would cost in each."""
    model, decoder = job.model, job.decoder
    missing = [index for index in range(model.depth) if not job.work.has(f"survey-{index}")]
    if not missing:
        return
    hidden = job.work.scratch((model.depth + 1, *tokens.shape, model.width), torch.float32)
    hidden[0] = model.embed(tokens)
    for index in range(model.depth):
        layer = decoder.place(model.layer(index))
        for before, after in zip(batches(hidden[index]), batches(hidden[index + 1]), strict=True):
            after.copy_(decoder.run(layer, before.to(decoder.device)))
        job.progress("Surveying", index + 1, 2 * model.depth)
    gradients = _output_gradients(job, hidden[-1])
    for index in reversed(range(model.depth)):
        layer = decoder.place(model.layer(index))
        traces = _trace(job, layer, hidden[index], gradients)
        if index in missing:
            job.work.save(f"survey-{index}", _summary(job, layer, traces, with_costs))
        del traces
        job.progress("Surveying", 2 * model.depth - index, 2 * model.depth)


def _output_gradients(job: Job, hidden: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(job.seed + 1)
    norm, head = job.model.head(job.decoder)
    gradients = torch.empty(hidden.shape, device=job.decoder.device)
    for passage, gradient in zip(hidden, gradients, strict=True):
        passage = passage.to(head.device).detach().requires_grad_()
        with torch.enable_grad():
            normed = job.decoder.norm(passage, norm)
        logits = normed @ head.T
        surprise = logits.softmax(-1) @ head - head[draw(logits, generator)]
        gradient.copy_(torch.autograd.grad(normed, passage, surprise)[0])
    return gradients


def _trace(job: Job, layer: Layer, hidden: Tensor, gradients: Tensor) -> dict[Group, _Trace]:
    """Also takes `gradients` from the layer's output back to its input, in place."""
    decoder = job.decoder
    traces = {}
    for group in GROUPS:
        outputs, inputs = job.model.shape_of(group)
        arrays = (gradients.new_empty(*hidden.shape[:2], size, dtype=decoder.dtype) for size in (inputs, outputs))
        traces[group] = _Trace(*arrays)
    for number, (start, gradient) in enumerate(zip(batches(hidden), batches(gradients), strict=True)):
        state = start = start.to(decoder.device).detach().requires_grad_()
        seen: dict[Group, tuple[Tensor, list[Tensor]]] = {}
        with torch.enable_grad():
            for block in BLOCKS:
                normed = decoder.norm(state, layer[f"{block.norm}.weight"])
                projected = decoder.project(layer, block.first, normed)
                inner = decoder.mix(layer, block, projected)
                added = decoder.project(layer, block.last, inner)
                state = state + added[0]
                seen |= {block.first: (normed, projected), block.last: (inner, added)}
        wanted = [start, *(output for _, results in seen.values() for output in results)]
        found = iter(torch.autograd.grad(state, wanted, gradient))
        gradient.copy_(next(found))
        for group, (read, results) in seen.items():
            batches(traces[group].inputs)[number].copy_(read)
            batches(traces[group].gradients)[number].copy_(job.stacking.join(group, [next(found) for _ in results], -1))
    return {group: _Trace(*(array.flatten(0, 1) for array in trace)) for group, trace in traces.items()}


def _summary(job: Job, layer: Layer, traces: dict[Group, _Trace], with_costs: bool) -> Tensors:
    values = len(layer["self_attn.v_proj.weight"])
    gate, up = _scores(traces[GATE_UP].gradients).chunk(2)
    fold = choose_fold(layer, job.model.head_size, _scores(traces[QKV].gradients)[-values:], gate, up)
    # The traces become those of the folded layer.
    traces[QKV].gradients[:, -values:].div_(fold.v_scales)
    traces[OUTPUT].inputs.mul_(fold.o_scales)
    summary: Tensors = fold._asdict()
    summary |= {group.name: output_moments(_evened(traces[group].gradients)) for group in (QKV, OUTPUT, DOWN)}
    # The gradients of the MLP's units hardly go together, so their scores are all that is kept.
    summary[GATE_UP.name] = torch.cat([gate[fold.unit_order], (up / fold.up_scales.square())[fold.unit_order]])
    if with_costs:
        gate, up = traces[GATE_UP].gradients.chunk(2, 1)
        for units in (gate, up.div_(fold.up_scales), traces[DOWN].inputs.mul_(fold.up_scales)):
            units.copy_(units.gather(1, fold.unit_order.expand_as(units)))
        folded = apply_fold(layer, fold)
        costs = [_cost(job.stacking.stack(folded, group), traces[group], summary[group.name]) for group in GROUPS]
        summary["costs"] = torch.tensor(costs)
    return summary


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
    """The divergence that four bits in this group alone would bring. Half of the tokens round, and the others judge."""
    fitting, judging = trace.inputs.chunk(2)
    gradients = trace.gradients.chunk(2)[1]
    moments = Moments(weight.shape[1], weight.device)
    moments.add(fitting)
    if (inputs := moments.factor(weight)) is None:
        return math.inf
    error = (weight - round_matrix(weight, 4, inputs, outputs)).to(judging.dtype)
    pairs = zip(torch.split(judging, _ROWS), torch.split(gradients, _ROWS), strict=True)
    changes = torch.cat([(rows @ error.T * slopes).sum(1, dtype=torch.float32) for rows, slopes in pairs])
    return float(changes.square().mean()) / 2
