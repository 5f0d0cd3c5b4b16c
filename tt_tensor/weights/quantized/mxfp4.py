"""MXFP4 as gpt-oss stores it: `NAME_blocks` holds 32 codes in each 16 bytes, and `NAME_scales` their exponents."""

import functools
from collections.abc import Iterator

import numpy as np

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.weights.formats.stored import Stored
from tt_tensor.weights.quantized.scheme import Coding, Decoded, Parts, Quantized, Settings, Tensors, described
from tt_tensor.weights.weight import Weight

_GROUP = 32


def find(tensors: Tensors, settings: Settings) -> Iterator[Quantized]:
    for key, blocks in tensors.items():
        if key.endswith("_blocks"):
            name = key.removesuffix("_blocks")
            scales = tensors.get(f"{name}_scales")
            yield Quantized(name, [key, scales.key] if scales else [key], functools.partial(_make, blocks, scales))


def _make(blocks: Stored, scales: Stored | None) -> Weight:
    if scales is None:
        raise FormatError(f"its scales, {show(blocks.key.removesuffix('blocks') + 'scales')}, are missing")
    exponents = scales.dtype.name in ("uint8", "float8_e8m0fnu")
    if blocks.dtype != np.uint8 or not exponents or len(scales.shape) < 2 or blocks.shape != (*scales.shape, 16):
        raise FormatError(
            f"MXFP4 has 16 bytes for each byte of scale, but {described(blocks)}, and {described(scales)}"
        )
    *stack, rows, groups = scales.shape
    parts = Parts(Weight._of(blocks).reshape(*stack, rows, groups * 16), Weight._of(scales))
    stored = Decoded((*stack, rows, groups * _GROUP), Coding("e2m1", 4, (1, _GROUP)), parts)
    return stored.transpose(*range(len(stack)), -1, -2)  # transformers has the inputs before the outputs
