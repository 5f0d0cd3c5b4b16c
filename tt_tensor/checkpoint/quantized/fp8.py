"""fp8 weights, which a checkpoint stores beside a scale for each block of values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tt_tensor.arguments import show
from tt_tensor.checkpoint.documents import is_whole
from tt_tensor.checkpoint.sources.stored import Array, Stored
from tt_tensor.checkpoint.weight import Weight, tagged
from tt_tensor.errors import FormatError

# Despite the first one's name, both multiply.
_SUFFIXES = ("_scale_inv", "_scale")
_USUAL_BLOCK = (128, 128)


def is_fp8(tensor: Stored) -> bool:
    return tensor.dtype.itemsize == 1 and tensor.dtype.name in ("float8_e4m3fn", "float8_e5m2")


def scale_of(tensor: Stored, tensors: Mapping[str, Stored]) -> Stored | None:
    keys = (tensor.key + suffix for suffix in _SUFFIXES) if is_fp8(tensor) else ()
    return next((tensors[key] for key in keys if key in tensors), None)


def scaled(tensor: Stored, scale: Stored | None, config: Mapping[str, Any]) -> Weight:
    """Return the float32 weight that an fp8 tensor and its scales stand for."""
    values = Weight._of(tensor).astype(np.float32)
    stated = _stated_block(config)
    if scale is None:
        if stated and len(tensor.shape) >= 2:
            raise FormatError(f"it is fp8, but its scales, {show(tensor.key + _SUFFIXES[0])}, are missing")
        return values
    scales = Weight._of(scale).astype(np.float32)
    if all(size == 1 for size in scale.shape):
        return Weight(tensor.shape, np.float32, _scale, values, scales.reshape(()))
    return Weight(tensor.shape, np.float32, _scale_blocks, values, scales, _block(tensor.shape, scale.shape, stated))


def _stated_block(config: Mapping[str, Any]) -> tuple[int, ...] | None:
    quantization = config.get("quantization_config")
    block = quantization.get("weight_block_size") if isinstance(quantization, dict) else None
    if block is not None and not (isinstance(block, list) and len(block) == 2 and all(is_whole(n, 1) for n in block)):
        raise FormatError(f"config.json has the weight_block_size {show(block)}; it must be two positive integers")
    return None if block is None else tuple(block)


def _block(shape: tuple[int, ...], counts: tuple[int, ...], stated: tuple[int, ...] | None) -> tuple[int, ...]:
    """The height and width of a block. Those at the far edges may be partial."""
    if len(shape) == len(counts) >= 2 and shape[:-2] == counts[:-2] and all(counts) and all(shape):
        even = tuple(max(size // count, 1) for size, count in zip(shape[-2:], counts[-2:], strict=True))
        for block in [stated] if stated else [_USUAL_BLOCK, even]:
            if all(-(-size // side) == count for size, side, count in zip(shape[-2:], block, counts[-2:], strict=True)):
                return tuple(map(min, block, shape[-2:]))
    raise FormatError(
        f"scales of shape {list(counts)} do not cover its shape {list(shape)} in blocks of "
        f"{list(stated or _USUAL_BLOCK)}; set quantization_config.weight_block_size in config.json"
    )


@tagged("scale")
def _scale(weight: Weight, scale: Weight) -> Array:
    values = weight.read()
    values *= scale.read()
    return values


@tagged("scale_blocks")
def _scale_blocks(weight: Weight, scales: Weight, block: tuple[int, int]) -> Array:
    values, (height, width) = weight.read(), block
    *batch, rows, columns = values.shape
    by_band = scales.read()[..., None, :]
    if by_band.shape[-1] > 1:
        by_band = by_band.repeat(width, axis=-1)[..., :columns]
    bands = rows // height
    whole = values[..., : bands * height, :].reshape(*batch, bands, height, columns)  # splitting an axis never copies
    whole *= by_band[..., :bands, :, :]
    values[..., bands * height :, :] *= by_band[..., -1, :, :]
    return values
