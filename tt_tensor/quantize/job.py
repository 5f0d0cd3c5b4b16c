"""What the steps of one run share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tt_tensor.quantize.decoder import Decoder
from tt_tensor.quantize.model import Model
from tt_tensor.quantize.stacking import Stacking
from tt_tensor.quantize.workspace import Workspace

_TOKENS_AT_ONCE = 2048


class Job(NamedTuple):
    model: Model
    decoder: Decoder
    stacking: Stacking
    work: Workspace
    seed: int
    progress: Callable[[str, int, int], None]


def batches(passages: Tensor) -> tuple[Tensor, ...]:
    """Views of a few passages each, of an array that is [passage, position, ...]."""
    return torch.split(passages, max(_TOKENS_AT_ONCE // passages.shape[1], 1))
