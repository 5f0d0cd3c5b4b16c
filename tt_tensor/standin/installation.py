"""Putting the stand-in in the place of `ttnn`, for the rest of the process."""

import numbers
import sys
from collections.abc import Callable
from typing import Any

from tt_tensor import MeshDevice, Tensor
from tt_tensor.arguments import named
from tt_tensor.standin import machine, runtime, settings
from tt_tensor.standin.modules import CheckoutFinder, Finder, LazyWeightFinder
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
    """Make `import ttnn` give the stand-in, on a machine that has this board. A second call changes the board.

    No package named `ttnn` is put on disk, and an installed one is left alone. A child process that is not forked needs
    its own call. The stand-in has the names of tt_tensor, and those of ttnn 0.81.1 less its tools and raw bindings:

    - Tensors work as in tt_tensor, and so do `experimental.view` and `moreh_full_like`.
    - Questions about the board, such as `get_arch_name`, get the answers of ttnn on that board's mock.
    - Enums and configs have ttnn's fields and defaults. Helpers such as `model_preprocessing` give ttnn's results.
    - Semaphores, sub-devices, events, the fabric and the program cache give handles that do nothing.
    - Kernels stop the program. So does the rest, such as `graph` and `tracer`, which fails even with `--until-compute`.

    It differs from ttnn in these ways:

    - Semaphores and circular buffers take no L1, so later L1 addresses may differ. DRAM addresses are ttnn's.
    - The grids of the default `DispatchCoreConfig` were recorded. The others come from ttnn's core descriptors, as its
      mocks cannot open them without a kernel compiler.
    - Chips are numbered row by row. On a real board the order depends on the cables.
    - Cores, tiles and memory configs print as tt_tensor's do, so a file name made from such a text differs. One made
      from the `repr` of a `MeshMapperConfig` or from `device.id()` is ttnn's, and so are those of `LazyWeight`.
    - Equal memory configs hash alike. ttnn gives a sharded one that comes from a tensor a hash of its own.
    - `DataType` and `Layout` have no member `INVALID`.
    - `infer_ttnn_module_args` lists every layer that ran, where ttnn leaves out those that the output does not need.
    - `tt_lib` and `tracy` are no part of it. `tt_lib` is found if a checkout of tt-metal is on the path.
    """
    if (present := sys.modules.get("ttnn")) and getattr(present.__spec__, "loader", None) is not _FINDER:
        raise StandInError("another ttnn is imported already; install the stand-in before anything imports ttnn")
    machine.choose_board(board)
    if _FINDER not in sys.meta_path:
        settings.read_environment()
        _extend_classes()
        sys.meta_path[:] = [_FINDER, LazyWeightFinder(), *sys.meta_path, CheckoutFinder()]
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


def _comparison(kernel: str) -> Callable[[Tensor, object], Any]:
    """In ttnn `==` compares values on the chip, so Python's answer by identity would be made up."""

    def compare(self: Tensor, other: object) -> Any:
        if other is not self and isinstance(other, Tensor | numbers.Number):  # weak sets compare a member with itself
            stop(f"ttnn.{kernel}", is_kernel=True)
        return NotImplemented

    return compare
