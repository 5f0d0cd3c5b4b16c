import math

import pytest
import torch

from support.goldens import activation, assert_close, member
from tt_tensor.mock.calls import NoValues
from tt_tensor.mock.golden import activations
from tt_tensor.mock.golden.activations import activated, chained


def softplus(x, beta=1.0):
    return math.log1p(math.exp(beta * x)) / beta


def clipped(x, least, most):
    return min(max(x, least), most)


# By name and parameters. Each is a function of one number.
MODELS = {
    ("ABS",): abs,
    ("ADD_UNARY_SFPU", 2.0): lambda x: x + 2,
    ("CEIL",): math.ceil,
    ("CLAMP_TSS", -1.0, 2.0): lambda x: clipped(x, -1, 2),
    ("COS",): math.cos,
    ("COSH",): math.cosh,
    ("DIV_UNARY_SFPU", 4.0): lambda x: x / 4,
    ("ELU", 0.5): lambda x: x if x > 0 else 0.5 * math.expm1(x),
    ("EQZ",): lambda x: x == 0,
    ("ERF", 1.0): math.erf,
    ("EXP", 1.0): math.exp,
    ("EXP2",): lambda x: 2**x,
    ("EXPM1",): math.expm1,
    ("FLOOR",): math.floor,
    ("GELU", 1.0): lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    ("GELU_TANH",): lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    ("GEZ",): lambda x: x >= 0,
    ("GTZ",): lambda x: x > 0,
    ("HARDSIGMOID",): lambda x: clipped(x / 6 + 0.5, 0, 1),
    ("HARDSWISH",): lambda x: x * clipped(x / 6 + 0.5, 0, 1),
    ("HARDTANH", -2.0, 0.5): lambda x: clipped(x, -2, 0.5),
    ("IDENTITY",): lambda x: x,
    ("LEAKY_RELU", 0.25): lambda x: x if x > 0 else x / 4,
    ("LEZ",): lambda x: x <= 0,
    ("LTZ",): lambda x: x < 0,
    ("MAXIMUM", 1.0): lambda x: max(x, 1),
    ("MINIMUM", 1.0): lambda x: min(x, 1),
    ("MISH",): lambda x: x * math.tanh(softplus(x)),
    ("MUL_UNARY_SFPU", 3.0): lambda x: 3 * x,
    ("NEG",): lambda x: -x,
    ("NEZ",): lambda x: x != 0,
    ("POWER", 3.0): lambda x: x**3,
    ("POWER_ITERATIVE", 2.0): lambda x: x * x,
    ("RELU",): lambda x: max(x, 0),
    ("RELU6",): lambda x: clipped(x, 0, 6),
    ("RELU_MAX", 2.0): lambda x: clipped(x, 0, 2),
    ("RELU_MIN", 0.5): lambda x: max(x, 0.5),
    ("RSUB", 1.0): lambda x: 1 - x,
    ("SIGMOID", 4.0, 1.0): lambda x: 1 / (1 + math.exp(-x)),
    ("SIGN",): lambda x: (x > 0) - (x < 0),
    ("SILU",): lambda x: x / (1 + math.exp(-x)),
    ("SIN",): math.sin,
    ("SINH",): math.sinh,
    ("SOFTPLUS", 2.0, 20.0, 0.0): lambda x: softplus(x, 2),
    ("SQUARE",): lambda x: x * x,
    ("SUB_UNARY_SFPU", 1.0): lambda x: x - 1,
    ("TANH",): math.tanh,
}
OF_POSITIVE_NUMBERS = {
    ("LOG",): math.log,
    ("LOG10",): math.log10,
    ("LOG1P",): math.log1p,
    ("LOG2",): math.log2,
    ("RECIP",): lambda x: 1 / x,
    ("RSQRT",): lambda x: x**-0.5,
    ("SQRT",): math.sqrt,
}


@pytest.mark.parametrize(("models", "numbers"), [(MODELS, [-4.5, -0.75, 0, 0.25, 7]), (OF_POSITIVE_NUMBERS, [0.25, 7])])
def test_each_activation_is_its_formula(models, numbers):
    for key, model in models.items():
        assert_close(
            activated(torch.tensor(numbers), activation(*key)), torch.tensor([float(model(x)) for x in numbers])
        )


def test_no_activation_lacks_a_formula():
    assert {name for name, *_ in MODELS | OF_POSITIVE_NUMBERS} == {*activations._PLAIN, *activations._WITH_PARAMETERS}


@pytest.mark.parametrize("given", ["gelu", "gelu_approx", member("GELU"), [member("GELU"), True]])
def test_an_activation_comes_in_many_forms(given):
    assert_close(activated(torch.tensor([-1.0]), given), torch.tensor([-0.158655]))


def test_a_chain_runs_in_order():
    assert chained(torch.tensor([-3.0, 2]), [member("NEG"), member("RELU"), member("SQUARE")]).tolist() == [9, 0]


def test_an_activation_that_we_do_not_know_has_no_values():
    with pytest.raises(NoValues, match="DROPOUT"):
        activated(torch.ones(1), member("DROPOUT"))
