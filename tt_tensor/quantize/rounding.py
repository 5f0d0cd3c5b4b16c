"""Rounding a matrix so that its products change least, which is not the same as rounding each value to the nearest.

With E the error of the weights, [input, output], the divergence is about trace(E.T @ H @ E @ G), for the H and G of
moments.py. Each is U @ D @ U.T for a diagonal D and a unit upper triangular U. The divergence is then a weighted sum of
squares, in each of which one weight stands beside those before it. So the weights are rounded in turn, each to the
value that makes its own square least.
"""

import torch
from torch import Tensor

from tt_tensor.quantize import _native
from tt_tensor.quantize.groups import SHARING
from tt_tensor.quantize.moments import Inputs, factor_outputs
from tt_tensor.threads import get_num_threads

_BAND = 64  # inputs for one call of the C++ loop
_SWEEPS = 2


def round_matrix(weight: Tensor, bits: int, inputs: Inputs, outputs: Tensor) -> Tensor:
    """Round `weight`, [output, input]. `outputs` is G, as `output_moments` gives it or as only its diagonal."""
    # Eight bits leave too little error to be worth more than one plain pass.
    right, importance, sweeps = torch.zeros(len(weight), SHARING), torch.ones(len(weight)), 0
    if bits == 4 and outputs.ndim == 2:
        right, importance = factor_outputs(outputs)
    elif bits == 4:
        importance, sweeps = outputs.cpu(), _SWEEPS

    def round_band(weights: Tensor, targets: Tensor, down: Tensor) -> Tensor:
        arrays = weights.cpu().numpy(), targets.cpu().numpy(), down.cpu().numpy(), right.numpy(), importance.numpy()
        return torch.from_numpy(_native.round_band(*arrays, bits, get_num_threads())).to(weights.device)

    weights = weight.T[inputs.order].contiguous()
    errors, rounded = torch.empty_like(weights), torch.empty_like(weights)
    bands = [slice(start, start + _BAND) for start in range(0, len(weights), _BAND)]
    for band in bands:
        down = inputs.factor[: band.stop, band] / inputs.factor.diagonal()[band]
        targets = weights[band].addmm(down[: band.start].T, errors[: band.start])
        rounded[band] = round_band(weights[band], targets, down[band])
        errors[band] = weights[band] - rounded[band]
    if sweeps:  # each input is rounded again, now against the errors after it too
        moments = inputs.factor @ inputs.factor.T
        for band in bands * sweeps:
            down = moments[:, band] / moments.diagonal()[band]
            rounded[band] = round_band(rounded[band], rounded[band].addmm(down.T, errors), down[band])
            errors[band] = weights[band] - rounded[band]
    del weights, errors
    return rounded[inputs.order.argsort()].T
