"""The modules that `import ttnn` finds. Each has the names that ttnn's has, and no other."""

import functools
import importlib
import importlib.abc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import tt_tensor
from tt_tensor.spec.memory_config import MemoryConfig, hash_in_ttnn
from tt_tensor.standin import configs, enums, group_norm, helpers, machine, runtime, settings
from tt_tensor.standin.stops import Absent, absent_class
from tt_tensor.standin.table import ALIASES, CONFIGS, ENUMS, MODULES

_WRITTEN_AFRESH = {
    "ttnn.dot_access": "tt_tensor.standin.dot_access",
    "ttnn.model_preprocessing": "tt_tensor.standin.model_preprocessing",
}
# Who supplies each name. A later entry wins: the stand-in's forms of tt_tensor's names take more arguments.
_SUPPLIERS: dict[str, ModuleType] = {
    **{name: module for module in (group_norm, helpers) for name in module.__all__},
    **dict.fromkeys(ENUMS, enums),
    **dict.fromkeys(tt_tensor.__all__, tt_tensor),  # type: ignore[attr-defined]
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
        "global_avg_pool2d",
        "begin_trace_capture",
        "end_trace_capture",
        "execute_trace",
        "release_trace",
        "prepare_conv_weights",
        "prepare_conv_bias",
        "prepare_conv_transpose2d_weights",
        "prepare_conv_transpose2d_bias",
    }
)


@functools.cache
def _kinds_in(path: str) -> dict[str, str]:
    """Return the kind of each name in the module `path`, in the table's words."""
    kinds = {}
    for module in (*MODULES, *_WRITTEN_AFRESH):
        parent, _, name = module.rpartition(".")
        if parent == path:
            kinds[name] = "modules"
    for name, kind in MODULES[path].items():
        if kind != "shared" or name in _kinds_in("ttnn"):
            kinds[name] = kind
    kinds |= dict.fromkeys(_CONSTANTS.get(path, ()), "functions")
    if path == "ttnn":
        kinds |= dict.fromkeys(tt_tensor.__all__, "functions")  # type: ignore[attr-defined]
        kinds["ttnn"] = "modules"  # It imports itself, and some models write `ttnn.ttnn`.
    return kinds


@functools.cache
def _member(path: str, name: str) -> Any:
    kind = _kinds_in(path).get(name)
    full = f"{path}.{name}"
    if kind is None:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    if kind == "modules":
        return importlib.import_module("ttnn" if full == "ttnn.ttnn" else full)
    if kind == "shared":
        return _member("ttnn", name)
    if full in helpers.INNER_OPS:
        return helpers.INNER_OPS[full]
    meant = ALIASES.get(name, name)
    # An op of an inner module only shares its name with the function that we supply.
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


class LazyWeightFinder(importlib.abc.MetaPathFinder):
    """tt-metal's `LazyWeight` puts `hash(memory_config)` in file names, so in its module alone `hash` is ttnn's.

    Elsewhere it cannot be: ttnn hashes a tensor's sharded config differently from the equal one that made the tensor.
    """

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.rpartition(".")[2] != "lazy_weight":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _LazyWeightLoader(name, spec.loader.path)
        return spec


class _LazyWeightLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["hash"] = _hash_for_file_names
        super().exec_module(module)


def _hash_for_file_names(value: object) -> int:
    if not isinstance(value, MemoryConfig):
        return hash(value)
    # As `hash` does with the result of `__hash__`, shorten only a number that does not fit a signed word.
    number = hash_in_ttnn(value)
    return number if number <= sys.maxsize else hash(number)
