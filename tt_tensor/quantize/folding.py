"""Changes to a layer that keep its function, and let sixteen outputs share an exponent at less cost.

An output of up or v can be scaled, if the next projection's input is scaled back. An MLP's units can be in any order.
A score, below, is the mean squared gradient at an output. Scaled weights become float32, and biases keep their dtype.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tt_tensor.quantize.families import Tensors

_MOST_SCALE = 8.0


class AttentionFold(NamedTuple):
    v_scales: Tensor
    o_scales: Tensor  # the same, repeated for the heads that share a value

    @classmethod
    def choose(cls, shared: Tensors, head_size: int, v_scores: Tensor) -> "AttentionFold":
        v_scales = _scales(shared["self_attn.v_proj.weight"], v_scores)
        sharers = shared["self_attn.o_proj.weight"].shape[1] // len(v_scales)
        return cls(v_scales, v_scales.view(-1, head_size).repeat_interleave(sharers, 0).flatten())

    def apply(self, shared: Tensors) -> Tensors:
        o = {"self_attn.o_proj.weight": shared["self_attn.o_proj.weight"] / self.o_scales}
        return shared | _scaled(shared, "self_attn.v_proj", self.v_scales) | o


class ExpertFold(NamedTuple):
    up_scales: Tensor
    unit_order: Tensor

    @classmethod
    def choose(cls, expert: Tensors, gate_scores: Tensor, up_scores: Tensor, *, linear_up: bool) -> "ExpertFold":
        """Outputs that cannot be scaled, as gate's never can, are put beside those that want a like step."""
        wanted = _wanted_scales(expert["gate_proj.weight"], gate_scores)
        if linear_up:
            return cls(_scales(expert["up_proj.weight"], up_scores), wanted.argsort(stable=True))
        wanted *= _wanted_scales(expert["up_proj.weight"], up_scores)
        return cls(torch.ones_like(wanted), wanted.argsort(stable=True))

    def apply(self, expert: Tensors) -> Tensors:
        folded = expert | _scaled(expert, "up_proj", self.up_scales)
        for key in folded:
            if not key.startswith("down_proj"):
                folded[key] = folded[key].index_select(0, self.unit_order)
        folded["down_proj.weight"] = (expert["down_proj.weight"] / self.up_scales).index_select(1, self.unit_order)
        return folded


def _scaled(tensors: Tensors, name: str, scales: Tensor) -> Tensors:
    scaled = {f"{name}.weight": tensors[f"{name}.weight"] * scales[:, None]}
    if (bias := tensors.get(f"{name}.bias")) is not None:
        scaled[f"{name}.bias"] = (bias * scales).to(bias.dtype)
    return scaled


def _wanted_scales(weight: Tensor, scores: Tensor) -> Tensor:
    """The step of a group grows with the root of its summed variances, and a scaled output's score falls as the square.

    The product of the two sums is least with these scales.
    """
    return ((scores / weight.float().square().mean(1)) ** 0.25).nan_to_num(0.0, posinf=0.0)


def _scales(weight: Tensor, scores: Tensor) -> Tensor:
    wanted = _wanted_scales(weight, scores)
    return torch.where(wanted > 0, wanted / wanted.median(), 1.0).clamp(1 / _MOST_SCALE, _MOST_SCALE)
