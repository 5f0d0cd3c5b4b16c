"""The plain twin of quantize's C++ rounding loop."""

import numpy as np
from numpy.typing import NDArray

from tt_tensor.quantize.groups import SHARING

Floats = NDArray[np.float32]


def round_band(weights: Floats, targets: Floats, down: Floats, right: Floats, importance: Floats, bits: int) -> Floats:
    """Round `targets`, [input, output], a group at a time. `down` and `right` pass each error to later values."""
    outputs, run = right.shape
    across = np.zeros((outputs, outputs), np.float32)
    for start in range(0, outputs, run):
        across[start : start + run, start : start + run] = right[start : start + run, : outputs - start]
    across = np.triu(across, 1)

    rounded = np.zeros_like(weights)
    for row in range(len(weights)):
        target = targets[row] + down[:row, row] @ (weights - rounded)[:row]
        for start in range(0, outputs, SHARING):
            group = slice(start, start + SHARING)
            wanted = target[group] + (target - rounded[row])[:start] @ across[:start, group]
            top_bit = 2.0 ** np.floor(np.log2(max(float(np.abs(wanted).max()), 2.0**-24)))
            steps = (max(top_bit / 2 ** (bits - 2) * choice, 2.0**-24) for choice in (1, 0.5, 2, 0.25))
            trials = [_trial(target[group], wanted, across[group, group], step, bits) for step in steps]
            rounded[row, group] = min(trials, key=lambda trial: importance[group] @ trial[1] ** 2)[0]
    return rounded


def _trial(target: Floats, wanted: Floats, across: Floats, step: float, bits: int) -> tuple[Floats, Floats]:
    """The group's values with this step, and by how much each missed."""
    most = 2 ** (bits - 1) - 1
    values, misses = np.zeros((2, SHARING), np.float32)
    for at in range(SHARING):
        value = wanted[at] + (target - values)[:at] @ across[:at, at]
        values[at] = np.clip(np.rint(value / step), -most, most) * step
        misses[at] = value - values[at]
    return values, misses
