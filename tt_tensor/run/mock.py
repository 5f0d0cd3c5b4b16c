"""`run --mock`: the installed ttnn on a mock board whose values tt_tensor holds, and what the report says of it."""

import faulthandler
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from tt_tensor import activity
from tt_tensor.extras import MissingExtraError
from tt_tensor.run.journal import Event
from tt_tensor.run.mode import Ending
from tt_tensor.run.real import Real

if TYPE_CHECKING:
    from tt_tensor.mock.hooks import Hooks

INEXACT = 3  # the status of a run whose program succeeded, but read an unknown value or had a file withheld

_TESTED_RELEASES = ("0.81.1",)
_MOST_LISTED = 10
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)


class Mock(Real):
    hooks: "Hooks | None" = None  # once the process has imported ttnn

    @property
    def _folder(self) -> Path:
        return Path(self.options.folder, "board")

    def prepare(self) -> dict[str, str]:
        from tt_tensor.device.boards import board_named
        from tt_tensor.mock.runtime import prepare_board

        board = board_named(self.options.board or "")
        self._folder.mkdir()
        prepare_board(board, self._folder)
        return {}

    def install(self) -> None:
        self._point_at_board()
        activity.guards.append(self._guard)
        super().install()

    def _point_at_board(self) -> None:
        from tt_tensor.mock.variables import point_only_this_process

        point_only_this_process(self._folder)

    def _guard(self, path: str) -> None:
        """A worker that never imports ttnn may be handed an inexact value too."""
        from tt_tensor.mock.files import guard
        from tt_tensor.mock.findings import Doubt

        guard(self.hooks.shadow.doubt if self.hooks else Doubt(self._folder), path)

    def on_import(self, ttnn: ModuleType) -> None:
        from tt_tensor.device.boards import board_named
        from tt_tensor.mock.hooks import Hooks

        self._point_at_board()  # ttnn has not read its variables yet, and the program may have changed them
        if not faulthandler.is_enabled() and sys.__stderr__:
            faulthandler.enable(sys.__stderr__, all_threads=False)
        try:
            ttnn.Tensor.buffer_unique_id  # noqa: B018
            self.hooks = Hooks(ttnn, board_named(self.options.board or ""), self._folder)
            super().on_import(ttnn)
        except AttributeError as error:
            why = f"--mock cannot follow the values of ttnn {_release()} ({error}); install ttnn {_TESTED_RELEASES[-1]}"
            activity.note("unfit", why=why)
            raise MissingExtraError(why) from error

    def conclude(self, ending: Ending) -> None:
        from tt_tensor.mock.findings import calls_cut_short

        super().conclude(ending)
        events = ending.journal.events
        for why in dict.fromkeys(event["why"] for event in events["unfit"]):
            ending.fail(why)
        if (release := _release()) not in _TESTED_RELEASES:
            ending.notes.append(f"--mock has not been tested with ttnn {release}, only with {_TESTED_RELEASES[-1]}")
        cut_short = calls_cut_short(self._folder)
        for call in cut_short:
            if -ending.status in _CRASHES:
                ending.fail(f"ttnn crashed in {call}")
            else:
                ending.fail(f"a process of the program died in {call}")
        reached_end = ending.status == 0 and not ending.is_cut_short
        ending.notes.append(
            f"the program {'reached' if reached_end else 'did not reach'} its end on a mock {self.options.board}"
        )
        ending.details["mock"] = {"board": self.options.board, "ttnn": release, "reached_end": reached_end}
        ending.details["mock"]["cut_short"] = cut_short
        _report_l1(ending)
        _report_values(ending)


def _report_l1(ending: Ending) -> None:
    peaks = [{"used": event["used"], "size": event["size"]} for event in ending.journal.events["l1"]]
    peak = ending.details["mock"]["l1"] = max(peaks, key=lambda each: each["used"], default=None)
    if peak is None:
        ending.notes.append("L1: no tensor was kept there")
    else:
        ending.notes.append(f"L1: at most {peak['used']:,} of a core's {peak['size']:,} bytes held tensors")


def _report_values(ending: Ending) -> None:
    events, details = ending.journal.events, ending.details["mock"]
    details["caveats"] = [each["text"] for each in _distinct(events["caveat"], "text")]
    details["kernels_without_values"] = _distinct(events["no values"], "name", "why")
    details["unknown_reads"] = _distinct(events["unknown read"], "call", "cause")
    details["withheld"] = _distinct(events["withheld"], "path")

    ending.notes += details["caveats"]
    if kernels := sorted({each["name"] for each in details["kernels_without_values"]}):
        ending.notes.append(f"kernels without values: {', '.join(kernels)}")
    refusals = (each for each in details["kernels_without_values"] if each["why"] != "which has no values")
    ending.notes += _first((f"  {each['name']} at {each['place']}, {each['why']}" for each in refusals), "such calls")
    reads = (f"{each['call']} gave unknown values. They come from {each['cause']}" for each in details["unknown_reads"])
    withheld = (f"{each['path']} was not written, since {each['why']}" for each in details["withheld"])
    for line in (*_first(reads, "unknown reads"), *_first(withheld, "withheld files")):
        ending.fail(line, INEXACT)
    if details["withheld"]:
        ending.gaps.append(f"its run withheld {details['withheld'][0]['path']}")


def _distinct(events: list[Event], *keys: str) -> list[Event]:
    """Several processes may have found the same."""
    found: dict[tuple[str, ...], Event] = {}
    for event in events:
        fields = {name: value for name, value in event.items() if name not in ("kind", "process")}
        found.setdefault(tuple(event[key] for key in keys), fields)
    return list(found.values())


def _first(lines: Iterable[str], what: str) -> list[str]:
    listed = list(lines)
    if len(listed) <= _MOST_LISTED:
        return listed
    return [*listed[:_MOST_LISTED], f"there are {len(listed) - _MOST_LISTED:,} more {what}; --report saves them all"]


def _release() -> str:
    from importlib import metadata  # slow to import

    try:
        return metadata.version("ttnn")
    except metadata.PackageNotFoundError:
        return "of an unknown release"
