"""From a recipe's name, file or function to something that can be run and recorded."""

import functools
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tt_tensor.arguments import naming, show, suggest
from tt_tensor.checkpoint.documents import decode_text, read_bytes
from tt_tensor.checkpoint.output import Output
from tt_tensor.checkpoint.recipes.checking import checked_outputs
from tt_tensor.checkpoint.recipes.compact import compact
from tt_tensor.checkpoint.recipes.llama import llama, llama_performance
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.target import Target
from tt_tensor.errors import Error, FormatError, SpecError
from tt_tensor.serialization.paths import FilePath, as_path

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
        from tt_tensor.checkpoint.recipes.rule_file import parse_excerpts
        from tt_tensor.checkpoint.recipes.rules import follow_owners

        with naming("the recorded rules"):
            owners = parse_excerpts(text)
        return Recipe(kind, text, functools.partial(follow_owners, owners), "the recorded rules", digest)
    return load_recipe(text) if kind == "built-in" and text in _BUILT_IN else None


def toml_recipe(text: str, label: str) -> Recipe:
    from tt_tensor.checkpoint.recipes.rule_file import parse_rules
    from tt_tensor.checkpoint.recipes.rules import follow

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
