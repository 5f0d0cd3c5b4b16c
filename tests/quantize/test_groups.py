"""The choice of dtypes, and packing as the loader does."""

import itertools

import numpy as np
import pytest
import torch

import tt_tensor as tt
from tt_tensor.quantize import groups
from tt_tensor.quantize.groups import GROUPS, packed


@pytest.mark.parametrize("bits", [4.5, 4.6, 5.5, 6.5, 7.3, 8.4, 8.5, 16])
def test_the_choice_keeps_to_the_budget_and_is_near_the_best(bits):
    sizes, costs = [5, 3, 16, 8], np.random.default_rng(0).uniform(1, 9, (3, 4))
    precision = groups.within_budget(bits, [sizes] * 3, costs.tolist())
    chosen = np.array([[layer[group.name] == 4 for group in GROUPS] for layer in precision])
    every = np.array(list(itertools.product([0, 1], repeat=12))).reshape(-1, 3, 4)
    fitting = every[8.5 - 4 * (every * sizes).sum((1, 2)) / (3 * sum(sizes)) <= bits]
    assert groups.mean_bits(precision, [sizes] * 3) == pytest.approx(
        8.5 - 4 * (chosen * sizes).sum() / (3 * sum(sizes))
    )
    assert groups.mean_bits(precision, [sizes] * 3) <= bits
    assert (chosen * costs).sum() <= 1.1 * (fitting * costs).sum((1, 2)).min()


def test_the_callers_mapper_changes_nothing():
    weight = torch.linspace(-1, 1, 24 * 32).reshape(24, 32)
    wanted = packed(weight, 4)
    with tt.distribute(tt.ShardTensorToMesh(tt.MeshShape(1, 2), dim=1)):
        assert torch.equal(packed(weight, 4), wanted)
