"""What a chip would hold of a matrix."""

import torch
from torch import Tensor

from tt_tensor.api import from_torch, to_torch
from tt_tensor.codec import Rounding
from tt_tensor.spec import bfloat4_b, bfloat8_b

DTYPES = {4: bfloat4_b, 8: bfloat8_b}


def packed(weight: Tensor, bits: int, rounding: Rounding = "ttnn") -> Tensor:
    """Pack `weight`, [output, input], as `tt_transformers` does, and unpack it again."""
    stored = from_torch(weight.to("cpu", torch.bfloat16).T, DTYPES[bits], mesh_mapper=None, rounding=rounding)
    values: Tensor = to_torch(stored, mesh_composer=None)
    return values.T.to(weight.device)
