"""The rounding loop, and the factors that drive it."""

import numpy as np
import pytest
import torch

import tt_tensor as tt
from support import rounding as reference
from tt_tensor.native import _native
from tt_tensor.quantize.groups import packed
from tt_tensor.quantize.matrices import Moments, factor_outputs, output_moments, round_matrix


def band(inputs, outputs, run, scale=1.0):
    """Values with so few bits that sums of their products are exact in any order."""
    random = np.random.default_rng(outputs)

    def coarse(step, most, *shape):
        return (random.integers(-most, most + 1, shape) * step).astype(np.float32)

    weights = coarse(scale / 64, 200, inputs, outputs)
    feedback = coarse(1 / 8, 1, inputs, inputs), coarse(1 / 8, 1, outputs, run)
    importance = random.uniform(0.1, 3, outputs).astype(np.float32)
    return weights, weights + coarse(scale / 64, 9, inputs, outputs), *feedback, importance


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("inputs", "outputs", "run"), [(1, 16, 16), (5, 48, 16), (9, 80, 32), (3, 64, 64), (2, 16, 48)]
)
def test_the_loop_equals_its_twin(bits, inputs, outputs, run):
    arrays = band(inputs, outputs, run)
    for threads in (1, 3):
        assert np.array_equal(_native.round_band(*arrays, bits, threads), reference.round_band(*arrays, bits))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("outputs", "run"), [(48, 16), (48, 32)])
def test_outputs_that_pass_no_error_are_rounded_as_by_the_twin(bits, outputs, run):
    weights, targets, down, right, importance = band(7, outputs, run)
    arrays = weights, targets, down, np.zeros_like(right), importance
    assert np.array_equal(_native.round_band(*arrays, bits, 2), reference.round_band(*arrays, bits))


@pytest.mark.parametrize(("bits", "dtype"), [(4, tt.bfloat4_b), (8, tt.bfloat8_b)])
@pytest.mark.parametrize("scale", [0.0, 2.0**-130, 2.0**-23, 1.0, 2.0**12])
def test_packing_and_half_floats_keep_every_value(bits, dtype, scale):
    rounded = _native.round_band(*band(32, 64, 32, scale), bits, 1)
    assert rounded.any() == (scale > 2.0**-100)
    for rounding in ("ttnn", "search"):
        assert np.array_equal(tt.to_numpy(tt.from_numpy(rounded, dtype, rounding=rounding)), rounded)
    for half in (torch.bfloat16, torch.float16):
        assert np.array_equal(torch.from_numpy(rounded).to(half).float().numpy(), rounded)


@pytest.mark.parametrize("wrong", range(5))
def test_the_loop_refuses_arrays_that_do_not_fit(wrong):
    arrays = list(band(4, 32, 32))
    arrays[wrong] = arrays[wrong][:-1]
    with pytest.raises(ValueError, match="do not fit"):
        _native.round_band(*arrays, 4, 1)


def correlated(rows, channels, generator):
    mixing = torch.randn(channels, channels, generator=generator) * 0.9 ** torch.arange(channels)[:, None]
    return torch.randn(rows, channels, generator=generator) @ mixing


def test_each_side_of_the_feedback_lowers_the_error_of_products():
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(48, 150, generator=generator)
    inputs, gradients = correlated(8000, 150, generator), correlated(8000, 48, generator)
    moments = Moments(150, weight.device)
    moments.add(inputs)
    factor, outputs = moments.factor(weight), output_moments(gradients)

    def loss(rounded):
        return float((inputs @ (weight - rounded).T * gradients).sum(1).square().mean())

    one_side, both = (round_matrix(weight, 4, factor, factor_outputs(given)) for given in (outputs.diagonal(), outputs))
    assert loss(both) < 0.7 * loss(one_side) < 0.7 * 0.5 * loss(packed(weight, 4, "search"))


def test_moments_from_few_tokens_do_little_harm():
    generator = torch.Generator().manual_seed(0)
    weight, inputs, gradients = (torch.randn(rows, 256, generator=generator) for rows in (256, 64, 64))
    moments = Moments(256, weight.device)
    moments.add(inputs)
    rounded = round_matrix(weight, 4, moments.factor(weight), factor_outputs(output_moments(gradients)))
    assert (weight - rounded).norm() < 1.05 * (weight - packed(weight, 4, "search")).norm()


def test_the_factor_solves_the_damped_moments():
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(900, 600, generator=generator)  # wider than a strip
    moments = Moments(600, rows.device)
    for part in rows.split(500):
        moments.add(part)
    inputs = moments.factor(torch.ones(1, 600))
    back = inputs.order.argsort()
    damped, plain = (inputs.factor @ inputs.factor.T)[back][:, back], rows.T @ rows
    assert (damped.diagonal() > plain.diagonal()).all()
    torch.testing.assert_close(damped.triu(1), plain.triu(1), atol=0.01, rtol=0)
    torch.testing.assert_close(inputs.solve(rows[:5] @ damped), rows[:5], atol=1e-3, rtol=0)
