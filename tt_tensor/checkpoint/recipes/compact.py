"""The recipe `compact`, for convolutions and other weights that tiles would mostly pad."""

import math
from collections.abc import Iterator

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.output import Output, shard_spec
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.target import Target
from tt_tensor.spec import Layout, TensorSpec


def compact(source: Checkpoint, target: Target) -> Iterator[Output]:
    """As the default recipe, but a weight that padding would more than double is stored row-major."""
    for key, weight in source.items():
        output = Output(key, weight)
        with naming(key):
            is_wasteful = not weight._flaw() and filled_share(shard_spec(output, weight.shape, target)) < 1 / 2
        yield Output(key, weight, layout=Layout.ROW_MAJOR) if is_wasteful else output


def filled_share(spec: TensorSpec) -> float:
    """How much of what is stored is no padding."""
    padded = math.prod(spec.padded_shape)
    return math.prod(spec.shape) / padded if padded else 1
