"""The functions that ttnn fuses into other kernels, or chains. Its own goldens drop their parameters."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.table import gives

# Where one of these has parameters, they only choose between a fast and a precise kernel.
_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "ABS": torch.abs,
    "CEIL": torch.ceil,
    "COS": torch.cos,
    "COSH": torch.cosh,
    "EQZ": lambda x: x == 0,
    "ERF": torch.erf,
    "EXP": torch.exp,
    "EXP2": torch.exp2,
    "EXPM1": torch.expm1,
    "FLOOR": torch.floor,
    "GELU": functional.gelu,
    "GELU_TANH": lambda x: functional.gelu(x, approximate="tanh"),
    "GEZ": lambda x: x >= 0,
    "GTZ": lambda x: x > 0,
    "HARDSIGMOID": functional.hardsigmoid,
    "HARDSWISH": functional.hardswish,
    "IDENTITY": torch.clone,
    "LEZ": lambda x: x <= 0,
    "LOG": torch.log,
    "LOG10": torch.log10,
    "LOG1P": torch.log1p,
    "LOG2": torch.log2,
    "LTZ": lambda x: x < 0,
    "MISH": functional.mish,
    "NEG": torch.neg,
    "NEZ": lambda x: x != 0,
    "RECIP": torch.reciprocal,
    "RELU": torch.relu,
    "RELU6": functional.relu6,
    "RSQRT": torch.rsqrt,
    "SIGMOID": torch.sigmoid,
    "SIGN": torch.sign,
    "SILU": functional.silu,
    "SIN": torch.sin,
    "SINH": torch.sinh,
    "SQRT": torch.sqrt,
    "SQUARE": torch.square,
    "TANH": torch.tanh,
}
_WITH_PARAMETERS: dict[str, Callable[..., Tensor]] = {
    "ADD_UNARY_SFPU": torch.add,
    "CLAMP_TSS": torch.clamp,
    "DIV_UNARY_SFPU": torch.div,
    "ELU": functional.elu,
    "HARDTANH": functional.hardtanh,
    "LEAKY_RELU": functional.leaky_relu,
    "MAXIMUM": torch.clamp_min,
    "MINIMUM": torch.clamp_max,
    "MUL_UNARY_SFPU": torch.mul,
    "POWER": torch.pow,
    "POWER_ITERATIVE": torch.pow,
    "RELU_MAX": lambda x, most: x.clamp_max(most).relu(),
    "RELU_MIN": torch.clamp_min,
    "RSUB": torch.rsub,
    "SOFTPLUS": lambda x, beta=1.0, threshold=20.0, is_fast=False: functional.softplus(x, beta, threshold),
    "SUB_UNARY_SFPU": torch.sub,
}


def activated(x: Tensor, activation: Any) -> Tensor:
    """`activation` is None, a name, a `UnaryOpType`, a list of one and its parameters, or a `UnaryWithParam`."""
    if activation is None:
        return x
    if isinstance(activation, str):
        name, parameters = activation.removesuffix("_approx").upper(), []
    elif isinstance(activation, list | tuple):
        name, parameters = activation[0].name, list(activation[1:])
    elif hasattr(activation, "op_type"):
        name, parameters = activation.op_type.name, list(activation.params)
    else:
        name, parameters = activation.name, []
    if name in _PLAIN:
        result = _PLAIN[name](x)
    elif name in _WITH_PARAMETERS:
        result = _WITH_PARAMETERS[name](x, *parameters)
    else:
        raise NoValues(f"whose activation {name} has no golden")
    return result.to(x.dtype) if result.dtype is torch.bool else result


@gives("unary_chain")
def chained(x: Tensor, ops_chain: Iterable[Any] | None) -> Tensor:
    for activation in ops_chain or ():
        x = activated(x, activation)
    return x
