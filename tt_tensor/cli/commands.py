"""The arguments of each command, and how `tt-tensor` starts and ends."""

import contextlib
import functools
import gc
import os
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import click

import tt_tensor
from tt_tensor import checkpoint
from tt_tensor.cli import reports
from tt_tensor.cli.display import Progress, say, say_json
from tt_tensor.cli.options import PATH, all_option, as_share, json_option, not_nan, offering, recipe_options
from tt_tensor.device.boards import BOARDS
from tt_tensor.errors import Error
from tt_tensor.flattening import flattening
from tt_tensor.native import _native

_INTERRUPTED = 130
_CACHE_MODES = ("check", "refresh", "load", "reuse")


def _show(result: Any, as_json: bool, for_people: Callable[..., None], *arguments: Any) -> None:
    if as_json:
        say_json(result)
    else:
        for_people(result, *arguments)


def _prints_aside(as_json: bool) -> contextlib.AbstractContextManager[object]:
    """What a Python recipe prints must not land in the JSON."""
    return contextlib.redirect_stdout(sys.stderr) if as_json else contextlib.nullcontext()


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tt_tensor.__version__, message="tt-tensor %(version)s")
@click.option("--cmake-dir", is_flag=True, help="Print the folder in which CMake finds the C++ library.")
@click.pass_context
def commands(context: click.Context, cmake_dir: bool) -> None:
    """Turn checkpoints into the weight caches that ttnn loads, and check them."""
    if cmake_dir:
        click.echo(os.path.join(os.path.dirname(_native.__file__), "lib", "cmake", "tt_tensor"))
        context.exit()
    if context.invoked_subcommand is None:
        click.echo(context.get_help())
    elif context.invoked_subcommand != run.name:  # a user's program would inherit the variable
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        context.with_resource(warnings.catch_warnings())
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"tt-tensor: warning: {message}", err=True)


@commands.command()
@click.argument("source", type=PATH)
@click.argument("out", type=PATH)
@recipe_options
@click.option("--no-sync", is_flag=True, help="Do not wait for each file to reach the disk.")
@click.option("--force", is_flag=True, help="Write despite files of another board or model, or a disk that seems full.")
@click.option("--allow-flattening", is_flag=True, help="Store weights that lose values, as to an infinity, like ttnn.")
@click.option("--dask", metavar="ADDRESS", help="Convert on the workers of this Dask scheduler.")
@json_option
def convert(source: str, out: str, no_sync: bool, allow_flattening: bool, as_json: bool, **options: Any) -> None:
    """Write a checkpoint's weights as .tensorbin files.

    SOURCE is a checkpoint file, a folder, or a Hugging Face model's name or address. Files in the folder OUT that are
    up to date are left alone.
    """
    start = time.perf_counter()
    with _prints_aside(as_json), flattening(allow_flattening), Progress() as progress:
        result = checkpoint.convert(source, out, sync=not no_sync, progress=progress.show_bytes, **options)
    _show(result, as_json, reports.show_conversion, out, time.perf_counter() - start)


@commands.command()
@click.argument("source", type=PATH)
@recipe_options
@all_option
@json_option
def plan(source: str, show_all: bool, as_json: bool, **options: Any) -> None:
    """List what convert would write, largest first, and whether it fits the board."""
    with _prints_aside(as_json):
        result = checkpoint.plan(source, **options)
    _show(result, as_json, reports.show_plan, show_all)


@commands.command()
@click.argument("paths", type=PATH, metavar="PATH...", nargs=-1, required=True)
@json_option
def inspect(paths: tuple[str, ...], as_json: bool) -> int:
    """Show a file's header, shards and provenance.

    For a folder or several files, show a line for each. Exits with 1 if any cannot be read.
    """
    errors: list[Error] = []
    files = [file for path in paths for file in checkpoint.inspect(path, on_error=errors.append)]
    if files:
        _show(files, as_json, reports.show_files)
    for error in errors:
        _say_error(error)
    return 1 if errors else 0


