"""How far a program under `run` has come, and the report that is saved of it."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterator

from tt_tensor.activity import Activity
from tt_tensor.checkpoint import run_report
from tt_tensor.checkpoint.origin import Record
from tt_tensor.cli.printing import counted, size_text
from tt_tensor.cli.progress import lines_now_and_then, share_done
from tt_tensor.errors import Error
from tt_tensor.serialization import open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.standin.program import Ending

_STANDARD_ERROR = 2


@contextlib.contextmanager
def showing_run(activity: Activity, report: str | None) -> Iterator[None]:
    """A terminal is left to the program. The log is the one that we started with, whatever pytest captures later."""
    meter = _Meter(activity, run_report.earlier_bytes(report) if report else 0)
    if os.isatty(_STANDARD_ERROR):
        yield
        return
    with (
        open(os.dup(_STANDARD_ERROR), "w", buffering=1) as log,
        lines_now_and_then(meter.describe, lambda line: print(line, file=log)),
    ):
        yield


def save_run(path: str, ending: Ending, command: list[str]) -> None:
    activity = ending.activity
    run_report.save_report(
        path,
        activity.files,
        complete=ending.status == 0,
        started=activity.started,
        gaps=list(_gaps(ending)),
        command=command,
        status=ending.status,
        stops=[dataclasses.asdict(stop) for stop in ending.stops],
        dram={chip: use._asdict() for chip, use in sorted(activity.dram.items())},
    )


def _gaps(ending: Ending) -> Iterator[str]:
    """Why a run that ended well may not have seen every file that its program needs."""
    if ending.stops:
        yield f"its run stopped at {ending.stops[0].name}"
    if ending.activity.children:
        yield f"its program started other processes ({', '.join(sorted(ending.activity.children))})"
    if refused := [path for path, outcome in ending.activity.files.items() if outcome == "refused"]:
        yield f"its program was refused {refused[0]}"


class _Meter:
    """A program does not say how much is to come. An earlier report does, and so do its lazy weights."""

    def __init__(self, activity: Activity, earlier_bytes: int) -> None:
        self._activity, self._earlier_bytes = activity, earlier_bytes
        self._sizes: dict[str, int] = {}
        self._keys: set[str] = set()
        self._start = time.monotonic()

    def describe(self) -> str:
        for path in self._activity.files.copy().keys() - self._sizes.keys():
            self._look_at(path)
        size, seconds = sum(self._sizes.values()), time.monotonic() - self._start
        files, weights = counted(len(self._sizes), "file"), self._activity.weights.copy()
        if size < self._earlier_bytes:
            return f"{files}; of the last run's, {share_done(size, self._earlier_bytes, seconds)}"
        if done := sum(weights.get(key, 0) for key in self._keys):
            return f"{files}; of the checkpoint, {share_done(done, sum(weights.values()), seconds)}"
        return f"{files} ({size_text(size)}), time left not known"

    def _look_at(self, path: str) -> None:
        self._sizes[path] = 0
        with contextlib.suppress(Error), guarded():
            file = open_file(path)
            self._sizes[path] = file.data.size
            if record := Record.read(file.provenance):
                self._keys.update(record.sources)
