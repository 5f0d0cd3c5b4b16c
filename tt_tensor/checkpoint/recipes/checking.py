"""That what a recipe asks for is what the checkpoint's tensors mean."""

from collections.abc import Callable

from tt_tensor.checkpoint.output import Output
from tt_tensor.checkpoint.quantized import fp8
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.errors import FormatError
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import is_block_float

Run = Callable[[Checkpoint], list[Output]]


def checked_outputs(run: Run, source: Checkpoint, is_python: bool) -> list[Output]:
    """A Python recipe may know a format that we do not, so it is refused only what cannot be read at all."""
    if not is_python:
        source._require_understood()
    outputs = run(source)
    weights = [output.weight for output in outputs if isinstance(output.weight, Weight)]
    for flaw in filter(None, (weight._flaw() for weight in weights)):
        raise FormatError(f"{flaw}; skip it in a recipe")
    if not is_python:
        for output in outputs:
            source._require_explained(output.weight, as_floats=_is_float(output.dtype))
    elif keys := {key for weight in weights for key in _scaled_twice(weight, source)}:
        return run(source._without_scales(keys))
    return outputs


def _is_float(dtype: DataType | None) -> bool:
    return dtype is not None and (is_block_float(dtype) or "FLOAT" in dtype.name or "FP8" in dtype.name)


def _scaled_twice(weight: Weight, source: Checkpoint) -> set[str]:
    """The weights that a recipe decodes itself, since it combines them with their own scales.

    It must get their codes, as it did from the first release, which applied only the usual scales of fp8.
    """
    decoded, plain, waiting = set[str](), set[str](), [weight]
    while waiting:
        part = waiting.pop()
        inputs = [argument for argument in part._arguments if isinstance(argument, Weight)]
        if part._decodes or not inputs:
            (decoded if part._decodes else plain).update(part._sources())
        else:
            waiting += inputs
    keys = set()
    for key in decoded & source._reading.weights.keys():
        scales = set(source._reading.weights[key].parts[1:])
        if fp8.is_fp8(source._tensors[key]):
            scales -= {key + suffix for suffix in fp8.SUFFIXES}
        if scales & plain:
            keys.add(key)
    return keys