@commands.command()
@click.argument("cache", type=PATH)
@click.option(
    "--source", type=PATH, metavar="SOURCE", help="Also find files that are stale or missing against this checkpoint."
)
@recipe_options
@click.option("--strict", is_flag=True, help="Fail on any file that is not ok, such as an unchecked one.")
@click.option("--accept", is_flag=True, help="First make the manifest list the files as they are now.")
@all_option
@json_option
def verify(cache: str, show_all: bool, as_json: bool, **options: Any) -> int:
    """Find damaged, stale, missing, foreign and unused files.

    CACHE is a file or a folder. The recipe and target default to those that its files record.
    """
    with _prints_aside(as_json), Progress() as progress:
        result = checkpoint.verify(cache, progress=progress.show_bytes, **options)
    _show(result, as_json, reports.show_verification, show_all)
    return 0 if result.ok else 1


@commands.command()
@click.argument("source", type=PATH)
@click.argument("cache", type=PATH, required=False)
@recipe_options
@click.option("--max-relative-error", metavar="PERCENT", callback=as_share, help="Fail above this, such as 1.5%.")
@click.option("--min-pcc", type=click.FloatRange(-1, 1), callback=not_nan, help="Fail below this, such as 0.999.")
@all_option
@json_option
def compare(
    source: str,
    cache: str | None,
    max_relative_error: float | None,
    min_pcc: float | None,
    show_all: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Show each weight's error against the source, worst first.

    With no CACHE, convert in memory and write nothing. With a limit, exits with 1 if a file is past it, or cannot be
    measured.
    """
    from tt_tensor.checkpoint.comparison import Limits

    limits = Limits(max_relative_error, min_pcc)
    with _prints_aside(as_json):
        comparisons = checkpoint.compare(source, cache, strict=limits.any_set, **options)
    _show(comparisons, as_json, reports.show_comparisons, limits, show_all)
    return 0 if all(map(limits.allow, comparisons)) else 1


@commands.command()
@click.argument("first", type=PATH)
@click.argument("second", type=PATH)
@all_option
@json_option
def diff(first: str, second: str, show_all: bool, as_json: bool) -> int:
    """Compare two caches, or two files.

    Exits with 1 if they differ.
    """
    with Progress() as progress:
        result = checkpoint.diff(first, second, progress=progress.show_bytes)
    _show(result, as_json, reports.show_differences, show_all)
    return 0 if result.same else 1


@commands.command()
@click.argument("cache", type=PATH)
@click.option("--source", type=PATH, metavar="SOURCE", help="Keep the files that convert makes from this checkpoint.")
@recipe_options
@click.option(
    "--report", type=PATH, metavar="FILE", multiple=True, help="Keep the files that this run used. May be repeated."
)
@click.option("--delete", is_flag=True, help="Delete the files, and do not only list them.")
@click.option("--force", is_flag=True, help="Delete even if a report may lack files, or the source seems another.")
@json_option
def prune(cache: str, as_json: bool, **options: Any) -> None:
    """List the files that a cache no longer needs.

    The recipe and target default to those that the files record. `run --report FILE` saves a report.
    """
    with _prints_aside(as_json):
        result = checkpoint.prune(cache, **options)
    _show(result, as_json, reports.show_pruning)


@commands.command()
@click.argument("source", type=PATH, metavar="MODEL")
@click.argument("out", type=PATH)
@click.option(
    "--setting", metavar="NAME", help="performance, the default: gate, up and experts in four bits, the rest in eight."
)
@click.option("--bits", type=float, help="Choose the tensors, within this mean size of a weight: 4.5 to 8.5.")
@click.option(
    "--text", type=PATH, metavar="FILE", help="Calibrate on this text, JSON or JSON Lines. Default: the model's own."
)
@click.option("--tokens", type=int, help="How many tokens to calibrate on. Default: by the model's width.")
@click.option("--rope", default="meta", metavar="ORDER", help="meta, or hf for a loader that reorders nothing.")
@click.option("--split", type=int, metavar="N", help="Over how many devices tt-metal splits each expert of gpt-oss.")
@click.option("--seed", type=int, default=0, help="For all that is drawn by chance. Default: 0.")
@click.option("--device", default="cpu", metavar="NAME", help="Where torch runs the model, such as cuda. Default: cpu.")
@json_option
def quantize(source: str, out: str, as_json: bool, **options: Any) -> None:
    """Choose four-bit weights that lose less than ttnn's rounding.

    MODEL is the folder or the Hugging Face name of a Llama, Mistral, Qwen2, Qwen3, Mixtral, Qwen3-MoE, gpt-oss or
    Granite MoE. OUT becomes a checkpoint whose values ttnn packs without loss. If a run is killed, the same command
    goes on from where it was.
    """
    # torch reads these as it is imported. Threads that spin for long make sampling several times slower on a busy
    # machine, and waking them for each small product makes it half as fast on a quiet one.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    import tt_tensor.quantize

    with Progress() as progress:
        result = tt_tensor.quantize.quantize(source, out, progress=progress.show_step, **options)
    _show(result, as_json, reports.show_quantization, out, options["text"])


@commands.command(context_settings={"allow_interspersed_args": False})
@click.option("--board", metavar="NAME", shell_complete=offering(BOARDS), help=f"{', '.join(BOARDS)}. Default: n150.")
@click.option("--real", is_flag=True, help="Use the installed ttnn, with faster conversions and a checked cache.")
@click.option(
    "--mock",
    metavar="BOARD",
    shell_complete=offering(BOARDS),
    help="As --real, on a mock of this board whose values tt_tensor holds.",
)
@click.option("--cache-mode", type=click.Choice(_CACHE_MODES), help="The mode of as_tensor. Default: check.")
@click.option("--lazy", is_flag=True, help="Have the usual loaders read each weight only while it is converted.")
@click.option("--until-compute", is_flag=True, help="Take the first kernel as the normal end.")
@click.option("--report", type=PATH, metavar="FILE", help="Save the closing report as JSON, which prune reads.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module, such as pytest.")
@click.argument("script", type=PATH)
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED, shell_complete=PATH.shell_complete)
def run(
    script: str,
    arguments: tuple[str, ...],
    board: str | None,
    real: bool,
    mock: str | None,
    cache_mode: str | None,
    lazy: bool,
    until_compute: bool,
    report: str | None,
    is_module: bool,
) -> int:
    """Run a model's own code with no chip.

    In SCRIPT, `import ttnn` gives a stand-in that converts and caches weights as ttnn does, and runs no kernel.
    With --real it gives the installed ttnn, whose conversions and cache then go through tt_tensor.
    With --mock that ttnn runs on a mock board, so the program goes on past its kernels. The status is then 3 if it
    read an unknown value, or if a file was withheld.
    """
    from tt_tensor.run.mode import Options
    from tt_tensor.run.process import die_of
    from tt_tensor.run.program import Program, run_program

    if not is_module and not os.path.exists(script):
        raise click.UsageError(f"there is no script {script!r}; for a module, put -m before its name")
    if real and (board or until_compute):
        raise click.UsageError("--board and --until-compute are for the stand-in; leave them out, or --real")
    if mock is not None and (real or board or until_compute):
        raise click.UsageError(
            "--mock names its board and runs to the end; leave out --board, --real and --until-compute"
        )
    program = Program(script, arguments, is_module)
    if mock is None:
        options = Options("real" if real else "stand-in", board, lazy, until_compute)
    else:
        options = Options("mock", mock, lazy)
    with Progress() as progress:
        ending = run_program(program, options, cache_mode, report, functools.partial(reports.follow_run, progress))
    with contextlib.suppress(OSError):  # the status matters more, if nobody reads the log any longer
        reports.show_ending(ending)
    if ending.status < 0:
        die_of(-ending.status)
    return ending.status


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run `tt-tensor`, and exit with 0, with 1 after a failure, or with 2 for a command line that makes no sense."""
    gc.freeze()  # so that no collection, and above all the one at exit, walks the imported modules
    if sys.stdout is None:  # it was closed, as by `>&-`
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    try:
        status = commands.main(arguments, prog_name="tt-tensor", standalone_mode=False)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", _INTERRUPTED)
    except (Error, OSError) as error:
        _fail(str(error), 1)
    sys.exit(status or 0)


def _say_error(message: object) -> None:
    say(f"tt-tensor: error: {message}", err=True)


def _fail(message: str, status: int) -> NoReturn:
    _say_error(message)
    sys.exit(status)
