"""Choosing tokens and experts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tt_tensor.mock.findings import note_once
from tt_tensor.mock.golden.table import gives

_USERS = 32
_CANDIDATES = 32
_KEEP_SEED = 0xFFFFFFFF

# A chip has a generator for each user. Ours are of another kind, and leave torch's own alone.
_generators = [np.random.default_rng(user) for user in range(_USERS)]


@gives("topk", ignores="sorted")
def topk(
    x: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    *,
    indices_tensor: Tensor | None = None,
    stable: bool = False,
) -> tuple[Tensor, Tensor]:
    """ttnn's own golden compares every value with every winner, which takes longer than the rest of a model."""
    if stable:
        indices = x.argsort(dim=dim, descending=largest, stable=True).narrow(dim, 0, k)
    else:
        indices = x.topk(k, dim, largest).indices
    return x.gather(dim, indices), indices if indices_tensor is None else indices_tensor.gather(dim, indices)


@gives("moe")
def weight_of_first_expert(scores: Tensor, expert_mask: Tensor, topk_mask: Tensor, k: int) -> Tensor:
    best, experts = (scores + expert_mask[..., :1, :]).topk(k)
    return ((best + topk_mask[..., :1, :]).softmax(-1) * (experts == 0)).sum(-1, keepdim=True)


@gives("manual_seed", across_chips=True)
def manual_seed(
    seeds: int | list[Tensor], *, user_ids: int | list[Tensor] | None = None, chips: Sequence[object] = ()
) -> list[tuple[None]]:
    """Its result means nothing."""

    def numbers(given: int | list[Tensor]) -> list[int]:
        return [given] if isinstance(given, int) else given[0].flatten().tolist()

    users = range(_USERS) if user_ids is None else numbers(user_ids)
    _reseed(users, numbers(seeds))
    return [(None,)] * len(chips)


def _reseed(users: Sequence[int], seeds: Sequence[int]) -> None:
    for user, seed in zip(users, np.broadcast_to(seeds, len(users)), strict=True):
        if seed != _KEEP_SEED:
            _generators[user] = np.random.default_rng(seed)


@gives("sampling", across_chips=True)
def sampling(
    scores: list[Tensor],
    tokens: list[Tensor],
    k: list[Tensor],
    p: list[Tensor],
    temp: list[Tensor],
    *,
    seed: int | None = None,
) -> list[Tensor]:
    """Chips draw the same numbers, so that those with the same scores choose the same tokens."""
    if seed:
        _reseed(range(_USERS), [seed])
    draws = torch.tensor([generator.random() for generator in _generators])
    return [_sampled(*on_chip, draws) for on_chip in zip(scores, tokens, k, p, temp, strict=True)]


def _sampled(scores: Tensor, tokens: Tensor, k: Tensor, p: Tensor, temp: Tensor, draws: Tensor) -> Tensor:
    """Of each user's best k, as many count as it takes to pass the probability p. `temp` is 1 / temperature."""
    scores, tokens = scores.flatten(0, -2), tokens.flatten(0, -2)
    k, p, temp, draws = (each.flatten()[: len(scores), None] for each in (k, p, temp, draws))
    best, places = (part[:, :_CANDIDATES] for part in scores.sort(dim=-1, descending=True, stable=True))
    chances = (best * temp).masked_fill(torch.arange(_CANDIDATES) >= k.clamp_min(1), -torch.inf).softmax(-1)
    chances[:, 1:] *= chances.cumsum(-1)[:, :-1] <= p
    if chances[:, 1:].any():
        note_once("caveat", text="ttnn.sampling drew its tokens from the right distribution, but not as a chip would")
    passed = chances.cumsum(-1) > draws * chances.sum(-1, keepdim=True)
    return tokens.gather(-1, places.gather(-1, passed.int().argmax(-1, keepdim=True)))


@gives("moe_routing_remap", ignores="cluster_axis", across_chips=True)
def share_out_experts(weights: list[Tensor], non_zero_weight_size: int, expert_parallel_size: int) -> list[Tensor]:
    """Each chip keeps an equal share of the chosen experts, in their order."""
    share = non_zero_weight_size // expert_parallel_size
    return [each * (((each != 0).cumsum(-1) - 1) // share == chip) for chip, each in enumerate(weights)]
