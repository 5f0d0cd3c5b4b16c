"""The table of the device's ops, and the built-in ones. Each computes on the CPU what a kernel would on a chip."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload, OpOverloadPacket

from tt_tensor.arguments import named, show
from tt_tensor.errors import SpecError
from tt_tensor.lock import LOCK

_Function = TypeVar("_Function", bound=Callable[..., Any])

aten = torch.ops.aten

HOST_OPS: dict[OpOverload, Callable[..., Any]] = {}

# Dropping a library would undo what it registered.
_libraries: dict[str, torch.library.Library] = {}
_without_autograd: set[OpOverload] = set()


@named
def register_op(*ops: Any) -> Callable[[_Function], _Function]:
    """Return a decorator that makes a function the device's implementation of `ops`, such as `torch.ops.aten.gelu`.

    The function gets the op's arguments, with a CPU copy in place of each device tensor. The tensors that it returns
    go to the device, and so do its changes to the arguments that the op mutates. A later registration wins.

    Nothing falls back to the CPU, so an op that is not registered raises, as an `out=` form does. A dtype that torch's
    CPU kernel lacks, such as uint16 in `add`, raises a `ConversionError`.
    """
    if not ops:
        raise SpecError("got no op; write @register_op(torch.ops.aten.NAME)")
    overloads = [_overload(op) for op in ops]

    def register(function: _Function) -> _Function:
        if not callable(function):
            raise SpecError(f"got {show(function)} as the implementation; decorate a function")
        with LOCK:
            HOST_OPS.update(dict.fromkeys(overloads, function))
            if _libraries:  # The backend is installed already.
                skip_autograd(*overloads)
        return function

    return register


def registered_ops() -> list[str]:
    """Return the names of the registered ops, such as "aten.add.Tensor". Copies and views need no registration."""
    return sorted(map(str, HOST_OPS))


def skip_autograd(*ops: OpOverload) -> None:
    """Keep `ops` out of autograd's graphs on this device: an error in one during `backward` can end the process."""
    for op in set(ops) - _without_autograd:
        library(op.namespace).impl(op, torch.library.fallthrough_kernel, "AutogradPrivateUse1")
        _without_autograd.add(op)


def library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]
    return _libraries[namespace]


def _overload(op: object) -> OpOverload:
    if isinstance(op, OpOverloadPacket):
        names = op.overloads()  # type: ignore[no-untyped-call]
        overload = op.default if "default" in names else None
        if overload is None or not _has_kernel(overload):
            raise SpecError(f"{op} has several forms; name one, such as {op}.{names[0]}")
        op = overload
    if not isinstance(op, OpOverload) or not _has_kernel(op):
        raise SpecError(f"{show(op)} is no tensor op; pass one such as torch.ops.aten.gelu.default")
    if op.is_view or torch.Tag.inplace_view in op.tags:
        raise SpecError(f"{op} changes a view and computes nothing, so a copy cannot stand in for it")
    return op


def _has_kernel(op: OpOverload) -> bool:
    """Some overloads exist for TorchScript's scalars only."""
    return bool(torch._C._dispatch_has_kernel(op._name))


# An unsigned tensor is its own absolute value, and torch lacks the kernel for the wider ones.
@register_op(aten.abs)
def _abs(x: torch.Tensor) -> torch.Tensor:
    return x.abs() if x.is_signed() else x


@register_op(aten.abs_)
def _abs_in_place(x: torch.Tensor) -> torch.Tensor:
    return x.abs_() if x.is_signed() else x


# The ops that torch's own CPU kernel computes.
_AS_ON_THE_CPU: tuple[Any, ...] = (
    aten.add.Tensor,
    aten.add_.Tensor,
    aten.relu.default,
    aten.relu_.default,
    aten.matmul.default,
    aten.linear.default,
    aten.softmax.int,
    # The forms that those take inside other ops, and the fills that constructors and layers start with.
    aten.mm.default,
    aten.bmm.default,
    aten.addmm.default,
    aten.mv.default,
    aten.dot.default,
    aten._softmax.default,
    aten.zero_.default,
    aten.fill_.Scalar,
    aten.fill_.Tensor,
    aten.uniform_.default,
    aten.normal_.default,
    # Their out-of-place twins.
    aten.zero.default,
    aten.fill.Scalar,
    aten.fill.Tensor,
    aten.uniform.default,
    aten.normal_functional.default,
    aten.copy.default,
    # The ops that only move data. Those that torch gives as views, such as split and expand, need no entry.
    aten.cat.default,
    aten.stack.default,
    aten.constant_pad_nd.default,
    aten.narrow_copy.default,
    aten.flip.default,
    aten.roll.default,
    aten.repeat.default,
    aten.repeat_interleave.self_int,
    aten.gather.default,
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter_.src,
    aten.scatter_.value,
)
for _op in _AS_ON_THE_CPU:
    register_op(_op)(_op)
