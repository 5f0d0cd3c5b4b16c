"""Tenstorrent's tensor layer without TT-NN: the same bytes, through the same names, on any machine."""

# The public names are those of library.py, which is imported when one is first used. `tt-tensor convert` needs none
# of them, and would take a tenth longer to start. `tt-tensor run` imports this ahead of a program, so not even NumPy
# may be imported here.

import importlib.util as _importlib_util
import os as _os
import sys as _sys
import threading as _threading
import typing as _typing
from importlib import import_module as _import_module

from tt_tensor import lock as _lock  # noqa: F401  # its fork hooks must not be registered in the middle of a fork

if _importlib_util.find_spec("tt_tensor.native._native") is None:
    raise ImportError(
        f"{__path__[0]} holds tt_tensor's sources without its compiled core; "
        "start Python in another folder, or install with: pip install --editable ."
    )

__version__ = "0.1.0"


def _load_library() -> None:
    names = {name: value for name, value in vars(_import_module("tt_tensor.library")).items() if name[0] != "_"}
    for name, value in names.items():
        globals().setdefault(name, value)
    globals()["__all__"] = sorted(names)


if _typing.TYPE_CHECKING:
    from tt_tensor import checkpoint as checkpoint
    from tt_tensor import constraints as constraints
    from tt_tensor import mlir as mlir
    from tt_tensor import quantize as quantize
    from tt_tensor import testing as testing
    from tt_tensor import torch_device as torch_device
    from tt_tensor.library import *
else:

    def __getattr__(name: str) -> object:
        is_public = name.isidentifier() and not name.startswith("_")
        if is_public and _importlib_util.find_spec(f"tt_tensor.{name}"):
            return _import_module(f"tt_tensor.{name}")
        if is_public or name == "__all__":
            _load_library()
        if name not in globals():
            raise AttributeError(f"module 'tt_tensor' has no attribute {name!r}")
        return globals()[name]


def __dir__() -> list[str]:
    _load_library()
    return sorted(globals())


def _finish_importing() -> None:
    """A forked child would wait for ever for a module that another thread was importing."""
    if _threading.active_count() > 1:
        for name in ["tt_tensor.library", *_sys.modules]:
            if name.startswith("tt_tensor."):
                _import_module(name)


_os.register_at_fork(before=_finish_importing)
