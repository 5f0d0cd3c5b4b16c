"""Tenstorrent's tensor layer without TT-NN: the same bytes, through the same names, on any machine."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from tt_tensor import api, errors, spec, threads
from tt_tensor.api import *
from tt_tensor.errors import *
from tt_tensor.spec import *
from tt_tensor.threads import *

__version__ = "0.1.0"

__all__: list[str] = []
__all__ += api.__all__
__all__ += errors.__all__
__all__ += spec.__all__
__all__ += threads.__all__

_ON_DEMAND = ("checkpoint", "constraints", "mlir", "testing", "torch_device")


def __getattr__(name: str) -> _ModuleType:
    if name in _ON_DEMAND:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
