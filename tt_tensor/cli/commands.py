"""The arguments of each command."""

import os
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import click

import tt_tensor
from tt_tensor import checkpoint
from tt_tensor.cli import reports
from tt_tensor.cli.printing import say, say_json
from tt_tensor.cli.progress import showing_progress, showing_steps
from tt_tensor.cli.run import run
from tt_tensor.device.boards import BOARDS

Command = TypeVar("Command", bound=Callable[..., Any])

_json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def _recipe_options(command: Command) -> Command:
    command = click.option("--raw", is_flag=True, help="Take the stored tensors as they are, and decode none.")(command)
    for name, metavar, text in (
        ("--subfolder", "FOLDER", "The folder within the model that holds its weights."),
        ("--revision", "NAME", "The branch, tag or commit of a Hugging Face model."),
        ("--mesh", "RxC", "The mesh, such as 1x8. Default: a line through the board's chips."),
        ("--board", "NAME", f"{', '.join(BOARDS)}. Default: the smallest Wormhole board for the mesh."),
        ("--rounding", "NAME", "For block floats: ttnn (the default), or search, which loses less."),
        ("--dtype", "NAME", "For float weights: bfloat8_b (the default), bfloat4_b, bfloat16 or float32."),
        (
            "--recipe",
            "RECIPE",
            "compact, llama, llama-performance, a .toml file, or a Python FILE.py[:FUNCTION] to run.",
        ),
    ):
        command = click.option(name, metavar=metavar, help=text)(command)
    return command


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tt_tensor.__version__, message="tt-tensor %(version)s")
@click.pass_context
def commands(context: click.Context) -> None:
    """Turn checkpoints into the weight caches that ttnn loads, and check them."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
    elif context.invoked_subcommand != run.name:  # a user's program keeps Python's own warnings
        context.with_resource(warnings.catch_warnings())
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"tt-tensor: warning: {message}", err=True)


commands.add_command(run)


@commands.command()
@click.argument("source")
@click.argument("out")
@_recipe_options
@click.option("--no-sync", is_flag=True, help="Do not wait for each file to reach the disk.")
@click.option("--force", is_flag=True, help="Overwrite files of another mesh or board, and try a disk that seems full.")
@click.option("--dask", metavar="ADDRESS", help="Convert on the workers of this Dask scheduler.")
def convert(source: str, out: str, no_sync: bool, **options: Any) -> None:
    """Write a checkpoint's weights as .tensorbin files.

    SOURCE is a checkpoint file, a folder or a Hugging Face model's name. Files in the folder OUT that are up to date
    are left alone.
    """
    start = time.perf_counter()
    with showing_progress() as progress:
        result = checkpoint.convert(source, out, sync=not no_sync, progress=progress, **options)
    reports.show_conversion(result, out, time.perf_counter() - start)


@commands.command()
@click.argument("source")
@_recipe_options
@_json_option
def plan(source: str, as_json: bool, **options: Any) -> None:
    """List what convert would write, and whether it fits the board."""
    (say_json if as_json else reports.show_plan)(checkpoint.plan(source, **options))


@commands.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@_json_option
def inspect(paths: tuple[str, ...], as_json: bool) -> None:
    """Show a file's header, shards and provenance.

    For a folder or several files, show a line for each.
    """
    (say_json if as_json else reports.show_files)([file for path in paths for file in checkpoint.inspect(path)])


@commands.command()
@click.argument("cache")
@click.option("--source", metavar="SOURCE", help="Also find files that are stale or missing against this checkpoint.")
@_recipe_options
@click.option("--strict", is_flag=True, help="Fail on any file that is not ok, such as an unchecked one.")
@_json_option
def verify(cache: str, as_json: bool, **options: Any) -> int:
    """Find damaged, stale, missing and unused files.

    CACHE is a file or a folder. The recipe and target default to those that its files record.
    """
    with showing_progress() as progress:
        result = checkpoint.verify(cache, progress=progress, **options)
    (say_json if as_json else reports.show_verification)(result)
    return 0 if result.ok else 1


@commands.command()
@click.argument("source")
@click.argument("cache", required=False)
@_recipe_options
@_json_option
def compare(source: str, cache: str | None, as_json: bool, **options: Any) -> None:
    """Show each weight's error against the source, worst first.

    With no CACHE, convert in memory and write nothing.
    """
    (say_json if as_json else reports.show_comparisons)(checkpoint.compare(source, cache, **options))


@commands.command()
@click.argument("first")
@click.argument("second")
@_json_option
def diff(first: str, second: str, as_json: bool) -> int:
    """Compare two caches, or two files.

    Exits with 1 if they differ.
    """
    with showing_progress() as progress:
        result = checkpoint.diff(first, second, progress=progress)
    (say_json if as_json else reports.show_differences)(result)
    return 0 if result.same else 1


@commands.command()
@click.argument("cache")
@click.option("--source", metavar="SOURCE", help="Keep the files that convert makes from this checkpoint.")
@_recipe_options
@click.option("--report", metavar="FILE", multiple=True, help="Keep the files that this run used. May be repeated.")
@click.option("--delete", is_flag=True, help="Delete the files, and do not only list them.")
@click.option("--force", is_flag=True, help="Delete even if a report may lack files, or the source seems another.")
@_json_option
def prune(cache: str, as_json: bool, **options: Any) -> None:
    """List the files that a cache no longer needs.

    The recipe and target default to those that the files record. `run --report FILE` saves a report.
    """
    (say_json if as_json else reports.show_pruning)(checkpoint.prune(cache, **options))


@commands.command()
@click.argument("source", metavar="MODEL")
@click.argument("out")
@click.option(
    "--setting", metavar="NAME", help="performance, the default: gate and up in four bits, the rest in eight."
)
@click.option("--bits", type=float, help="Choose the tensors, within this mean size of a weight: 4.5 to 8.5.")
@click.option("--text", metavar="FILE", help="Calibrate on this text. Default: text that the model writes itself.")
@click.option("--tokens", type=int, help="How many tokens to calibrate on. Default: by the model's width.")
@click.option("--rope", default="meta", metavar="ORDER", help="meta, or hf for a loader that does not reorder q and k.")
@click.option("--seed", type=int, default=0, help="For all that is drawn by chance. Default: 0.")
@click.option("--device", default="cpu", metavar="NAME", help="Where torch runs the model, such as cuda. Default: cpu.")
@_json_option
def quantize(source: str, out: str, as_json: bool, **options: Any) -> None:
    """Choose four-bit weights that lose less than ttnn's rounding.

    MODEL is the folder or the Hugging Face name of a Llama, Mistral, Qwen2 or Qwen3. OUT becomes a checkpoint whose
    values ttnn packs without loss. If a run is killed, the same command goes on from where it was.
    """
    # torch reads this as it is imported. Threads that spin make sampling several times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    import tt_tensor.quantize

    with showing_steps() as progress:
        result = tt_tensor.quantize.quantize(source, out, progress=progress, **options)
    if as_json:
        say_json(result)
    else:
        reports.show_quantization(result, out)
