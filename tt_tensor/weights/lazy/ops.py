"""What a lazy tensor must know of each of torch's ops, most of which is in the op's schema and tags."""

import enum
import functools
from typing import Any

import torch
from torch.utils import _pytree as pytree

JOINS = {"cat", "stack"}
_COPIES = {"_to_copy", "clone", "copy_", "fill_", "zero_"}
_REARRANGEMENTS = {"constant_pad_nd", "flip", "index", "index_select", "repeat", "roll", *JOINS, *_COPIES}
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_FLAGGING_VIEWS = {"_conj", "_neg_view"}  # They set a flag, which a geometry cannot hold.
_RESHAPES_IN_PLACE = {"as_strided_", "squeeze_", "t_", "transpose_", "unsqueeze_"}
_SEEING_STORAGE = {"set_", "is_set_to", "as_strided_copy", "as_strided_scatter", *_UNDECLARED_VIEWS}
# Each of these rounds once or not at all. Others round one way in vector code, and another at the end of a row.
_EXACT = {
    *("_to_copy", "clone", "where", "masked_fill", "clamp", "clamp_min", "clamp_max", "maximum", "minimum"),
    *("add", "sub", "rsub", "mul", "div", "neg", "abs", "reciprocal", "sqrt", "floor", "ceil", "trunc"),
    *("eq", "ne", "lt", "le", "gt", "ge", "__lshift__", "__rshift__", "bitwise_left_shift", "bitwise_right_shift"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"),
}
_NUMBER_TYPES = {"Tensor", "number", "float", "complex"}  # a schema's "int" is a size or a dimension


class Kind(enum.Enum):
    COMPOSITE = enum.auto()  # made of other ops; it arrives whole only in inference mode
    VIEW = enum.auto()  # another geometry over the same storage
    RESHAPE_IN_PLACE = enum.auto()  # the same, for the tensor that it is given
    CALL = enum.auto()  # one new tensor, from the arguments alone
    WRITE = enum.auto()  # as a call, into its first argument
    BLANK = enum.auto()  # uses no value of its first argument
    NOW = enum.auto()


def name_of(op: Any) -> str:
    return str(op.overloadpacket.__name__)


@functools.cache
def kind_of(op: Any) -> Kind:
    name = name_of(op)
    schema = op._schema
    if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return Kind.COMPOSITE
    if op.namespace != "aten" or name in _FLAGGING_VIEWS or any(argument.is_out for argument in schema.arguments):
        return Kind.NOW
    if name in _RESHAPES_IN_PLACE:
        return Kind.RESHAPE_IN_PLACE
    if op.is_view or name in _UNDECLARED_VIEWS:
        return Kind.VIEW
    if name.endswith("_like") or name.startswith("new_"):
        return Kind.BLANK
    by_value = torch.Tag.pointwise in op.tags and torch.Tag.nondeterministic_seeded not in op.tags
    if (by_value or name in _REARRANGEMENTS) and [str(result.type) for result in schema.returns] == ["Tensor"]:
        return Kind.WRITE if schema.is_mutable else Kind.CALL
    return Kind.NOW


def tensors_in(arguments: Any) -> list[torch.Tensor]:
    return [item for item in pytree.tree_leaves(arguments) if isinstance(item, torch.Tensor)]


def by_name(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs


def shared_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that an op writes to, or whose storage it looks at or shares with its result."""
    given = by_name(op, args, kwargs)
    if name_of(op) in _SEEING_STORAGE:
        return tensors_in(given)
    # Batch norm updates its running statistics without declaring it.
    names = [each.name for each in op._schema.arguments if each.alias_info or each.name.startswith("running_")]
    return tensors_in([given.get(name) for name in names])


def writes(op: Any) -> bool:
    return bool(op._schema.is_mutable) or any(each.name.startswith("running_") for each in op._schema.arguments)


def adds_untraced_values(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether the result depends on a Python number, chance or a bare storage. Zeros for padding do not count."""
    given = by_name(op, args, kwargs)
    if name_of(op) == "constant_pad_nd":
        return bool(given.get("value", 0) != 0)
    if name_of(op) == "set_" or torch.Tag.nondeterministic_seeded in op.tags:
        return True
    values = [given.get(name) for name in _names_of_values(op)]
    return any(isinstance(value, int | float | complex) for value in pytree.tree_leaves(values))


@functools.cache
def _names_of_values(op: Any) -> list[str]:
    """The arguments that may be numbers to compute with, whether alone, optional or in a list."""
    arguments = op._schema.arguments
    return [each.name for each in arguments if str(each.type).rstrip("]").rpartition("[")[2] in _NUMBER_TYPES]


def is_elementwise(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: torch.dtype) -> bool:
    """Whether the op gives the same bits for a box of its operands as it gives there for all of them."""
    given = by_name(op, args, kwargs)
    if name_of(op) not in _EXACT or given.get("alpha", 1) != 1 or given.get("rounding_mode") or result.is_complex:
        return False
    # Arithmetic in 16 bits rounds a wide integer first, unless it is the only value of its operand.
    tensors = tensors_in(given)
    has_wide_integers = any(not each.is_floating_point() and each.itemsize > 1 for each in tensors)
    return not (len(tensors) > 1 and has_wide_integers and result.is_floating_point and result.itemsize < 4)


def cpu_agrees(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: torch.dtype) -> bool:
    """Whether the CPU's kernel will do as the meta kernel did, which may choose another dtype, or refuse less."""
    name = name_of(op)
    if name == "index":
        pairs = zip(args[1], args[0].shape, strict=False)
        return all(indices is None or _lie_within(indices, -size, size) for indices, size in pairs)
    if name == "index_select":
        return args[0].ndim > 0 and _lie_within(args[2], 0, args[0].shape[args[1]])
    if name == "constant_pad_nd":  # only the CPU's keeps channels last
        return bool(args[0].ndim < 4 or args[0].shape[1] == 1 or args[0].stride(1) != 1)
    if torch.Tag.pointwise not in op.tags and name not in _COPIES:
        return True
    small_args, small_kwargs = pytree.tree_map_only(torch.Tensor, _single_value, (args, kwargs))
    try:
        return bool(op(*small_args, **small_kwargs).dtype == result)
    except Exception:
        return False


def _lie_within(indices: torch.Tensor, start: int, stop: int) -> bool:
    """Lazy indices are not read for this."""
    return type(indices) is not torch.Tensor or bool(((start <= indices) & (indices < stop)).all())


def _single_value(tensor: torch.Tensor) -> torch.Tensor:
    return torch.ones((1,) * tensor.ndim, dtype=tensor.dtype, device="cpu")
