"""What each scheme's module gives: the weights that it finds among the stored tensors."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tt_tensor.checkpoint.sources.stored import Stored
from tt_tensor.checkpoint.weight import Weight

Tensors = Mapping[str, Stored]
Settings = Mapping[str, Any]  # the quantization_config


class Quantized(NamedTuple):
    """A weight's key, the keys of the tensors that it is stored as, and a call that checks them and makes it."""

    key: str
    parts: list[str]
    make: Callable[[], Weight]


Scheme = Callable[[Tensors, Settings], Iterator[Quantized]]


def described(tensor: Stored) -> str:
    return f"{tensor.key} is {tensor.dtype.name} of shape {list(tensor.shape)}"
