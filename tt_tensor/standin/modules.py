"""The modules that `import ttnn` finds. Each has the names that ttnn's has, and no other."""

import functools
import importlib
import importlib.abc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import tt_tensor
from tt_tensor.standin import aliases, configs, enums, group_norm, helpers, machine, operations, runtime, settings
from tt_tensor.standin.stops import Absent, absent_class
from tt_tensor.standin.table import ALIASES, CONFIGS, ENUMS, MODULES

_WRITTEN_AFRESH = {
    "ttnn.dot_access": "tt_tensor.standin.dot_access",
    "ttnn.model_preprocessing": "tt_tensor.standin.model_preprocessing",
}
# Who supplies each name. A later entry wins: the stand-in's forms of tt_tensor's names take more arguments.
_SUPPLIERS: dict[str, ModuleType] = {
    **{name: module for module in (aliases, group_norm, helpers, operations) for name in module.__all__},
    **dict.fromkeys(ENUMS, enums),
    **dict.fromkeys(tt_tensor.__all__, tt_tensor),
    **dict.fromkeys(CONFIGS, configs),
    **{name: module for module in (configs, machine, runtime, settings) for name in module.__all__},
}
# The table knows functions and classes. These are the constants.
_CONSTANTS = {
    "ttnn": ["CONFIG", *(name for name in helpers.__all__ if name.startswith(("Conv2d", "Op2D")))],
    "ttnn._ttnn": ["CONFIG"],
    "ttnn.device": ["DEFAULT_L1_SMALL_SIZE", "DEFAULT_TRACE_REGION_SIZE"],
    "ttnn._ttnn.device": ["DEFAULT_L1_SMALL_SIZE", "DEFAULT_TRACE_REGION_SIZE", "DEFAULT_WORKER_L1_SIZE"],
    "ttnn.types": ["TILE_SIZE"],
}
# ttnn has these as plain functions, but they launch kernels or exist only to record them.
_COMPUTING = frozenset(
    {
        *("global_avg_pool2d", "begin_trace_capture", "end_trace_capture", "execute_trace", "release_trace"),
        *("prepare_conv_weights", "prepare_conv_bias", "prepare_conv_transpose2d_weights"),
        "prepare_conv_transpose2d_bias",
    }
)


@functools.cache
def _kinds_in(path: str) -> dict[str, str]:
    own = [*_CONSTANTS.get(path, ()), *(tt_tensor.__all__ if path == "ttnn" else ())]
    inner = [name for parent, _, name in (p.rpartition(".") for p in (*MODULES, *_WRITTEN_AFRESH)) if parent == path]
    recorded = {name: kind for name, kind in MODULES[path].items() if kind != "shared" or name in _kinds_in("ttnn")}
    inner += ["ttnn"] if path == "ttnn" else []  # It imports itself, and some models write `ttnn.ttnn`.
    return {**dict.fromkeys(inner, "modules"), **recorded, **dict.fromkeys(own, "functions")}


@functools.cache
def _member(path: str, name: str) -> Any:
    kind, full = _kinds_in(path).get(name), f"{path}.{name}"
    if kind is None:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    if kind == "modules":
        return importlib.import_module("ttnn" if full == "ttnn.ttnn" else full)
    if kind == "shared":
        return _member("ttnn", name)
    if full in aliases.INNER_OPS:
        return aliases.INNER_OPS[full]
    meant = ALIASES.get(name, name)
    is_namesake = path != "ttnn" and (kind == "kernels" or (kind == "functions" and ".experimental" in path))
    if meant in _SUPPLIERS and not is_namesake:
        return getattr(_SUPPLIERS[meant], meant)
    if name in runtime.IDLE_FUNCTIONS:
        return runtime.do_nothing
    return absent_class(full) if kind == "classes" else Absent(full, kind == "kernels" or name in _COMPUTING)


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands first in `sys.meta_path`, so an installed ttnn is never reached."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in MODULES and name not in _WRITTEN_AFRESH:
            return None
        return ModuleSpec(name, self, origin="tt_tensor's stand-in", is_package=name in MODULES)

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__
        if path in _WRITTEN_AFRESH:
            source = importlib.import_module(_WRITTEN_AFRESH[path])
            vars(module).update({name: getattr(source, name) for name in source.__all__})
            return
        # Filled at once, as programs patch and walk `vars(ttnn)`. Only the inner modules wait until they are used.
        names = [name for name, kind in _kinds_in(path).items() if kind != "modules"]
        vars(module).update(
            {name: _member(path, name) for name in names},
            __all__=names,
            __getattr__=functools.partial(_member, path),
            __dir__=lambda: sorted({*vars(module), *_kinds_in(path)}),
        )


class CheckoutFinder(importlib.abc.MetaPathFinder):
    """Installing ttnn also brings `tt_lib`, plain Python that older models import. A checkout has it under `ttnn/`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "tt_lib":
            return None
        return PathFinder.find_spec(name, [os.path.join(folder, "ttnn") for folder in sys.path])
