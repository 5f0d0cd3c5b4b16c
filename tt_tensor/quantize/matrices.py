"""Rounding a matrix so that its products change least, which is not the same as rounding each value to the nearest.

H is the second moments of a projection's inputs, and G those of the gradients at its outputs. Both come from few
tokens, and weights that fit them exactly would fit those tokens alone. So a share of the diagonal is added to each,
which is called damping.

With E the error of the weights, [input, output], the divergence is about trace(E.T @ H @ E @ G). Each of H and G is
U @ D @ U.T for a diagonal D and a unit upper triangular U. The divergence is then a weighted sum of squares, in each of
which one weight stands beside those before it. So the weights are rounded in turn, each to the value that makes its own
square least.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

from tt_tensor.native import _native
from tt_tensor.quantize.groups import SHARING
from tt_tensor.quantize.placement import with_a_usual_height
from tt_tensor.spec.value import ceil_div
from tt_tensor.threads import get_num_threads

FEWEST_TOKENS = 32  # fewer tell nothing of a matrix
_LEAST_DAMPING = 0.1
_INPUT_DAMPING, _OUTPUT_DAMPING = 5, 2  # added to that, times the ratio of channels to tokens
_RETRIES = (1, 10, 100)  # multiples of the damping to try in turn
_LONGEST_RUN = 1024  # outputs whose moments with each other are kept
_STRIP = 512  # rows of H that are multiplied out at once
_BAND = 64  # inputs for one call of the C++ loop
_SWEEPS = 2
_SAMPLE = 512  # tokens on which a matrix's error is measured


class Inputs(NamedTuple):
    """H, damped and with its channels in `order`, is `factor @ factor.T`. The factor is upper triangular."""

    order: Tensor
    factor: Tensor
    dtype: torch.dtype  # that of the inputs, which is precise enough to multiply errors in

    def solve(self, products: Tensor) -> Tensor:
        """Return `products`, [output, input], times the inverse of H."""
        half = torch.linalg.solve_triangular(self.factor.T, products[:, self.order], upper=False, left=False)
        solved: Tensor = torch.linalg.solve_triangular(self.factor, half, upper=True, left=False)
        return solved[:, self.order.argsort()]


class Outputs(NamedTuple):
    """G is U @ D @ U.T. Row i of `unit` is that of U, within the run of output i."""

    unit: Tensor
    diagonal: Tensor
    is_diagonal: bool = False


class Moments:
    """H. It is symmetric, so only the strips on and above its diagonal are multiplied out."""

    def __init__(self, channels: int, device: torch.device) -> None:
        self._upper = torch.zeros(channels, channels, device=device)
        self._tokens = 0
        self._sample = torch.empty(0)

    def add(self, rows: Tensor) -> None:
        if not self._tokens:
            self._sample = with_a_usual_height(rows[:: ceil_div(len(rows), _SAMPLE)].clone())
        self._tokens += len(rows)
        rows = with_a_usual_height(rows)
        for start in range(0, rows.shape[1], _STRIP):
            self._upper[start : start + _STRIP, start:] += rows[:, start : start + _STRIP].T @ rows[:, start:]

    def energies(self, weight: Tensor) -> Tensor:
        """The sum of squares of each output of `weight`, over some of the first rows that were added."""
        return (self._sample @ weight.to(self._sample.dtype).T).square_().sum(0, dtype=torch.float32)

    def factor(self, weight: Tensor) -> Inputs | None:
        """The inputs whose errors cost most come first, since the most others can then make up for them."""
        self._upper.triu_().add_(self._upper.triu(1).T)
        order = (self._upper.diagonal() * weight.square().mean(0)).argsort(descending=True, stable=True)
        factor = _factor(self._upper, order, _LEAST_DAMPING + _INPUT_DAMPING * len(order) / self._tokens)
        return None if factor is None else Inputs(order, factor, self._sample.dtype)


def output_moments(gradients: Tensor) -> Tensor:
    """G, for runs of neighbouring outputs: row i holds output i against the outputs of its run."""
    outputs = gradients.shape[1]
    runs = ceil_div(outputs, _LONGEST_RUN)
    run = SHARING * ceil_div(outputs, SHARING * runs)
    moments = torch.zeros(outputs, run)
    for rows, part in zip(torch.split(moments, run), torch.split(gradients, run, 1), strict=True):
        rows[:, : len(rows)].copy_(part.T @ part)
        rows.diagonal().add_(_OUTPUT_DAMPING * run / len(gradients) * _padding(rows.diagonal()))
    return moments


def factor_outputs(moments: Tensor) -> Outputs:
    """`moments` is from `output_moments`, or only G's diagonal. A run that cannot be factored gets the identity."""
    if moments.ndim == 1:
        return Outputs(torch.zeros(len(moments), SHARING), moments.cpu(), is_diagonal=True)
    outputs, longest = moments.shape
    unit = torch.zeros_like(moments)
    diagonal = torch.ones(outputs)
    for start in range(0, outputs, longest):
        size = min(longest, outputs - start)
        run = slice(start, start + size)
        factor = _factor(moments[run, :size], torch.arange(size), _LEAST_DAMPING)
        if factor is not None:
            unit[run, :size] = factor / factor.diagonal()
            diagonal[run] = factor.diagonal().square()
    return Outputs(unit, diagonal)


