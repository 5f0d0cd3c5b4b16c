"""What the config of a compressed-tensors checkpoint says about each module's weight."""

import re
from typing import Any, NamedTuple

from tt_tensor.arguments import show
from tt_tensor.checkpoint.documents import is_whole
from tt_tensor.checkpoint.quantized.fp8 import stated_block
from tt_tensor.checkpoint.quantized.scheme import Settings
from tt_tensor.errors import FormatError

_FORMATS = (
    *(f"{kind}-quantized" for kind in ("int", "float", "naive", "pack", "nvfp4-pack", "mxfp4-pack", "mxfp8")),
    *("dense", "fakequant", "mixed-precision", None),
)
WHOLE = 1 << 32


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
    kind, bits = weights.get("type", "int"), _whole(weights.get("num_bits", 8))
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
        block = stated_block(weights, "block_structure")
    if block is None:
        raise FormatError(f"its strategy {show(strategy)} is not read, or lacks its group_size or block_structure")
    symmetric, reordered = weights.get("symmetric") is not False, weights.get("actorder") in ("group", "dynamic", True)
    return Group(kind == "float", bits, block, symmetric, strategy == "tensor_group", reordered)
