"""Finding ttnn's native functions that take or give a tensor, and putting hooks in their places.

A function with no hook would read zeros from a mock board. So they are found by their signatures, and not from a list.
"""

import ctypes
import functools
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
Args = tuple[Any, ...]
Keywords = dict[str, Any]
Hook = Callable[["Binding", Args, Keywords], Any]

_TENSOR = re.compile(r"(?<!torch\.)\bTensor\b")
_VECTORCALL_SLOT = 50  # of CPython's PyTypeObject, in words


@dataclass(frozen=True, eq=False)
class Binding:
    """`real` is the attribute `attribute` of `owner`, a native module or class. `name` is as programs spell it."""

    name: str
    owner: Any
    attribute: str
    real: Function
    is_op: bool = False  # one of ttnn's registered operations, each of which has a class of its own


def handles_tensors(binding: Binding) -> bool:
    return binding.name.startswith("ttnn.Tensor.") or signature_names(binding, _TENSOR)


def signature_names(binding: Binding, types: re.Pattern[str]) -> bool:
    return any(types.search(overload[0]) for overload in binding.real.__nb_signature__)  # type: ignore[attr-defined]


def native_bindings(ttnn: Any) -> list[Binding]:
    """Return them all, but for properties, which only give what their object holds."""
    return list(_walk(ttnn._ttnn, "ttnn.", set()))


def _walk(owner: Any, prefix: str, seen: set[int]) -> Iterator[Binding]:
    for attribute, value in list(vars(owner).items()):
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, ModuleType) and value.__name__.startswith("ttnn._ttnn"):
            yield from _walk(value, "ttnn.quasar." if attribute == "quasar" else prefix, seen)
        elif hasattr(value, "__ttnn_operation__"):
            if not isinstance(value, type):
                yield Binding(value.python_fully_qualified_name, type(value), "__call__", type(value).__call__, True)
        elif isinstance(value, type):
            yield from _walk(value, f"{prefix}{attribute}.", seen)
        elif hasattr(value, "__nb_signature__"):
            yield Binding(prefix + attribute, owner, attribute, value)


def replace(ttnn: Any, hooks: dict[Binding, Hook]) -> None:
    """Send every call of each binding to its hook, by whichever of ttnn's names it is made."""
    replacements: dict[int, Function] = {}
    for binding, hook in hooks.items():
        function = replacements[id(binding.real)] = _calling(hook, binding)
        is_static = isinstance(binding.owner, type) and type(binding.real).__name__ == "nb_func"
        setattr(binding.owner, binding.attribute, staticmethod(function) if is_static else function)
        if binding.attribute == "__init__":
            _forget_constructor(binding.owner)
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "ttnn"]
    modules += [sys.modules[name] for name in ttnn.operations.__all__]  # ttnn loads these under bare names too
    for module in modules:
        for attribute, value in list(vars(module).items()):
            if id(value) in replacements:
                setattr(module, attribute, replacements[id(value)])
    for operation in ttnn.decorators.REGISTERED_OPERATIONS:
        if id(operation.function) in replacements:
            _set_function(operation, replacements[id(operation.function)])


def _set_function(operation: Any, function: Function) -> None:
    """Change what one of ttnn's operations calls. In its debugging modes, ttnn calls wrappers that it made of that."""
    operation.function = function
    operation._slow_operation = None
    operation.__post_init__()


def _calling(hook: Hook, binding: Binding) -> Function:
    @functools.wraps(binding.real)
    def call(*args: Any, **keywords: Any) -> Any:
        return hook(binding, args, keywords)

    return call


def _forget_constructor(kind: type) -> None:
    """nanobind gives a class a shortcut to its first `__init__`. Without it, Python looks the constructor up."""
    ctypes.c_void_p.from_address(id(kind) + _VECTORCALL_SLOT * ctypes.sizeof(ctypes.c_void_p)).value = None
