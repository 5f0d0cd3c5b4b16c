"""Putting the stand-in in the place of `ttnn`, for the rest of the process."""

import numbers
import sys
from collections.abc import Callable
from typing import Any

from tt_tensor import MemoryConfig, MeshDevice, Tensor
from tt_tensor.arguments import named
from tt_tensor.standin import machine, runtime, settings
from tt_tensor.standin.modules import CheckoutFinder, Finder
from tt_tensor.standin.stops import Absent, StandInError, stop
from tt_tensor.standin.table import METHODS

_FINDER = Finder()
_OPERATORS = {
    "add": ("add", "radd"),
    "subtract": ("sub", "rsub"),
    "multiply": ("mul", "rmul"),
    "divide": ("truediv",),
    "rdiv": ("rtruediv",),
    **{kernel: (kernel,) for kernel in ("matmul", "gt", "ge", "lt", "le")},
}


@named
def install(board: str = "n150") -> None:
    """Make `import ttnn` give the stand-in, on a machine that has this board. A second call changes the board."""
    if (present := sys.modules.get("ttnn")) and getattr(present.__spec__, "loader", None) is not _FINDER:
        raise StandInError("another ttnn is imported already; install the stand-in before anything imports ttnn")
    machine.choose_board(board)
    if _FINDER not in sys.meta_path:
        settings.read_environment()
        _extend_classes()
        sys.meta_path[:] = [_FINDER, *sys.meta_path, CheckoutFinder()]
    if not present:
        sys.modules.pop("ttnn", None)  # None there forbids the import


def _extend_classes() -> None:
    """Give tt_tensor's classes the rest of ttnn's methods, since its own functions make their instances."""
    for name, method in runtime.DEVICE_METHODS.items():
        setattr(MeshDevice, name, method)
    for kind in (MeshDevice, Tensor):
        for name in METHODS[kind.__name__]:
            if not hasattr(kind, name):
                setattr(kind, name, Absent(f"ttnn.{kind.__name__}.{name}", is_kernel=False))
    for kernel, operators in _OPERATORS.items():
        for operator in operators:
            setattr(Tensor, f"__{operator}__", Absent(f"ttnn.{kernel}", is_kernel=True))
    for operator in ("eq", "ne"):
        setattr(Tensor, f"__{operator}__", _comparison(operator))
    MemoryConfig.__hash__ = MemoryConfig._hash_as_ttnn  # type: ignore[method-assign]


def _comparison(kernel: str) -> Callable[[Tensor, object], Any]:
    """In ttnn `==` compares values on the chip, so Python's answer by identity would be made up."""

    def compare(self: Tensor, other: object) -> Any:
        if other is not self and isinstance(other, Tensor | numbers.Number):  # weak sets compare a member with itself
            stop(f"ttnn.{kernel}", is_kernel=True)
        return NotImplemented

    return compare
