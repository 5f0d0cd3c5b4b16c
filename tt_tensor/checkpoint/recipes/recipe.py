"""Loading a recipe from a name, a file, a function or a trailer, and running it."""

import functools
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tt_tensor.arguments import naming, show, suggest
from tt_tensor.checkpoint.recipes.llama import llama, llama_performance
from tt_tensor.checkpoint.target import Output, Target, is_doubled_by_tiles
from tt_tensor.errors import Error, FormatError, SpecError
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.serialization.provenance import EXCERPT, PYTHON, Origin
from tt_tensor.spec import DataType, Layout
from tt_tensor.spec.dtype import is_block_float
from tt_tensor.weights.checkpoint import (
    Checkpoint,
    require_explained,
    require_scaled_once,
    require_understood,
    watching_scales,
)
from tt_tensor.weights.documents import decode_text, read_bytes
from tt_tensor.weights.weight import Weight

MAX_RECIPE_SIZE = 1 << 20

RecipeFunction = Callable[[Checkpoint, Target], Iterable[Output]]


class Recipe(NamedTuple):
    kind: str  # "built-in", "toml", PYTHON or EXCERPT
    text: str
    function: RecipeFunction
    label: str  # for messages; never stored
    digest: str = ""  # of the recipe that an excerpt is from


RecipeArgument = RecipeFunction | FilePath | Recipe | None


def _default(source: Checkpoint, target: Target) -> Iterator[Output]:
    return (Output(key, weight) for key, weight in source.items())


def _compact(source: Checkpoint, target: Target) -> Iterator[Output]:
    """As the default recipe, but vectors and matrices too are stored in rows if tiles would more than double them."""
    for key, weight in source.items():
        yield Output(key, weight, layout=Layout.ROW_MAJOR if is_doubled_by_tiles(weight.shape) else None)


BUILT_IN: dict[str, RecipeFunction] = {
    "default": _default,
    "compact": _compact,
    "llama": llama,
    "llama-performance": llama_performance,
}


def load_recipe(recipe: RecipeArgument) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    recipe = "default" if recipe is None else recipe
    for name, function in BUILT_IN.items():
        if recipe is function or (isinstance(recipe, str) and recipe == name):
            return Recipe("built-in", name, function, f"the {name} recipe")
    if callable(recipe):
        return _from_function(recipe)

    path = as_path(recipe)
    file, colon, function_name = path.rpartition(":")
    if colon and file.lower().endswith(".py"):
        return _from_python_file(file, function_name)
    if path.lower().endswith(".py"):
        return _from_python_file(path, "recipe")
    if path.lower().endswith(".toml") or os.path.isfile(path):
        return _from_toml(_read(path), path)
    raise SpecError(f"the recipe {show(path)} is no .toml or .py file, and is not built in{suggest(path, BUILT_IN)}")


def recorded_recipe(origin: Origin) -> Recipe | None:
    """Return the recipe that a trailer holds, unless it is Python: code from a file runs only when it is named."""
    kind, text = origin.recipe_kind, origin.recipe
    if kind == "toml":
        return _from_toml(text, "the recorded recipe")
    if kind == EXCERPT and text:
        from tt_tensor.checkpoint.recipes.rules import follow_owners, parse_excerpts

        with naming("the recorded rules"):
            owners = parse_excerpts(text)
        return Recipe(kind, text, functools.partial(follow_owners, owners), "the recorded rules", origin.recipe_digest)
    return load_recipe(text) if kind == "built-in" and text in BUILT_IN else None


def run_recipe(recipe: Recipe, source: Checkpoint, target: Target) -> list[Output]:
    """Return the outputs, if each can be read and has its scales applied once.

    A Python recipe may know a format that we do not, so it may take tensors that we cannot explain.
    """
    is_python = recipe.kind == PYTHON
    if is_python:
        source = watching_scales(source)
    else:
        require_understood(source)
    outputs = _outputs(recipe, source, target)
    for output in outputs:
        if not isinstance(output.weight, Weight):  # its task will refuse it
            continue
        if flaw := output.weight.node.flaw():
            raise FormatError(f"{flaw}; skip it in a recipe")
        if not is_python:
            require_explained(source, output.weight, as_floats=_is_float(output.dtype))
    if is_python:
        require_scaled_once(source, [output.weight for output in outputs if isinstance(output.weight, Weight)])
    return outputs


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


def _is_float(dtype: DataType | None) -> bool:
    return dtype is not None and (is_block_float(dtype) or "FLOAT" in dtype.name or "FP8" in dtype.name)


def _read(path: str) -> str:
    data = read_bytes(path, MAX_RECIPE_SIZE)
    with naming(path):
        return decode_text(data, MAX_RECIPE_SIZE)


def _from_toml(text: str, label: str) -> Recipe:
    from tt_tensor.checkpoint.recipes.rules import follow, parse_rules

    with naming(label):
        rules = parse_rules(text)
    return Recipe("toml", text, lambda source, target: follow(rules, source, target), label)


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
    return Recipe(PYTHON, text, function, path)


def _from_function(function: RecipeFunction) -> Recipe:
    import inspect

    name = getattr(function, "__qualname__", type(function).__qualname__)
    try:
        text = inspect.getsource(function)
    except Exception:  # it was typed at a prompt, its file has changed, or it is no plain function
        text = name
    with naming(name):
        return Recipe(PYTHON, decode_text(text.encode(), MAX_RECIPE_SIZE), function, name)


def _failure(error: BaseException) -> Error:
    """Say what a recipe's own code raised, and on which of its lines."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)[1:]
    lines = [frame.lineno for frame in frames if frame.filename == frames[0].filename]
    place = f"line {lines[-1]}: " if lines else ""
    return Error(f"{place}{type(error).__name__}: {error}")
