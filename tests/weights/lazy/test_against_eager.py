"""Drawn programs, run on lazy tensors and on ordinary ones. Every tensor must end with the same bits and layout."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from tt_tensor.checkpoint import Checkpoint

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int32, torch.uint8, torch.bool]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    draw = torch.Generator().manual_seed(0)
    weights = {str(dtype): (torch.rand(4, 6, 8, generator=draw) * 9 + 1).to(dtype) for dtype in DTYPES}
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(weights, path)
    return Checkpoint(path), weights


def dim(x, n):
    return n % max(x.ndim, 1)


def corner(x):
    return x[(slice(1),) * x.ndim]


# Each takes two tensors and a number. An error counts as a result.
STEPS = [
    lambda x, y, n: x.transpose(0, dim(x, n)),
    lambda x, y, n: x.select(dim(x, n), n // 3 % 2),
    lambda x, y, n: x.movedim(dim(x, n), 0)[1 :: n % 2 + 1],
    lambda x, y, n: x.chunk(2, dim(x, n))[-1],
    lambda x, y, n: x.flatten(dim(x, n))[..., n:],
    lambda x, y, n: x.reshape(n % 4 + 1, -1),
    lambda x, y, n: x.view(-1, 2),
    lambda x, y, n: x.view(torch.uint8)[..., n % 3 :: 3],
    lambda x, y, n: x.expand(2, *x.shape),
    lambda x, y, n: x.diagonal(),
    lambda x, y, n: x.contiguous(),
    lambda x, y, n: x.clone(),
    lambda x, y, n: x.to(DTYPES[n % len(DTYPES)]),
    lambda x, y, n: torch.cat([x, x.double(), x], dim(x, n)),
    lambda x, y, n: torch.cat([x, y], dim(x, n)),
    lambda x, y, n: torch.stack([x, torch.ones(x.shape), x.flip(0)], n % (x.ndim + 1)),
    lambda x, y, n: F.pad(x, (n % 3 - 1, 1), value=n % 2),
    lambda x, y, n: x.roll(n, dim(x, n)),
    lambda x, y, n: x[[1, 0]],
    lambda x, y, n: x.index_select(dim(x, n), torch.tensor([n % 5, 0])),
    lambda x, y, n: x * y,
    lambda x, y, n: x - corner(y),
    lambda x, y, n: x * (n / 7),
    lambda x, y, n: torch.where(x > n, x, corner(y)),
    lambda x, y, n: x.sigmoid(),
    lambda x, y, n: x.sum(dim(x, n)),
    lambda x, y, n: x.add_(1),
    lambda x, y, n: x.mul_(corner(y).clone()),
    lambda x, y, n: x[:1].fill_(n),
    lambda x, y, n: x.copy_(corner(y).clone()),
    lambda x, y, n: x.cumsum_(0),
    lambda x, y, n: x.detach().transpose_(0, -1),
    lambda x, y, n: copy.copy(x),
    lambda x, y, n: copy.deepcopy(x),
]


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except (RuntimeError, IndexError, TypeError):
        return None


def assert_alike(lazy, eager):
    assert (lazy is None) == (eager is None)
    if eager is not None:
        assert (lazy.dtype, lazy.shape, lazy.is_contiguous()) == (eager.dtype, eager.shape, eager.is_contiguous())
        values = torch.empty(eager.shape, dtype=eager.dtype).copy_(lazy)
        torch.testing.assert_close(values, eager, rtol=0, atol=0, equal_nan=True)


# Small numbers name the latest tensors, so that the steps build on each other.
LATEST = st.sampled_from([0, 0, 0, 0, 1, 2, 3, 5, 8])


@settings(max_examples=120, deadline=None, database=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, len(STEPS) - 1), LATEST, LATEST, st.integers(0, 11)), min_size=4, max_size=12))
def test_any_program_leaves_every_tensor_as_torch_does(model, program):
    source, weights = model
    state = source.state_dict()
    pools = [state[key] for key in reversed(weights)], [weights[key].clone() for key in reversed(weights)]
    for step, x, y, number in program:
        lazy, eager = (outcome(STEPS[step], pool[~(x % len(pool))], pool[~(y % len(pool))], number) for pool in pools)
        assert (lazy is None) == (eager is None)
        if eager is not None:
            pools[0].append(lazy)
            pools[1].append(eager)
    for lazy, eager in zip(*pools, strict=True):
        assert_alike(lazy, eager)


@pytest.mark.parametrize("name", ["sub", "div", "pow", "ldexp", "xlogy", "maximum", "bitwise_and", "lerp", "add_"])
def test_each_pair_of_dtypes_gives_torchs_dtype_or_its_error(model, name):
    def call(weights, first, second, index):
        weight = (0.5,) if name == "lerp" else ()
        return getattr(weights[first][0, 0].clone(), name)(weights[second][index], *weight)

    source, weights = model
    state = source.state_dict()
    for case in itertools.product(weights, weights, [(0, 0), (0, 0, 0)]):
        assert_alike(outcome(call, state, *case), outcome(call, weights, *case))
