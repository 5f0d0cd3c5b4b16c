"""The host ops, on tensors."""

from tt_tensor.api.ops import applying as applying
from tt_tensor.api.ops import printing as printing
from tt_tensor.api.ops.joining import concat
from tt_tensor.api.ops.layouts import clone, has_tile_padding, tilize, to_dtype, to_layout, typecast, untilize
from tt_tensor.api.ops.shapes import permute, reshape, squeeze, transpose, unsqueeze, unsqueeze_to_4D
from tt_tensor.api.ops.sizes import pad, slice

__all__ = [
    "clone",
    "concat",
    "has_tile_padding",
    "pad",
    "permute",
    "reshape",
    "slice",
    "squeeze",
    "tilize",
    "to_dtype",
    "to_layout",
    "transpose",
    "typecast",
    "unsqueeze",
    "unsqueeze_to_4D",
    "untilize",
]
