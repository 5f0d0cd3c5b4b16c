"""Mamba's kernels. Each channel has 32 states, which lie side by side."""

import torch
from torch import Tensor

from tt_tensor.mock.golden.table import gives

_STATES = 32


@gives("experimental.hc_sum_reduce")
def sum_of_states(x: Tensor) -> Tensor:
    return torch.unflatten(x, -1, (-1, _STATES)).sum(-1)


@gives("experimental.repeat_and_interleave_eltwise_mul")
def product_for_each_state(a: Tensor, b: Tensor, *, result_shapes: list[tuple[int, ...]]) -> Tensor:
    """`a` may have one value for each state, and `b` one for each channel."""
    width = result_shapes[0][-1]
    return a.tile(width // a.shape[-1]) * b.repeat_interleave(width // b.shape[-1], -1)


@gives("experimental.prefix_scan")
def prefix_scan(a: Tensor, bx: Tensor, h_prev: Tensor) -> Tensor:
    """The kernel leaves the last state in `h_prev`."""
    states = [h_prev[..., 0, :]]
    for decay, added in zip(a.unbind(-2), bx.unbind(-2), strict=True):
        states.append(decay * states[-1] + added)
    h_prev[..., 0, :] = states[-1]
    return torch.stack(states[1:], -2)
