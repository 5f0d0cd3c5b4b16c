"""Changes to a layer that keep its function, and let sixteen outputs share an exponent at less cost.

An output of up or v can be scaled, if the next projection's input is scaled back. The MLP's units can be in any order.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tt_tensor.quantize.decoder import Layer

_MOST_SCALE = 8.0


class Fold(NamedTuple):
    v_scales: Tensor
    o_scales: Tensor  # the same, repeated for the heads that share a value
    up_scales: Tensor
    unit_order: Tensor


def choose_fold(layer: Layer, head_size: int, v_scores: Tensor, gate_scores: Tensor, up_scores: Tensor) -> Fold:
    """A score is the mean squared gradient at an output."""
    v_scales = _scales(layer["self_attn.v_proj.weight"], v_scores)
    sharers = layer["self_attn.o_proj.weight"].shape[1] // len(v_scales)
    o_scales = v_scales.view(-1, head_size).repeat_interleave(sharers, 0).flatten()
    # Gate cannot be scaled, so its outputs that want a like step are put side by side.
    order = _wanted_scales(layer["mlp.gate_proj.weight"], gate_scores).argsort(stable=True)
    return Fold(v_scales, o_scales, _scales(layer["mlp.up_proj.weight"], up_scores), order)


def apply_fold(layer: Layer, fold: Fold) -> Layer:
    """The weights that it scales come as float32, and biases in the dtype that they had."""
    folded = dict(layer)
    for part in ("weight", "bias"):
        if (key := f"self_attn.v_proj.{part}") in layer:
            folded[key] = (layer[key].t() * fold.v_scales).t()
        if (key := f"mlp.up_proj.{part}") in layer:
            folded[key] = (layer[key].t() * fold.up_scales).t()[fold.unit_order]
        if (key := f"mlp.gate_proj.{part}") in layer:
            folded[key] = layer[key][fold.unit_order]
    folded["self_attn.o_proj.weight"] = layer["self_attn.o_proj.weight"] / fold.o_scales
    folded["mlp.down_proj.weight"] = (layer["mlp.down_proj.weight"] / fold.up_scales)[:, fold.unit_order]
    return folded | {key: folded[key].to(layer[key].dtype).contiguous() for key in layer if key.endswith(".bias")}


def _wanted_scales(weight: Tensor, scores: Tensor) -> Tensor:
    """The step of a group grows with the root of its summed variances, and a scaled output's score falls as the square.

    The product of the two sums is least with these scales.
    """
    return ((scores / weight.float().square().mean(1)) ** 0.25).nan_to_num(0.0, posinf=0.0)


def _scales(weight: Tensor, scores: Tensor) -> Tensor:
    wanted = _wanted_scales(weight, scores)
    return torch.where(wanted > 0, wanted / wanted.median(), 1.0).clamp(1 / _MOST_SCALE, _MOST_SCALE)
