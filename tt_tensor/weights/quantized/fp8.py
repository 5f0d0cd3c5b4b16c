"""fp8 weights, beside a scale for the tensor, for each row or for each block, and DeepSeek's FP4 experts."""

import functools
from collections.abc import Iterator

import numpy as np

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.weights.documents import is_whole
from tt_tensor.weights.formats.stored import StoredTensor
from tt_tensor.weights.quantized.scheme import WHOLE, Coding, Quantized, Settings, Tensors, decoded, described
from tt_tensor.weights.weight import Weight, stored_weight

# Despite the first one's name, all multiply. The suffixes follow any key, and the names stand beside a `weight`.
SUFFIXES = ("_scale_inv", "_scale")
_NAMES = ("scale", "qscale_weight", "scale_weight")
_USUAL_BLOCK = (128, 128)
_FP4_GROUP = 32


def find(tensors: Tensors, settings: Settings) -> Iterator[Quantized]:
    for key, tensor in tensors.items():
        if is_fp8(tensor):
            scale = scale_of(key, tensors)
            make = functools.partial(_make, tensor, scale, settings)
        elif settings.get("expert_dtype") == "fp4" and _is_packed_expert(tensor):
            scale = scale_of(key, tensors)
            make = functools.partial(_fp4_expert, tensor, scale)
        else:
            continue
        yield Quantized(key, [key, scale.key] if scale else [key], make)


def is_fp8(tensor: StoredTensor) -> bool:
    return tensor.dtype.itemsize == 1 and tensor.dtype.type.__name__.startswith(("float8_e4", "float8_e5", "float8_e3"))


def scale_of(key: str, tensors: Tensors) -> StoredTensor | None:
    keys = [key + suffix for suffix in SUFFIXES]
    if key.rpartition(".")[2] == "weight":
        keys += [key.removesuffix("weight") + name for name in _NAMES]
    return next((tensors[key] for key in keys if key in tensors), None)


def unscaled(tensor: StoredTensor) -> Weight:
    """The tensor's own values. fp8, in which NumPy computes poorly, is widened."""
    if not is_fp8(tensor):
        return stored_weight(tensor)
    coding = Coding(tensor.dtype.name, 8, (WHOLE, WHOLE))
    return decoded(tensor.shape, coding, stored_weight(tensor))


def scaled(
    tensor: StoredTensor, scale: StoredTensor, block: tuple[int, ...] | None, counts: tuple[int, ...] = ()
) -> Weight:
    """With no `block`, the shape of the scales tells what each is for. `counts` is a shape to take in its place."""
    shape = (1, 1, *tensor.shape)[-max(len(tensor.shape), 2) :]
    counts = _counts(shape, counts or scale.shape)
    block = _block(shape, counts, block)
    return decoded(
        tensor.shape, Coding(tensor.dtype.name, 8, block), stored_weight(tensor), stored_weight(scale).reshape(counts)
    )


def stated_block(settings: Settings, name: str = "weight_block_size") -> tuple[int, ...] | None:
    block = settings.get(name)
    if block is not None and not (isinstance(block, list) and len(block) == 2 and all(is_whole(n, 1) for n in block)):
        raise FormatError(f"config.json has the {name} {show(block)}; it must be two positive integers")
    return None if block is None else tuple(block)


def _make(tensor: StoredTensor, scale: StoredTensor | None, settings: Settings) -> Weight:
    block = stated_block(settings)
    has_method = "quant_method" in settings
    if scale is None:
        if (block or has_method) and len(tensor.shape) >= 2:
            raise FormatError(f"it is fp8, but its scales, {show(tensor.key + SUFFIXES[0])}, are missing")
        return unscaled(tensor)
    if scale.dtype.kind in "biu" and not (scale.dtype == np.uint8 and has_method):
        raise FormatError(f"{described(scale)}, and no quantization_config in config.json says what such scales mean")
    return scaled(tensor, scale, block)


def _is_packed_expert(tensor: StoredTensor) -> bool:
    is_bytes = tensor.dtype.name in ("int8", "uint8") and len(tensor.shape) >= 2
    return is_bytes and "expert" in tensor.key and tensor.key.endswith(("weight", "proj"))


def _fp4_expert(codes: StoredTensor, scale: StoredTensor | None) -> Weight:
    """MXFP4 under the names of fp8: two codes to a byte, and a scale for each 32 columns."""
    if scale is None:
        raise FormatError("config.json has the expert_dtype 'fp4', but the scales of this expert are missing")
    *rows, width = codes.shape
    is_scale = scale.dtype == np.uint8 or scale.dtype.kind not in "biu"
    if not is_scale or scale.shape != (*rows, 2 * width / _FP4_GROUP):
        raise FormatError(f"FP4 experts have a scale for each 16 bytes, but {described(codes)}, and {described(scale)}")
    return decoded((*rows, 2 * width), Coding("e2m1", 4, (1, _FP4_GROUP)), stored_weight(codes), stored_weight(scale))


def _counts(shape: tuple[int, ...], stored: tuple[int, ...]) -> tuple[int, ...]:
    """The scales' shape at the weight's rank. Scales of a lower rank go with the first dimensions, such as rows."""
    if set(stored) <= {1}:
        return (1,) * len(shape)
    return stored + (1,) * (len(shape) - len(stored)) if stored == shape[: len(stored)] else stored


def _block(shape: tuple[int, ...], counts: tuple[int, ...], stated: tuple[int, ...] | None) -> tuple[int, int]:
    spreads = [count in (1, size) for size, count in zip(shape, counts, strict=False)]
    if len(shape) == len(counts) and all(spreads[:-2]) and all(counts):
        even = tuple(max(size // count, 1) for size, count in zip(shape[-2:], counts[-2:], strict=True))
        candidates = [stated or _USUAL_BLOCK]
        if all(spreads) or not stated:
            candidates.append(even)
        for block in candidates:
            sides = zip(shape[-2:], block, counts[-2:], strict=True)
            if all(max(-(-size // side), 1) == count for size, side, count in sides):
                return min(block[0], shape[-2]), min(block[1], shape[-1])
    raise FormatError(
        f"scales of shape {list(counts)} do not cover its shape {list(shape)} in blocks of "
        f"{list(stated or _USUAL_BLOCK)}; set quantization_config.weight_block_size in config.json"
    )