def _factor(moments: Tensor, order: Tensor, damping: float) -> Tensor | None:
    """Cholesky's factor of the matrix reversed is, reversed again, the upper triangular one."""
    backwards = order.flip(0)
    damped = moments.index_select(0, backwards).index_select(1, backwards)
    diagonal = damped.diagonal().clone()
    for more in _RETRIES:
        damped.diagonal().copy_(diagonal + more * damping * _padding(diagonal))
        lower, failed = torch.linalg.cholesky_ex(damped)
        if not failed and lower.diagonal().isfinite().all():
            del damped
            upper: Tensor = lower.flip(0, 1)
            return upper
    return None


def _padding(diagonal: Tensor) -> Tensor:
    """The less a channel was used, the less its own diagonal can be trusted."""
    return (diagonal + diagonal.median()) / 2 + 1e-8 * diagonal.mean()


def round_matrix(weight: Tensor, bits: int, inputs: Inputs, outputs: Outputs | None) -> Tensor:
    """Round `weight`, [output, input]. Eight bits leave too little error to be worth more than one plain pass."""
    if bits == 8 or outputs is None:
        outputs = Outputs(torch.zeros(len(weight), SHARING), torch.ones(len(weight)))
    moments = inputs.factor @ inputs.factor.T if outputs.is_diagonal else None

    def round_rows(rows: slice) -> Tensor:
        return _round_rows(weight[rows], bits, inputs, moments, outputs.unit[rows], outputs.diagonal[rows])

    run = outputs.unit.shape[1]
    middle = len(weight) // run // 2 * run
    if weight.device.type == "cpu" or not middle:
        return round_rows(slice(None))
    # Runs pass no error to each other, so the device can multiply for one half while the CPU rounds the other.
    with ThreadPoolExecutor(2) as pool:
        return torch.cat(list(pool.map(round_rows, (slice(middle), slice(middle, None)))))


def _round_rows(
    weight: Tensor, bits: int, inputs: Inputs, moments: Tensor | None, right: Tensor, importance: Tensor
) -> Tensor:
    """With `moments`, which is H, each input is then rounded again, against the errors after it too."""

    def round_band(weights: Tensor, targets: Tensor, down: Tensor) -> Tensor:
        arrays = weights.cpu().numpy(), targets.cpu().numpy(), down.cpu().numpy(), right.numpy(), importance.numpy()
        return torch.from_numpy(_native.round_band(*arrays, bits, get_num_threads())).to(weights.device)

    weights = weight.T.contiguous().index_select(0, inputs.order)
    rounded = torch.empty_like(weights)
    errors = torch.empty_like(weights, dtype=inputs.dtype)
    bands = [slice(start, start + _BAND) for start in range(0, len(weights), _BAND)]
    for band in bands:
        down = inputs.factor[: band.stop, band] / inputs.factor.diagonal()[band]
        targets = weights[band] + down[: band.start].to(errors.dtype).T @ errors[: band.start]
        rounded[band] = round_band(weights[band], targets, down[band])
        errors[band] = weights[band] - rounded[band]
    if moments is not None:
        for band in bands * _SWEEPS:
            down = moments[:, band] / moments.diagonal()[band]
            targets = rounded[band] + down.to(errors.dtype).T @ errors
            rounded[band] = round_band(rounded[band], targets, down[band])
            errors[band] = weights[band] - rounded[band]
    del weights, errors
    return rounded.index_select(0, inputs.order.argsort()).T
