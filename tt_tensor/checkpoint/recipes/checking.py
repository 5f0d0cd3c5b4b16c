"""That what a recipe asks for is what the checkpoint's tensors mean."""

from collections.abc import Callable, Set

from tt_tensor.arguments import show
from tt_tensor.checkpoint.output import Output
from tt_tensor.checkpoint.quantized import fp8
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.errors import FormatError, SpecError, warn
from tt_tensor.spec import DataType
from tt_tensor.spec.dtype import is_block_float

Run = Callable[[Checkpoint], list[Output]]


class _Lookups:
    """The keys that a recipe looks up, since what it does with the values that it reads cannot be seen."""

    def __init__(self, source: Checkpoint) -> None:
        self._source, self._keys = source, set[str]()
        self.given_as_codes: set[str] | None = None  # None while the recipe may still be run again

    def note(self, key: str) -> None:
        self._keys.add(key)
        if self.given_as_codes is not None and (late := self.with_their_scales() - self.given_as_codes):
            raise SpecError(
                f"the scales of {show(min(late))} were looked up while its file was written, and it has had them "
                "applied already; look them up in the recipe itself, or take the codes with --raw (raw=True)"
            )

    def with_their_scales(self) -> set[str]:
        keys = self._keys.copy()  # other tasks may add to it
        return _with_own_scales(keys, keys, self._source)


def checked_outputs(run: Run, source: Checkpoint, is_python: bool) -> list[Output]:
    """A Python recipe may know a format that we do not, so it is refused only what cannot be read at all."""
    if is_python:
        return _scaled_once(run, source)
    source._require_understood()
    outputs = _readable(run(source))
    for output in outputs:
        source._require_explained(output.weight, as_floats=_is_float(output.dtype))
    return outputs


def _readable(outputs: list[Output]) -> list[Output]:
    for flaw in filter(None, (weight._flaw() for weight in _weights(outputs))):
        raise FormatError(f"{flaw}; skip it in a recipe")
    return outputs


def _weights(outputs: list[Output]) -> list[Weight]:
    return [output.weight for output in outputs if isinstance(output.weight, Weight)]


def _is_float(dtype: DataType | None) -> bool:
    return dtype is not None and (is_block_float(dtype) or "FLOAT" in dtype.name or "FP8" in dtype.name)


def _scaled_once(run: Run, source: Checkpoint) -> list[Output]:
    """A recipe that takes a weight's scales gets its codes, as it did from the first release."""
    if not source._reading.weights:
        return _readable(run(source))
    lookups = _Lookups(source)
    watched = source._watched_by(lookups.note)
    outputs = _readable(run(watched))
    combined = {key for weight in _weights(outputs) for key in _scaled_twice(weight, source)}
    if unsure := lookups.with_their_scales() - combined:
        warn(
            f"the recipe looks up the scales of {show(min(unsure))}, so it gets the codes and must apply the scales "
            "itself; leave them alone to get it decoded, or pass --raw (raw=True) if the codes are meant",
            UserWarning,
        )
    if keys := combined | unsure:
        outputs = run(watched._without_scales(keys))
    lookups.given_as_codes = keys
    return outputs


def _scaled_twice(weight: Weight, source: Checkpoint) -> set[str]:
    """The decoded weights that this one combines with their own scales."""
    decoded, plain, waiting = set[str](), set[str](), [weight]
    while waiting:
        part = waiting.pop()
        inputs = [argument for argument in part._arguments if isinstance(argument, Weight)]
        if part._decodes or not inputs:
            (decoded if part._decodes else plain).update(part._sources())
        else:
            waiting += inputs
    return _with_own_scales(decoded, plain, source)


def _with_own_scales(weights: Set[str], others: Set[str], source: Checkpoint) -> set[str]:
    """Those of `weights` that have scales among `others`. fp8 with its usual scales has always come decoded."""
    quantized, stored, keys = source._reading.weights, source._tensors, set()
    for key in filter(stored.__contains__, quantized.keys() & weights):
        is_usual = fp8.is_fp8(stored[key]) and any(key + suffix in stored for suffix in fp8.SUFFIXES)
        if not is_usual and not others.isdisjoint(quantized[key].parts[1:]):
            keys.add(key)
    return keys
