"""compressed-tensors: integers of up to eight bits, fp8, MXFP8, MXFP4 and NVFP4."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.weights.documents import is_whole
from tt_tensor.weights.formats.stored import StoredTensor, check_shape
from tt_tensor.weights.quantized import fp8
from tt_tensor.weights.quantized.scheme import WHOLE, Coding, Quantized, Settings, Tensors, decoded, described
from tt_tensor.weights.weight import Weight, stored_weight

_FORMATS = (
    *(f"{kind}-quantized" for kind in ("int", "float", "naive", "pack", "nvfp4-pack", "mxfp4-pack", "mxfp8")),
    *("dense", "fakequant", "mixed-precision", None),
)
_SUFFIXES = ("_scale", "_shape", "_zero_point", "_global_scale", "_g_idx")


class Group(NamedTuple):
    """One of the `config_groups`, as far as its weights go."""

    is_float: bool
    bits: int
    block: tuple[int, ...]
    symmetric: bool
    has_global_scale: bool
    is_reordered: bool


class Groups:
    def __init__(self, settings: Settings) -> None:
        _refuse_other_storage(settings)
        groups = settings.get("config_groups") or {}
        if not isinstance(groups, dict):
            raise FormatError(f"its config_groups are {show(groups)}, and not an object")
        self._by_target: dict[str, Group | None] = {}
        for name, group in groups.items():
            targets = group.get("targets") if isinstance(group, dict) else None
            if not isinstance(targets, list) or not all(isinstance(target, str) for target in targets):
                raise FormatError(f"its group {show(name)} has no list of targets")
            _require_format(group.get("format"))
            self._by_target |= dict.fromkeys(targets, _group(group["weights"]) if group.get("weights") else None)
        self._patterns = {target: _pattern(target) for target in sorted(self._by_target) if target.startswith("re:")}
        # A class of module, such as Linear, cannot be told from a checkpoint, so any of these may apply.
        self._by_class = {group for target, group in self._by_target.items() if group and _is_class(target)}

    def candidates(self, module: str) -> set[Group]:
        """A module's own name goes before a pattern, and a pattern before a class."""
        matching = (target for target, pattern in self._patterns.items() if pattern.match(module))
        target = module if module in self._by_target else next(matching, "")
        if group := self._by_target.get(target):
            return {group}
        # Some models are saved under other names than their modules have.
        return self._by_class or {group for group in self._by_target.values() if group}


def _is_class(target: str) -> bool:
    return target.isidentifier() and target[0].isupper()


def _refuse_other_storage(settings: Settings) -> None:
    _require_format(settings.get("format"))
    sparsity, transforms = settings.get("sparsity_config"), settings.get("transform_config")
    if isinstance(sparsity, dict) and sparsity.get("format", "dense") != "dense":
        raise FormatError(f"its sparse format {show(sparsity['format'])} is not read")
    if isinstance(transforms, dict) and transforms.get("config_groups"):
        raise FormatError("its transform_config rotates the weights, which only its own kernels undo")


def _require_format(name: object) -> None:
    if name not in _FORMATS:
        raise FormatError(f"its format {show(name)} is not read")


def _pattern(target: str) -> re.Pattern[str]:
    try:
        return re.compile(target.removeprefix("re:"))
    except (re.error, OverflowError, RecursionError, Warning) as error:
        raise FormatError(f"its target {show(target)} is no regular expression ({error})") from None


def _whole(value: object) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _group(weights: Any) -> Group:
    if not isinstance(weights, dict):
        raise FormatError(f"it has the weights {show(weights)}, and not an object")
    kind = weights.get("type", "int")
    bits = _whole(weights.get("num_bits", 8))
    if not is_whole(bits, 1) or not ((kind == "int" and bits <= 8) or (kind == "float" and bits in (4, 8))):
        raise FormatError(f"its weights of type {show(kind)} with {show(bits)} bits are not read")
    size = _whole(weights.get("group_size"))
    strategy = weights.get("strategy") or ("tensor" if size is None else "channel" if size == -1 else "group")
    block: tuple[int, ...] | None = None
    if strategy in ("group", "tensor_group") and (is_whole(size, 1) or size == -1):
        block = (1, WHOLE if size == -1 else int(size))
    elif strategy in ("tensor", "channel"):
        block = (1 if strategy == "channel" else WHOLE, WHOLE)
    elif strategy == "block":
        block = fp8.stated_block(weights, "block_structure")
    if block is None:
        raise FormatError(f"its strategy {show(strategy)} is not read, or lacks its group_size or block_structure")
    symmetric = weights.get("symmetric") is not False
    reordered = weights.get("actorder") in ("group", "dynamic", True)
    return Group(kind == "float", bits, block, symmetric, strategy == "tensor_group", reordered)


def find(tensors: Tensors, settings: Settings) -> Iterator[Quantized]:
    groups = Groups(settings)
    compressed = settings.get("format") not in ("dense", "fakequant")
    for stored_key, codes in tensors.items():
        key = stored_key.removesuffix("_packed")
        if key.rpartition(".")[2] != "weight" and key + "_scale" not in tensors:
            continue
        found = {suffix: tensors[key + suffix] for suffix in _SUFFIXES if key + suffix in tensors}
        keys = [stored_key, *(part.key for part in found.values())]
        if key != stored_key or fp8.is_fp8(codes) or (codes.dtype == np.int8 and len(codes.shape) >= 2):
            yield Quantized(key, keys, functools.partial(_make, key, codes, found, groups))
        elif found and not compressed and codes.dtype.kind not in "iu":
            # The model was calibrated, but saved before it was compressed, so each tensor stands for itself.
            yield from (Quantized(key, [key], functools.partial(fp8.unscaled, tensors[key])) for key in keys)


