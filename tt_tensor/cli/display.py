"""Lines, tables, JSON and progress. Text from a checkpoint can hold anything, so all of it is escaped."""

import contextlib
import dataclasses
import datetime
import json
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click
from rich.filesize import decimal

from tt_tensor.errors import printable

if TYPE_CHECKING:
    import rich.progress

SECONDS_BETWEEN_LINES = 10.0
_QUIET_SECONDS = 25.0  # while nothing is done yet, so that a failure to start is the only line


def say(line: str = "", *, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    click.echo(printable(line).encode(encoding, "backslashreplace").decode(encoding), err=err)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [headings]
    for row in rows:
        lines.append([printable(str(cell)) for cell in row])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip())


def say_json(result: Any) -> None:
    click.echo(json.dumps(_as_json(result), indent=2))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {name: _as_json(field) for name, field in vars(value).items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Progress:
    """Signs of life on standard error: a bar for each step on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._closing = contextlib.ExitStack()
        self._bars: rich.progress.Progress | None = None
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._start = time.monotonic()
        self._first_bytes: float | None = None
        self._describe: Callable[[], str] = lambda: self._after_quiet_start("still preparing")

    def __enter__(self) -> "Progress":
        if not sys.stderr.isatty():
            # A thread writes the lines, so that they keep coming during one long step.
            ended = threading.Event()
            thread = threading.Thread(target=self._keep_saying, args=[ended], name="tt-tensor progress", daemon=True)
            thread.start()
            self._closing.callback(thread.join)
            self._closing.callback(ended.set)
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def show_bytes(self, done: int, total: int) -> None:
        since = self._first_bytes = self._first_bytes or time.monotonic()

        def describe() -> str:
            line = share_done(done, total, time.monotonic() - since)
            return line if done else self._after_quiet_start(line)

        self._describe = describe
        self._draw("", done, total, f"{decimal(done)} of {decimal(total)}")

    def show_step(self, step: str, done: int, total: int) -> None:
        self._describe = lambda: f"{step.lower()}, {done} of {total}"
        self._draw(step, done, total, f"{done} of {total}")

    def follow(self, describe: Callable[[], str]) -> None:
        """Ask `describe` for each line of a log, and leave a terminal alone."""
        self._describe = describe

    def _keep_saying(self, ended: threading.Event) -> None:
        with contextlib.suppress(OSError, ValueError):  # the log was closed
            while not ended.wait(SECONDS_BETWEEN_LINES):
                if line := self._describe():
                    say(f"tt-tensor: after {_clock(time.monotonic() - self._start)}: {line}", err=True)

    def _after_quiet_start(self, line: str) -> str:
        return line if time.monotonic() - self._start >= _QUIET_SECONDS else ""

    def _draw(self, step: str, done: int, total: int, amount: str) -> None:
        if not sys.stderr.isatty():
            return
        if self._bars is None:  # only now, after any download has drawn its own bar
            self._bars = self._closing.enter_context(_bars())
        if step not in self._tasks:
            self._tasks[step] = self._bars.add_task(step, total=total, amount=amount)
        self._bars.update(self._tasks[step], completed=done, total=total, amount=amount)


def _bars() -> "rich.progress.Progress":
    from rich import console, progress

    return progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        "{task.fields[amount]}",
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        speed_estimate_period=3600,  # one layer of a large model takes minutes to quantize
    )


def share_done(done: int, total: int, seconds: float) -> str:
    """Say how far a job is, and how long the rest takes if it goes on as in the `seconds` so far."""
    left = f"about {_clock(seconds * (total - done) / done)} left" if done else "time left not yet known"
    return f"{decimal(done)} of {decimal(total)} ({100 * done // max(total, 1)}%), {left}"


def _clock(seconds: float) -> datetime.timedelta:
    return datetime.timedelta(seconds=round(seconds))
