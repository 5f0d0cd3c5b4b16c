"""Four-bit weights that lose less than ttnn's rounding does, as an ordinary checkpoint."""

from tt_tensor.extras import require as _require

_require("torch", extra="quantize")
_require("transformers", extra="quantize")

from tt_tensor.quantize.quantization import quantize  # noqa: E402
from tt_tensor.quantize.results import Quantization, QuantizedTensor, Score  # noqa: E402

__all__ = ["Quantization", "QuantizedTensor", "Score", "quantize"]