def _make(key: str, codes: StoredTensor, found: dict[str, StoredTensor], groups: Groups) -> Weight:
    weights = {}
    failure = FormatError("none of the config_groups in config.json quantizes it")
    for group in sorted(groups.candidates(key.rpartition(".")[0])):
        try:
            weight = _in_group(key, codes, found, group)
            weights[weight.node.steps()] = weight
        except FormatError as error:
            failure = error
    if not weights:
        raise failure
    if len(weights) > 1:
        raise FormatError("several config_groups fit it; name it in the targets of the right one, in config.json")
    return weights.popitem()[1]


def _in_group(key: str, codes: StoredTensor, found: dict[str, StoredTensor], group: Group) -> Weight:
    needed = {
        "_scale": True,
        "_zero_point": not group.symmetric,
        "_shape": codes.dtype == np.int32,
        "_global_scale": group.has_global_scale,
        "_g_idx": group.is_reordered,
    }
    for suffix, is_needed in needed.items():
        if is_needed and suffix not in found:
            raise FormatError(f"config.json calls for {show(key + suffix)}, which is missing")
    kind, bits, shape = _codes(codes, found.get("_shape"), group)
    scale = found["_scale"]
    zero_point, global_scale, order = map(found.get, ("_zero_point", "_global_scale", "_g_idx"))
    block = min(group.block[0], shape[-2]), min(group.block[1], shape[-1])
    counts = (*shape[:-2], *(max(-(-size // side), 1) for size, side in zip(shape[-2:], group.block, strict=True)))
    if group.block == (WHOLE, WHOLE) and set(scale.shape) <= {1}:
        counts = (1,) * len(shape)
    scales = _one_for_each_block(scale, counts)
    if scale.dtype.kind in "biu" and not (scale.dtype == np.uint8 and group.is_float):
        raise FormatError(f"{described(scale)}, and only the scales of MX floats are integers")
    if global_scale and not set(global_scale.shape) <= {1}:
        raise FormatError(f"{described(global_scale)}, and not one number")
    if order and (order.shape != shape[-1:] or order.dtype.kind != "i"):
        raise FormatError(f"{described(order)}, and not a group's number for each of {shape[-1]} columns")
    # Older writers saved zero points for symmetric fp8 too. They are zeros, and need no decoding.
    if fp8.is_fp8(codes) and not (global_scale or order or (zero_point and zero_point.peek().astype(bool).any())):
        return fp8.scaled(codes, scale, group.block)
    return decoded(
        shape,
        Coding(kind, bits, block),
        stored_weight(codes),
        scales,
        zero_points=_zero_points(zero_point, counts, group.bits) if zero_point else None,
        global_scale=stored_weight(global_scale) if global_scale else None,
        groups=stored_weight(order) if order else None,
    )


def _codes(codes: StoredTensor, stated: StoredTensor | None, group: Group) -> tuple[str, int, tuple[int, ...]]:
    """The kind of the codes, the bits that each takes up, and the weight's shape."""
    is_packed = codes.key.endswith("_packed")
    if len(codes.shape) >= 2:
        *rows, width = codes.shape
        if not is_packed and fp8.is_fp8(codes) == group.is_float and (group.bits == 8 or not group.is_float):
            return codes.dtype.name, 8, codes.shape
        if is_packed and codes.dtype == np.uint8 and group.is_float and group.bits == 4:
            return "e2m1", 4, (*rows, width * 2)
        if is_packed and codes.dtype == np.int32 and not group.is_float and stated:
            shape = _stated_shape(stated, len(codes.shape))
            if (*shape[:-1], _words(shape[-1], group.bits)) == codes.shape:
                return "offset", group.bits, shape
            raise FormatError(f"{described(codes)}, which does not hold {list(shape)} codes of {group.bits} bits")
    raise FormatError(f"{described(codes)}, but config.json says {'fp' if group.is_float else 'int'}{group.bits}")


def _stated_shape(stated: StoredTensor, rank: int) -> tuple[int, ...]:
    shape = tuple(stated.peek().tolist()) if stated.shape == (rank,) and stated.dtype.kind in "iu" else (-1,)
    if min(shape) < 0:
        raise FormatError(f"{described(stated)}, and not {rank} sizes")
    check_shape(shape)
    return shape


def _words(count: int, bits: int) -> int:
    return -(-count * bits // 32)


def _one_for_each_block(tensor: StoredTensor, counts: tuple[int, ...]) -> Weight:
    if [size for size in tensor.shape if size != 1] != [size for size in counts if size != 1] or (
        len(tensor.shape) == len(counts) and tensor.shape != counts
    ):
        raise FormatError(f"{described(tensor)}, but config.json calls for {list(counts)}")
    return stored_weight(tensor).reshape(counts)


def _zero_points(tensor: StoredTensor, counts: tuple[int, ...], bits: int) -> Weight:
    """Those in int32 are packed as the codes are, but down each column."""
    if tensor.dtype != np.int32:
        return _one_for_each_block(tensor, counts)
    *stack, rows, columns = counts
    turned = (*range(len(stack)), -1, -2)
    packed = _one_for_each_block(tensor, (*stack, _words(rows, bits), columns)).transpose(turned)
    return decoded((*stack, columns, rows), Coding("offset", bits, (WHOLE, WHOLE)), packed).transpose(turned)
