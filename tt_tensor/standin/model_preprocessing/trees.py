"""The containers that hold a model's parameters."""

from typing import Any

import tt_tensor as tt
from tt_tensor.standin.dot_access import KeysAsAttributes


class ParameterDict(KeysAsAttributes):
    def __repr__(self) -> str:
        return _outline(self)


class ParameterList(list[Any]):
    def __contains__(self, index: Any) -> bool:
        """As in ttnn, `in` asks about an index, as it asks a dictionary about a key."""
        return bool(index < len(self))

    def __repr__(self) -> str:
        return _outline(self)


class ModuleArgs(KeysAsAttributes):
    """A layer's settings and the size of its input."""


class Conv2dArgs(ModuleArgs):
    pass


class ConvTranspose2dArgs(ModuleArgs):
    pass


class MaxPool2dArgs(ModuleArgs):
    pass


class GroupNormArgs(ModuleArgs):
    pass


def make_parameter_dict(dictionary: dict[Any, Any]) -> ParameterDict:
    def is_plain(value: object) -> bool:
        return isinstance(value, dict) and not isinstance(value, ModuleArgs)

    if isinstance(dictionary, ParameterDict):
        return dictionary
    return ParameterDict({key: make_parameter_dict(v) if is_plain(v) else v for key, v in dictionary.items()})


def move_to_device(object: Any, device: tt.MeshDevice) -> Any:
    """Move a tree's tensors in place. As in ttnn, those in a plain list or tuple stay on the host."""
    if isinstance(object, tt.Tensor):
        return tt.to_device(object, device)
    if isinstance(object, ParameterDict | ParameterList):
        for key in list(object if isinstance(object, dict) else range(len(object))):
            object[key] = move_to_device(object[key], device)
    return object


def _outline(value: Any) -> str:
    """A tree with one entry on each line, and no values of tensors."""
    if isinstance(value, ParameterDict):
        brackets, entries = "{}", [f"{key}: {_outline(member)}" for key, member in value.items()]
    elif isinstance(value, ParameterList):
        brackets, entries = "[]", [_outline(member) for member in value]
    elif isinstance(value, tt.Tensor):
        return f"ttnn.Tensor(shape={value.shape}, layout={value.layout}, dtype={value.dtype})"
    elif type(value).__module__.startswith("torch") and hasattr(value, "shape"):
        return f"torch.Tensor(shape={value.shape}, dtype={value.dtype})"
    else:
        return repr(value)
    body = ",\n".join(entries).replace("\n", "\n  ")
    return f"{brackets[0]}\n  {body}\n{brackets[1]}" if entries else brackets
