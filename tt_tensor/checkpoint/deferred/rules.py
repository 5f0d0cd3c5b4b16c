"""Which of torch's ops can wait. Any op that is not known to be safe reads its values at once."""

import enum
import functools
from typing import Any

import torch


class Kind(enum.Enum):
    COMPOSITE = enum.auto()  # made of other ops; it arrives whole only in inference mode
    VIEW = enum.auto()  # another geometry over the same storage
    RESHAPE_IN_PLACE = enum.auto()  # the same, for the tensor that it is given
    CALL = enum.auto()  # one new tensor, from the arguments alone
    WRITE = enum.auto()  # as a call, into its first argument
    BLANK = enum.auto()  # uses no value of its first argument
    NOW = enum.auto()


_REARRANGEMENTS = {
    "_to_copy",
    "cat",
    "clone",
    "constant_pad_nd",
    "copy_",
    "fill_",
    "flip",
    "index",
    "index_select",
    "repeat",
    "roll",
    "stack",
    "zero_",
}
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_FLAGGING_VIEWS = {"_conj", "_neg_view"}  # They set a flag, which a geometry cannot hold.
_RESHAPES_IN_PLACE = {"as_strided_", "squeeze_", "t_", "transpose_", "unsqueeze_"}


@functools.cache
def kind_of(op: Any) -> Kind:
    name, schema = op.overloadpacket.__name__, op._schema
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


def shared_arguments(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that an op writes to, or whose storage its result shares."""
    name = op.overloadpacket.__name__
    given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | kwargs
    if name in _UNDECLARED_VIEWS or name in ("set_", "is_set_to"):
        return list(given.values())
    # Batch norm updates its running statistics without declaring it.
    names = [each.name for each in op._schema.arguments if each.alias_info or each.name.startswith("running_")]
    return [given.get(name) for name in names]
