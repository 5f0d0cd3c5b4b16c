"""MXFP8: fp8 weights with a power of two, stored as one byte, for each 32 columns."""

from collections.abc import Iterator

from tt_tensor.weights.quantized import fp8
from tt_tensor.weights.quantized.scheme import Quantized, Settings, Tensors


def find(tensors: Tensors, settings: Settings) -> Iterator[Quantized]:
    return fp8.find(tensors, {**settings, "weight_block_size": settings.get("weight_block_size") or [1, 32]})
