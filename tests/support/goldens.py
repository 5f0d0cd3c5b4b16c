"""What goldens are given, made without ttnn."""

from types import SimpleNamespace

import torch

import tt_tensor as tt
from tt_tensor.mock.golden.held import Held, encoded


def randn(*shape, seed=0):
    """Values that bfloat16 holds, which differ with the shape and the seed."""
    generator = torch.Generator().manual_seed(seed * 7919 + sum(size * (at + 1) for at, size in enumerate(shape)))
    return torch.randn(shape, generator=generator).bfloat16().float()


def held(values, dtype=tt.bfloat16, layout=tt.TILE_LAYOUT, cores=None):
    """With `cores`, the columns are divided among that many."""
    spec = tt.TensorSpec(list(values.shape), dtype, layout, tt.BufferType.L1)
    if cores:
        spec = spec.width_sharded(tt.CoreRangeSet([tt.CoreRange(tt.CoreCoord(0, 0), tt.CoreCoord(cores - 1, 0))]))
    return Held(encoded(values, spec), spec)


def member(name):
    """Stands for a member of one of ttnn's enumerations."""
    return SimpleNamespace(name=name)


def activation(name, *parameters):
    return SimpleNamespace(op_type=member(name), params=parameters)


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def pixels(image):
    """torch's [batch, channels, height, width] as ttnn's [1, 1, pixels, channels]."""
    return image.permute(0, 2, 3, 1).reshape(1, 1, -1, image.shape[1])
