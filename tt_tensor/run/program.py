"""A run as the command sees it: start the program with the hook, follow its journal, and say how it ended."""

import dataclasses
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tt_tensor.checkpoint.listing import RunRecord, board_holding, list_run, run_label
from tt_tensor.run.children import with_hook
from tt_tensor.run.hook import MODES
from tt_tensor.run.journal import Journal
from tt_tensor.run.mode import Ending, Mode, Options
from tt_tensor.run.process import Exit, run_python
from tt_tensor.run.report import Meter, SavedReport

_SECONDS_TO_OBEY = 5.0
_WHY_NO_FILE = (
    "a file is written only when the program calls dump_tensor, or as_tensor with a cache_file_name. "
    "Some models keep no cache, and others only when they are given a folder for it"
)


@dataclass(frozen=True)
class Program:
    script: str
    arguments: Sequence[str]
    is_module: bool

    @property
    def name(self) -> list[str]:
        """The command less its arguments, which may hold secrets."""
        return ["-m", self.script] if self.is_module else [self.script]

    @property
    def for_python(self) -> list[str]:
        return ["-m" if self.is_module else "--", self.script, *self.arguments]


def run_program(
    program: Program, options: Options, cache_mode: str | None, report: str | None, on_start: Callable[[Meter], None]
) -> Ending:
    """Run the program to its end, and save the `report` if one is named."""
    with tempfile.TemporaryDirectory(prefix="tt-tensor-run-", ignore_cleanup_errors=True) as folder:
        options = dataclasses.replace(options, folder=os.path.abspath(folder), follows_children=bool(report))
        mode = MODES[options.mode](options)
        variables = mode.prepare() | options.as_environment()
        variables["PYTHONPATH"] = with_hook(os.environ.get("PYTHONPATH", ""))
        if cache_mode:
            from tt_tensor.api.cache import MODE_VARIABLE  # slow to import

            variables[MODE_VARIABLE] = cache_mode
        saved = SavedReport(report, program.name) if report else None
        journal = Journal(options.folder)
        started = time.time()
        on_start(Meter(journal, saved.earlier_bytes if saved else 0))

        watch = _Watch(journal, mode)
        exited = run_python(program.for_python, variables, options.folder, watch.look)
        journal.read()
        ending = _ending(exited, journal)
        mode.conclude(ending)
    if watch.interrupted_at is not None:
        ending.status = 1
        ending.errors.append("the program did not end after that, so it was interrupted")
    _keep_manifests(ending, mode, started)
    if saved:
        saved.finish(ending)
    return ending


def _keep_manifests(ending: Ending, mode: Mode, started: float) -> None:
    events = ending.journal.events
    devices = {(event["arch"], event["dram_banks"], event["chips"]) for event in events["device"]}
    label = run_label(mode.board or board_holding(devices), {event["path"] for event in events["hub file"]})
    read_only = {event["folder"] for event in events["read_only"]}
    ended_well = ending.status == 0 and not ending.is_cut_short
    announced = {event["folder"] for event in events["announced"]}
    for error in list_run(RunRecord(ending.journal.files, read_only, label, started, ended_well, announced)):
        ending.fail(f"a manifest lacks this run's files: {error}")


class _Watch:
    """Keeps the journal read, and ends a program that is stuck: first as Ctrl-C would, and then by force."""

    def __init__(self, journal: Journal, mode: Mode) -> None:
        self._journal = journal
        self._mode = mode
        self.interrupted_at: float | None = None

    def look(self) -> signal.Signals | None:
        self._journal.read()
        if not self._mode.is_stuck(self._journal):
            return None
        if self.interrupted_at is None:
            self.interrupted_at = time.monotonic()
            return signal.SIGINT
        return signal.SIGKILL if time.monotonic() - self.interrupted_at > _SECONDS_TO_OBEY else None


def _ending(exited: Exit, journal: Journal) -> Ending:
    # A program may take a signal for its cue to end with status 0. `os._exit` skips the event "ended".
    is_cut_short = exited.was_signalled or not journal.has("ended", exited.process)
    ending = Ending(journal, exited.status, is_cut_short)
    if exited.status < 0:
        ending.errors.append(f"the program was ended by signal {-exited.status} ({signal.strsignal(-exited.status)})")
    if not journal.is_whole:
        ending.fail(f"part of this report was lost, as {tempfile.gettempdir()} was full or was cleared; set TMPDIR")
    elif exited.status >= 0 and not journal.has("began", exited.process):
        ending.fail(f"the program ran without tt_tensor, which {sys.executable} did not find as it started; install it")
    if exited.status == 0 and not journal.files:
        ending.notes.append(_WHY_NO_FILE)
    if children := sorted({event["name"] for event in journal.events["child"]}):
        ending.gaps.append(f"its program started other processes ({', '.join(children)})")
    if refused := [path for path, outcome in journal.files.items() if outcome == "refused"]:
        ending.gaps.append(f"its program was refused {refused[0]}")
    return ending
