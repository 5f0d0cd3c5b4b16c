"""How far a program under `run` has come, and the report that is saved of it."""

import contextlib
import os
import time
from typing import NamedTuple

from tt_tensor.checkpoint import run_report
from tt_tensor.errors import Error
from tt_tensor.run.journal import Journal
from tt_tensor.run.mode import Ending
from tt_tensor.serialization import open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.provenance import Record


class SavedReport:
    """It replaces an earlier report at once, and says that the run is incomplete until `finish` knows better."""

    def __init__(self, path: str, command: list[str]) -> None:
        self._path = os.path.realpath(path)
        self._command = command
        self._started = time.time()
        self.earlier_bytes = run_report.earlier_bytes(self._path)
        run_report.save_report(
            self._path, {}, complete=False, started=self._started, command=command, status=None, stops=[], dram={}
        )

    def finish(self, ending: Ending) -> None:
        run_report.save_report(
            self._path,
            ending.journal.files,
            complete=ending.status == 0 and not ending.is_cut_short,
            started=self._started,
            gaps=ending.gaps,
            command=self._command,
            status=ending.status,
            dram={chip: use._asdict() for chip, use in sorted(ending.journal.dram.items())},
            **{"stops": [], **ending.details},
        )


class Reading(NamedTuple):
    """The files so far, and the bytes that are `done` of the `total` of some `whole`, if one is known."""

    files: int
    done: int
    total: int = 0
    whole: str | None = None


class Meter:
    """A program does not say how much is to come. An earlier report does, and so do its lazy weights."""

    def __init__(self, journal: Journal, earlier_bytes: int) -> None:
        self._journal = journal
        self._earlier_bytes = earlier_bytes
        self._sizes: dict[str, int] = {}
        self._keys: set[str] = set()

    def read(self) -> Reading:
        for path in self._journal.files.copy().keys() - self._sizes.keys():
            self._look_at(path)
        files = len(self._sizes)
        size = sum(self._sizes.values())
        if size < self._earlier_bytes:
            return Reading(files, size, self._earlier_bytes, "the last run's")
        weights = self._journal.weights.copy()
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
