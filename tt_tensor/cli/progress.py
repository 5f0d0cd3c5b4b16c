"""Signs of life on standard error: a bar on a terminal, and a line now and then in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from tt_tensor.cli.printing import say, size_text

SECONDS_BETWEEN_LINES = 10.0
_QUIET_SECONDS = 25.0  # while nothing is done yet, so that a failure to start is the only line

Progress = Callable[[int, int], None]
StepProgress = Callable[[str, int, int], None]


def showing_progress() -> contextlib.AbstractContextManager[Progress]:
    """Give a function to call with the bytes done and the bytes in all."""
    return _bar() if sys.stderr.isatty() else _lines()


def showing_steps() -> contextlib.AbstractContextManager[StepProgress]:
    """Give a function to call with a step's name, and how much of how much is done."""
    return _step_bars() if sys.stderr.isatty() else _step_lines()


@contextlib.contextmanager
def lines_now_and_then(describe: Callable[[], str], write: Callable[[str], None]) -> Iterator[None]:
    """Write each description that is not empty from a thread, so that lines keep coming during one long step."""
    start, ended = time.monotonic(), threading.Event()

    def keep_saying() -> None:
        with contextlib.suppress(OSError, ValueError):  # the log was closed
            while not ended.wait(SECONDS_BETWEEN_LINES):
                if description := describe():
                    write(f"tt-tensor: after {_clock(time.monotonic() - start)}: {description}")

    thread = threading.Thread(target=keep_saying, name="tt-tensor progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def share_done(done: int, total: int, seconds: float) -> str:
    """Say how far a job is, and how long the rest takes if it goes on as in the `seconds` so far."""
    left = f"about {_clock(seconds * (total - done) / done)} left" if done else "time left not yet known"
    return f"{size_text(done)} of {size_text(total)} ({100 * done // max(total, 1)}%), {left}"


@contextlib.contextmanager
def _lines() -> Iterator[Progress]:
    latest, start, first_call = (0, 0), time.monotonic(), 0.0

    def note(done: int, total: int) -> None:
        nonlocal latest, first_call
        first_call, latest = first_call or time.monotonic(), (done, total)

    def describe() -> str:
        if not latest[0] and time.monotonic() - start < _QUIET_SECONDS:
            return ""
        return share_done(*latest, time.monotonic() - first_call) if first_call else "still preparing"

    with lines_now_and_then(describe, lambda line: say(line, err=True)):
        yield note


@contextlib.contextmanager
def _bar() -> Iterator[Progress]:
    from rich import console, progress

    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(*columns, console=console.Console(stderr=True, markup=False), transient=True)
    task = bar.add_task("")

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()  # only now, after any download has drawn its own

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


@contextlib.contextmanager
def _step_lines() -> Iterator[StepProgress]:
    latest = ""

    def note(step: str, done: int, total: int) -> None:
        nonlocal latest
        latest = f"{step.lower()}, {done} of {total}"

    with lines_now_and_then(lambda: latest, lambda line: say(line, err=True)):
        yield note


@contextlib.contextmanager
def _step_bars() -> Iterator[StepProgress]:
    from rich import console, progress

    # One layer of a large model takes minutes.
    bars = progress.Progress(console=console.Console(stderr=True), transient=True, speed_estimate_period=3600)
    tasks: dict[str, progress.TaskID] = {}

    def show(step: str, done: int, total: int) -> None:
        if step not in tasks:
            tasks[step] = bars.add_task(step, total=total)
            bars.start()  # only now, after any download has drawn its own
        bars.update(tasks[step], completed=done)

    try:
        yield show
    finally:
        if bars.live.is_started:
            bars.stop()


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
