"""Reference implementations: each computes on the CPU what a kernel would on a chip."""

from typing import Any

import torch

from tt_tensor.torch_device.registry import register_op

aten = torch.ops.aten


@register_op(aten.abs)
def abs_of(x: torch.Tensor) -> torch.Tensor:
    return x.abs() if x.is_signed() else x


@register_op(aten.abs_)
def abs_in_place(x: torch.Tensor) -> torch.Tensor:
    return x.abs_() if x.is_signed() else x


@register_op(aten.add.Tensor)
def add(x: torch.Tensor, other: torch.Tensor | float, *, alpha: float = 1) -> torch.Tensor:
    return torch.add(x, other, alpha=alpha)


@register_op(aten.add_.Tensor)
def add_in_place(x: torch.Tensor, other: torch.Tensor | float, *, alpha: float = 1) -> torch.Tensor:
    return x.add_(other, alpha=alpha)


@register_op(aten.relu)
def relu(x: torch.Tensor) -> torch.Tensor:
    return x.relu()


@register_op(aten.relu_)
def relu_in_place(x: torch.Tensor) -> torch.Tensor:
    return x.relu_()


@register_op(aten.matmul)
def matmul(x: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.matmul(x, other)


@register_op(aten.linear)
def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.nn.functional.linear(x, weight, bias)


@register_op(aten.softmax.int)
def softmax(x: torch.Tensor, dim: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    return x.softmax(dim, dtype)


# The forms that the ops above take inside other ops, and the fills that constructors and layers start with.
_AS_ON_THE_CPU: tuple[Any, ...] = (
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
