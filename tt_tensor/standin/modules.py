"""The modules that `import ttnn` finds. Each has the names that ttnn's has, and no other."""

import functools
import importlib
import numbers
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tt_tensor
from tt_tensor import MeshDevice, Tensor
from tt_tensor.flattening import allow_flattening_everywhere
from tt_tensor.standin import configs, enums, group_norm, helpers, machine, runtime, settings
from tt_tensor.standin.stops import Absent, absent_class, stop
from tt_tensor.standin.table import ALIASES, CONFIGS, ENUMS, METHODS, MODULES, WRITTEN_AFRESH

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
_OPERATORS = {
    "add": ("add", "radd"),
    "subtract": ("sub", "rsub"),
    "multiply": ("mul", "rmul"),
    "divide": ("truediv",),
    "rdiv": ("rtruediv",),
    **{kernel: (kernel,) for kernel in ("matmul", "gt", "ge", "lt", "le")},
}


@functools.cache
def _kinds_in(path: str) -> dict[str, str]:
    """Return the kind of each name in the module `path`, in the table's words."""
    kinds = {}
    for module in (*MODULES, *WRITTEN_AFRESH):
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


def fill(module: ModuleType) -> None:
    path = module.__name__
    if path in WRITTEN_AFRESH:
        source = importlib.import_module(WRITTEN_AFRESH[path])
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


@functools.cache
def set_up() -> None:
    """Do what importing ttnn does, once."""
    settings.read_environment()
    allow_flattening_everywhere()
    _extend_classes()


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
