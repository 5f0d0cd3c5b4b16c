"""`tt-tensor run`: its arguments and its closing report."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

import click

from tt_tensor.activity import Activity, DramUse, watching
from tt_tensor.cli.printing import counted, say, size_text
from tt_tensor.device.boards import BOARDS

if TYPE_CHECKING:
    from tt_tensor.standin.program import Ending

_MOST_LISTED = 20
_CACHE_MODES = ("check", "refresh", "load", "reuse")


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--board", metavar="NAME", help=f"{', '.join(BOARDS)}. Default: n150.")
@click.option("--real", is_flag=True, help="Use the installed ttnn, with faster conversions and a checked cache.")
@click.option("--cache-mode", type=click.Choice(_CACHE_MODES), help="The mode of as_tensor. Default: check.")
@click.option("--lazy", is_flag=True, help="Have the usual loaders read each weight only while it is converted.")
@click.option("--until-compute", is_flag=True, help="Take the first kernel as the normal end.")
@click.option("--report", metavar="FILE", help="Save the closing report as JSON, which prune reads.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module, such as pytest.")
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def run(
    script: str,
    arguments: tuple[str, ...],
    board: str | None,
    real: bool,
    cache_mode: str | None,
    lazy: bool,
    until_compute: bool,
    report: str | None,
    is_module: bool,
) -> int:
    """Run a model's own code with no chip and no ttnn.

    In SCRIPT, `import ttnn` gives a stand-in that converts and caches weights as ttnn does, and runs no kernel.
    With --real it gives the installed ttnn, whose conversions and cache then go through tt_tensor.
    """
    from tt_tensor import standin
    from tt_tensor.api.cache import MODE_VARIABLE
    from tt_tensor.bridge.launching import accelerating_on_import
    from tt_tensor.cli.run_children import following_children
    from tt_tensor.cli.run_progress import save_run, showing_run
    from tt_tensor.standin.program import run_program

    if not is_module and not os.path.exists(script):
        raise click.UsageError(f"there is no script {script!r}; for a module, put -m before its name")
    if real and (board or until_compute):
        raise click.UsageError("--board and --until-compute are for the stand-in; leave them out, or --real")
    if cache_mode:
        os.environ[MODE_VARIABLE] = cache_mode
    if not real:
        standin.install(board or "n150")
    if lazy:
        from tt_tensor.run import loaders

        loaders.install()
    report = report and os.path.realpath(report)  # the program may change its folder
    with (
        watching() as activity,
        showing_run(activity, report),
        following_children(activity) if report else contextlib.nullcontext(),
        accelerating_on_import() if real else contextlib.nullcontext() as acceleration,
    ):
        ending = run_program(script, arguments, activity, is_module=is_module, until_compute=until_compute)
    if os.getpid() != activity.process:  # a child of `os.fork`, which knows only its part
        return ending.status
    show_ending(ending, until_compute)
    for line in acceleration.report().splitlines() if acceleration else ():
        say(f"tt-tensor: {line}", err=True)
    if report:
        save_run(report, ending, [*["-m"] * is_module, script, *arguments])
    return ending.status


def show_ending(ending: Ending, until_compute: bool) -> None:
    """The report goes to stderr, so that stdout is the program's alone."""
    if not sys.stdout.closed:
        sys.stdout.flush()
    for line in (*_file_lines(ending.activity), *_dram_lines(ending.activity)):
        say(f"tt-tensor: {line}", err=True)
    for stop in ending.stops:
        if stop.is_kernel and until_compute:
            say(f"tt-tensor: stopped at the kernel {stop.name}, called at {stop.file}:{stop.line}", err=True)
        else:
            way_out = ". If the model is built by then, pass --until-compute" if stop.is_kernel else ""
            say(f"tt-tensor: error: {stop}{way_out}", err=True)
    for path in ending.withheld[:_MOST_LISTED]:
        say(f"tt-tensor: error: the program went on after that, so {path} was not written", err=True)


def _file_lines(activity: Activity) -> list[str]:
    def tally(counts: Counter[str]) -> str:
        return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("written", "hit", "refused"))

    folders: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for path, outcome in activity.files.items():
        folders[os.path.dirname(path)][outcome] += 1
    refused = [f"  refused: {path}" for path, outcome in activity.files.items() if outcome == "refused"]
    return [
        f"{counted(len(activity.files), 'file')}: {tally(Counter(activity.files.values()))}",
        *_at_most([f"  {folder}: {tally(counts)}" for folder, counts in sorted(folders.items())]),
        *_at_most(refused),
    ]


def _at_most(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LISTED else [*lines[:_MOST_LISTED], f"  and {len(lines) - _MOST_LISTED} more"]


def _dram_lines(activity: Activity) -> list[str]:
    alike: defaultdict[DramUse, list[int]] = defaultdict(list)
    for chip, use in sorted(activity.dram.items()):
        alike[use].append(chip)
    return [
        f"DRAM of {_chips_text(chips)}: {size_text(used)} of {size_text(size)} in use at the most ({used / size:.1%})"
        for (used, size), chips in alike.items()
    ]


def _chips_text(chips: list[int]) -> str:
    if len(chips) == 1:
        return f"chip {chips[0]}"
    is_span = chips[-1] - chips[0] + 1 == len(chips)
    return f"each of chips {f'{chips[0]}-{chips[-1]}' if is_span else ', '.join(map(str, chips))}"
