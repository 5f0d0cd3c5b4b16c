"""MXFP4 as gpt-oss stores it: `NAME_blocks` holds 32 codes in each 16 bytes, and `NAME_scales` their exponents."""

import functools
from collections.abc import Iterator

import numpy as np

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.weights.formats.stored import StoredTensor
from tt_tensor.weights.quantized.scheme import Coding, Quantized, Settings, Tensors, decoded, described
from tt_tensor.weights.weight import Weight, stored_weight

_GROUP = 32


def find(tensors: Tensors, settings: Settings) -> Iterator[Quantized]:
    for key, blocks in tensors.items():
        if key.endswith("_blocks"):
            name = key.removesuffix("_blocks")
            scales = tensors.get(f"{name}_scales")
            yield Quantized(name, [key, scales.key] if scales else [key], functools.partial(_make, blocks, scales))


def _make(blocks: StoredTensor, scales: StoredTensor | None) -> Weight:
    if scales is None:
        raise FormatError(f"its scales, {show(blocks.key.removesuffix('blocks') + 'scales')}, are missing")
    exponents = scales.dtype.name in ("uint8", "float8_e8m0fnu")
    if blocks.dtype != np.uint8 or not exponents or len(scales.shape) < 2 or blocks.shape != (*scales.shape, 16):
        raise FormatError(
            f"MXFP4 has 16 bytes for each byte of scale, but {described(blocks)}, and {described(scales)}"
        )
    *stack, rows, groups = scales.shape
    codes = stored_weight(blocks).reshape(*stack, rows, groups * 16)
    stored = decoded((*stack, rows, groups * _GROUP), Coding("e2m1", 4, (1, _GROUP)), codes, stored_weight(scales))
    return stored.transpose(*range(len(stack)), -1, -2)  # transformers has the inputs before the outputs
