"""What `quantize` returns, and saves as quantization.json."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """How one way of storing the weights predicts text that was not used to choose them."""

    name: str
    bits: float  # for a weight of a projection, exponents included
    divergence: float  # Kullback-Leibler, from the original model, in nats for a token
    agreement: float  # the share of tokens at which the likeliest next one is the original's
    perplexity: float


@dataclass(frozen=True)
class QuantizedTensor:
    key: str
    dtype: str
    error: float  # what rounding changed in its outputs on the calibration text, over their size (root mean squares)


@dataclass(frozen=True)
class Quantization:
    """`scores` are for the result, ttnn's rounding to the same dtypes, all in `bfloat8_b`, and the original."""

    scores: list[Score]
    tensors: list[QuantizedTensor]
    calibration_tokens: int
    scoring_tokens: int
    recipe: str  # the file in the folder that gives `convert` these dtypes
