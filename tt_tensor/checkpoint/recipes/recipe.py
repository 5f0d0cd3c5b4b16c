"""From a recipe's name, file or function to something that can be run and recorded."""

import functools
import math
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from tt_tensor.arguments import naming, show, suggest
from tt_tensor.checkpoint.recipes.llama import llama, llama_performance
from tt_tensor.checkpoint.target import Output, Target, shard_spec
from tt_tensor.errors import Error, FormatError, SpecError, warn
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.spec import DataType, Layout, TensorSpec
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.weights.checkpoint import Checkpoint
from tt_tensor.weights.documents import decode_text, read_bytes
from tt_tensor.weights.quantized import fp8
from tt_tensor.weights.weight import Weight


def compact(source: Checkpoint, target: Target) -> Iterator[Output]:
    """As the default recipe, but a weight that padding would more than double is stored row-major."""
    for key, weight in source.items():
        output = Output(key, weight)
        with naming(key):
            is_wasteful = not weight.node.flaw() and filled_share(shard_spec(output, weight.shape, target)) < 1 / 2
        yield Output(key, weight, layout=Layout.ROW_MAJOR) if is_wasteful else output


def filled_share(spec: TensorSpec) -> float:
    """How much of what is stored is no padding."""
    padded = math.prod(spec.padded_shape)
    return math.prod(spec.shape) / padded if padded else 1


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
    for flaw in filter(None, (weight.node.flaw() for weight in _weights(outputs))):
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
    decoded, plain, waiting = set[str](), set[str](), [weight.node]
    while waiting:
        part = waiting.pop()
        inputs = part.inputs
        if part.decodes or not inputs:
            (decoded if part.decodes else plain).update(part.sources())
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


MAX_RECIPE_SIZE = 1 << 20
EXCERPT = "excerpt"  # the kind of a recipe of which a trailer holds only what its own file needs

RecipeFunction = Callable[[Checkpoint, Target], Iterable[Output]]


class Recipe(NamedTuple):
    kind: str  # "built-in", "toml", "python" or EXCERPT
    text: str
    function: RecipeFunction
    label: str  # for messages; never stored
    digest: str = ""  # of the recipe that an excerpt is from


RecipeArgument = RecipeFunction | FilePath | Recipe | None


def _default(source: Checkpoint, target: Target) -> Iterator[Output]:
    return (Output(key, weight) for key, weight in source.items())


_BUILT_IN: dict[str, RecipeFunction] = {
    "default": _default,
    "compact": compact,
    "llama": llama,
    "llama-performance": llama_performance,
}


def load_recipe(recipe: RecipeArgument) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    recipe = "default" if recipe is None else recipe
    for name, function in _BUILT_IN.items():
        if recipe is function or (isinstance(recipe, str) and recipe == name):
            return Recipe("built-in", name, function, f"the {name} recipe")
    if callable(recipe):
        return _from_function(recipe)

    path = as_path(recipe)
    file, colon, function_name = path.rpartition(":")
    if colon and file.endswith(".py"):
        return _from_python_file(file, function_name)
    if path.endswith(".py"):
        return _from_python_file(path, "recipe")
    if path.lower().endswith(".toml") or os.path.isfile(path):
        return toml_recipe(_read(path), path)
    raise SpecError(f"the recipe {show(path)} is no .toml or .py file, and is not built in{suggest(path, _BUILT_IN)}")


def recorded_recipe(kind: str, text: str, digest: str) -> Recipe | None:
    """Return the recipe that a trailer holds, unless it is Python: code from a file runs only when it is named."""
    if kind == "toml":
        return toml_recipe(text, "the recorded recipe")
    if kind == EXCERPT and text:
        from tt_tensor.checkpoint.recipes.rules import follow_owners, parse_excerpts

        with naming("the recorded rules"):
            owners = parse_excerpts(text)
        return Recipe(kind, text, functools.partial(follow_owners, owners), "the recorded rules", digest)
    return load_recipe(text) if kind == "built-in" and text in _BUILT_IN else None


def toml_recipe(text: str, label: str) -> Recipe:
    from tt_tensor.checkpoint.recipes.rules import follow, parse_rules

    with naming(label):
        rules = parse_rules(text)
    return Recipe("toml", text, lambda source, target: follow(rules, source, target), label)


def run_recipe(recipe: Recipe, source: Checkpoint, target: Target) -> list[Output]:
    return checked_outputs(lambda checkpoint: _outputs(recipe, checkpoint, target), source, recipe.kind == "python")


def _outputs(recipe: Recipe, source: Checkpoint, target: Target) -> list[Output]:
    with naming(recipe.label):
        try:
            outputs = list(recipe.function(source, target))
        except Error:
            raise
        except (Exception, SystemExit) as error:
            raise _failure(error) from error
        for output in outputs:
            if not isinstance(output, Output):
                raise SpecError(f"it gave {show(output)}; a recipe yields tt_tensor.checkpoint.Output objects")
        if not outputs:
            raise SpecError("it gives no output for this checkpoint")
    return outputs


def _read(path: str) -> str:
    data = read_bytes(path, MAX_RECIPE_SIZE)
    with naming(path):
        return decode_text(data, MAX_RECIPE_SIZE)


def _from_python_file(path: str, name: str) -> Recipe:
    text = _read(path)
    module = types.ModuleType("tt_tensor_recipe")
    module.__file__ = os.path.abspath(path)
    with naming(path):
        # Dataclasses look their module up. It does not stay, so that Dask sends its functions by value.
        sys.modules[module.__name__] = module
        try:
            exec(compile(text, path, "exec"), module.__dict__)
        except (Exception, SystemExit) as error:
            raise _failure(error) from error
        finally:
            sys.modules.pop(module.__name__, None)
        function = getattr(module, name, None)
        if not callable(function):
            raise FormatError(f"it has no function {show(name)}; define one, or name another as {path}:NAME")
    return Recipe("python", text, function, path)


def _from_function(function: RecipeFunction) -> Recipe:
    import inspect

    name = getattr(function, "__qualname__", type(function).__qualname__)
    try:
        text = inspect.getsource(function)
    except Exception:  # it was typed at a prompt, its file has changed, or it is no plain function
        text = name
    with naming(name):
        return Recipe("python", decode_text(text.encode(), MAX_RECIPE_SIZE), function, name)


def _failure(error: BaseException) -> Error:
    """Say what a recipe's own code raised, and on which of its lines."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)[1:]
    lines = [frame.lineno for frame in frames if frame.filename == frames[0].filename]
    return Error(f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {error}")
