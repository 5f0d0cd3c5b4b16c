"""The kernels whose values come from the installed ttnn's own goldens.

Nearly all of those swallow keywords that they do not know, and a few are wrong. So a kernel is borrowed only if it is
listed here, with the optional arguments that its golden honours.
"""

import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any

import torch

from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden.activations import chained
from tt_tensor.mock.golden.held import Held
from tt_tensor.mock.golden.table import OURS, Golden
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import is_float

_NO_OPTIONS = """
    abs acos acosh alt_complex_rotate90 asin asinh atan atanh bitwise_not cbrt ceil cos cosh deg2rad digamma eqz erf
    erfc erfinv exp exp2 expm1 floor frac gez gtz hardmish hardsigmoid hardswish heaviside i0 i1 identity isfinite isinf
    isnan isneginf isposinf lez lgamma log log10 log1p log2 log_sigmoid logical_not logical_not_ ltz mish multigammaln
    neg nez normalize_global normalize_hw polygamma polyval rad2deg reciprocal relu relu6 relu_max relu_min rpow rsqrt
    sigmoid_accurate sign signbit silu sin sinh softcap softsign sqrt square swish tan tanh tanhshrink threshold trunc

    addalpha atan2 clamped_silu_glu div_no_nan floor_div fmod hypot outer prelu situ_glu subalpha
    lerp mac snake_beta where

    bcast fill_ones_rm fill_rm index_fill scatter_add tosa_gather tosa_scatter experimental.broadcast_to
    ema moreh_cumsum moreh_full std_hw var_hw
"""
_OPTIONS = {
    "addcdiv addcmul": "value",
    "celu elu": "alpha",
    "clamp clip": "min max",
    "geglu": "dim variant",
    "gelu": "variant",
    "glu reglu swiglu": "dim",
    "hardshrink softshrink": "lambd",
    "hardtanh": "min_val max_val",
    "isclose": "rtol atol equal_nan",
    "leaky_relu": "negative_slope",
    "logit": "eps",
    "plus_one": "skip_negative_entries",
    "rdiv": "rounding_mode",
    "round": "decimals",
    "selu": "scale alpha",
    "softplus": "beta threshold",
    "tril triu": "diagonal",
    "xielu": "alpha_p alpha_n",
    "argmax": "dim keepdim",
    "cumprod cumsum": "reverse_order",
    "mean sum": "dim keepdim scalar",
    "prod": "dim keepdim dims",
    "sort": "dim descending stable",
    "std var": "dim keepdim scalar correction",
    "indexed_fill": "dim",
    "softmax softmax_in_place": "dim",
    "rms_norm": "epsilon weight bias residual_input_tensor",
    "transformer.flash_mla_prefill": "attn_mask is_causal scale",
    "transformer.joint_scaled_dot_product_attention": "joint_strategy scale",
    "transformer.scaled_dot_product_attention": """
        attn_mask is_causal scale sliding_window_size attention_sink
        cu_window_seqlens windowed_q_token_offset windowed_q_token_offset_tensor
    """,
}
_NO_EFFECT_ON_VALUES = {
    "argmax": "enable_secondary_dm",
    "cumsum": "disable_compensated_sum",
    "mean sum": "correction",
    "sigmoid": "mode",
}
# These share one kernel, which can apply activations to each input and to the result.
_BINARY = """
    add bias_gelu bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor div divide gcd lcm ldexp
    logaddexp logaddexp2 logical_and logical_left_shift logical_or logical_right_shift logical_xor maximum minimum
    multiply pow remainder rsub squared_difference subtract xlogy
"""
_COMPARISONS = "eq ge gt le lt ne"
_ACTIVATIONS = ("input_tensor_a_activations", "input_tensor_b_activations", "activations")
_ALSO_IN_PLACE = """
    add bias_gelu divide eq ge gt ldexp le logaddexp logaddexp2 logical_and logical_or logical_xor lt multiply ne rsub
    squared_difference subtract
"""


def _by_ttnn(kernel: str, *args: Any, **keywords: Any) -> Any:
    function = operator.attrgetter(kernel)(sys.modules["ttnn"]).golden_function
    if function is None:
        raise NoValues("which has no golden in this ttnn")
    returned = function(*args, **keywords)
    for result in returned if isinstance(returned, list | tuple) else [returned]:
        advice = getattr(result, "_ttnn_comparison_config", None)
        if result is None or (advice is not None and (advice.method, advice.scope) == ("skip", "all")):
            raise NoValues("whose golden in ttnn is only a placeholder")
    return returned


def _binary(
    kernel: str,
    a: Any,
    b: Any,
    *,
    input_tensor_a_activations: Sequence[Any] = (),
    input_tensor_b_activations: Sequence[Any] = (),
    activations: Sequence[Any] = (),
    **honoured: Any,
) -> torch.Tensor:
    """Some of ttnn's goldens drop the activations, and some take no number for a tensor."""
    a = chained(torch.as_tensor(a), input_tensor_a_activations)
    b = chained(torch.as_tensor(b), input_tensor_b_activations)
    result = _by_ttnn(kernel, a, b, **honoured)
    return chained(result.to(a.dtype) if result.dtype is torch.bool else result, activations)


def _comparison(kernel: str, a: Held | float, b: Held | float, **activations: Any) -> torch.Tensor:
    """The kernel rounds a number as it would a value of the tensor, so a bfloat16 of 0.1 equals 0.1."""
    dtype = next(each.spec.dtype for each in (a, b) if isinstance(each, Held))

    def values(term: Held | float) -> torch.Tensor | float:
        if isinstance(term, Held):
            return term.values()
        return torch.tensor(term).bfloat16().item() if is_float(dtype) and dtype is not DataType.FLOAT32 else term

    return _binary(kernel, values(a), values(b), **activations)


def _extreme(kernel: str, opposite: str, x: torch.Tensor, *, scalar: float, **options: Any) -> Any:
    """The kernel scales its input, but ttnn's golden scales the result."""
    return _by_ttnn(opposite if scalar < 0 else kernel, x, scalar=scalar, **options)


def _by_kernel(table: dict[str, str]) -> dict[str, list[str]]:
    return {kernel: names.split() for kernels, names in table.items() for kernel in kernels.split()}


def _borrow() -> None:
    honoured, ignored = _by_kernel({_NO_OPTIONS: "", **_OPTIONS}), _by_kernel(_NO_EFFECT_ON_VALUES)
    for kernel in honoured.keys() | ignored.keys():
        function = functools.partial(_by_ttnn, kernel)
        OURS[f"ttnn.{kernel}"] = Golden(function, honours=honoured.get(kernel, ()), ignores=ignored.get(kernel, ()))
    for kernel in _BINARY.split():
        honours = ["rounding_mode"] if kernel == "div" else []
        OURS[f"ttnn.{kernel}"] = Golden(functools.partial(_binary, kernel), honours=honours)
    for kernel in _COMPARISONS.split():
        OURS[f"ttnn.{kernel}"] = Golden(functools.partial(_comparison, kernel), honours=_ACTIVATIONS)
    for kernel, opposite in (("max", "min"), ("min", "max")):
        function = functools.partial(_extreme, kernel, opposite)
        OURS[f"ttnn.{kernel}"] = Golden(function, honours=["dim", "keepdim"], ignores=["correction"])
    for kernel in _ALSO_IN_PLACE.split():
        OURS[f"ttnn.{kernel}_"] = OURS[f"ttnn.{kernel}"]


_borrow()
