"""The options that several commands share, and what a shell offers for them."""

import math
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from tt_tensor.checkpoint.recipes.recipe import BUILT_IN
from tt_tensor.checkpoint.target import WEIGHT_DTYPES
from tt_tensor.codec import Rounding
from tt_tensor.device.boards import BOARDS

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

Command = TypeVar("Command", bound=Callable[..., Any])
Completer = Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]

PATH = click.Path(readable=False)  # for the shell alone: the commands have their own messages for a bad path


def offering(names: Iterable[str], *, or_a_path: bool = False) -> Completer:
    """Unlike `click.Choice`, this leaves it to the command to refuse a value."""

    def complete(context: click.Context, parameter: click.Parameter, start: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        # bash forgets whatever comes before the paths.
        paths = PATH.shell_complete(context, parameter, start) if or_a_path else []
        return paths + [CompletionItem(name) for name in names if name.startswith(start)]

    return complete


def as_share(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """A bare 0.5 could be a half or 0.5%, so the sign is needed."""
    if text is None:
        return None
    if not re.fullmatch(r"\d*\.?\d+%", text):
        raise click.BadParameter(f"{text!r} is no percentage; write it as in 1.5%")
    return float(text.removesuffix("%")) / 100


def not_nan(context: click.Context, parameter: click.Parameter, number: float | None) -> float | None:
    if number is not None and math.isnan(number):
        raise click.BadParameter("nan is no limit; give a number")
    return number


json_option = click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
all_option = click.option("--all", "show_all", is_flag=True, help="List everything, and not only the first few.")

_RECIPE_OPTIONS = (
    click.option(
        "--recipe",
        metavar="RECIPE",
        shell_complete=offering(BUILT_IN, or_a_path=True),
        help="compact, llama, llama-performance, a .toml file, or a Python FILE.py[:FUNCTION] to run.",
    ),
    click.option(
        "--dtype",
        metavar="NAME",
        shell_complete=offering(WEIGHT_DTYPES),
        help="For float weights: bfloat8_b (the default), bfloat4_b, bfloat16 or float32.",
    ),
    click.option(
        "--rounding",
        metavar="NAME",
        shell_complete=offering(get_args(Rounding)),
        help="For block floats: ttnn (the default), or search, which loses less.",
    ),
    click.option(
        "--board",
        metavar="NAME",
        shell_complete=offering(BOARDS),
        help=f"{', '.join(BOARDS)}. Default: the smallest Wormhole board for the mesh.",
    ),
    click.option("--mesh", metavar="RxC", help="The mesh, such as 1x8. Default: a line through the board's chips."),
    click.option("--revision", metavar="NAME", help="The branch, tag or commit of a Hugging Face model."),
    click.option("--subfolder", metavar="FOLDER", help="The folder within the model that holds its weights."),
    click.option("--raw", is_flag=True, help="Take the stored tensors as they are, and decode none."),
)


def recipe_options(command: Command) -> Command:
    for option in reversed(_RECIPE_OPTIONS):
        command = option(command)
    return command
