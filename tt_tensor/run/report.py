"""How far a program under `run` has come, and the report that is saved of it."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tt_tensor.activity import Activity
from tt_tensor.checkpoint import run_report
from tt_tensor.errors import Error
from tt_tensor.serialization import open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.provenance import Record
from tt_tensor.standin.stops import Stop


def save_run(path: str, activity: Activity, status: int, stops: Sequence[Stop], command: list[str]) -> None:
    run_report.save_report(
        path,
        activity.files,
        complete=status == 0,
        started=activity.started,
        gaps=list(_gaps(activity, stops)),
        command=command,
        status=status,
        stops=[dataclasses.asdict(stop) for stop in stops],
        dram={chip: use._asdict() for chip, use in sorted(activity.dram.items())},
    )


def _gaps(activity: Activity, stops: Sequence[Stop]) -> Iterator[str]:
    """Why a run that ended well may not have seen every file that its program needs."""
    if stops:
        yield f"its run stopped at {stops[0].name}"
    if activity.children:
        yield f"its program started other processes ({', '.join(sorted(activity.children))})"
    if refused := [path for path, outcome in activity.files.items() if outcome == "refused"]:
        yield f"its program was refused {refused[0]}"


class Reading(NamedTuple):
    """The files so far, and the bytes that are `done` of the `total` of some `whole`, if one is known."""

    files: int
    done: int
    total: int = 0
    whole: str | None = None


class Meter:
    """A program does not say how much is to come. An earlier report does, and so do its lazy weights."""

    def __init__(self, activity: Activity, report: str | None) -> None:
        self._activity = activity
        self._earlier_bytes = run_report.earlier_bytes(report) if report else 0
        self._sizes: dict[str, int] = {}
        self._keys: set[str] = set()

    def read(self) -> Reading:
        for path in self._activity.files.copy().keys() - self._sizes.keys():
            self._look_at(path)
        files = len(self._sizes)
        size = sum(self._sizes.values())
        if size < self._earlier_bytes:
            return Reading(files, size, self._earlier_bytes, "the last run's")
        weights = self._activity.weights.copy()
        if done := sum(weights.get(key, 0) for key in self._keys):
            return Reading(files, done, sum(weights.values()), "the checkpoint")
        return Reading(files, size)

    def _look_at(self, path: str) -> None:
        self._sizes[path] = 0
        with contextlib.suppress(Error), guarded():
            file = open_file(path)
            self._sizes[path] = file.data.size
            if record := Record.read(file.provenance):
                self._keys.update(record.sources)
