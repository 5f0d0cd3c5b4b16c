"""`run --real`: the installed ttnn is accelerated at the moment that a program imports it.

A program may set ttnn's variables before it imports it, so nothing is imported ahead of it.
"""

import atexit
import importlib.util
import os
import sys
import threading
from collections import Counter
from types import ModuleType

from tt_tensor import activity
from tt_tensor.extras import MissingExtraError
from tt_tensor.run.mode import Ending, Mode


class Real(Mode):
    def prepare(self) -> dict[str, str]:
        if importlib.util.find_spec("ttnn") is None:
            raise MissingExtraError(
                f"--real needs ttnn, which {sys.executable} lacks; install tt_tensor beside it, or leave out --real"
            )
        return {}

    def install(self) -> None:
        import wrapt

        wrapt.register_post_import_hook(self.on_import, "ttnn")

    def on_import(self, ttnn: ModuleType) -> None:
        from tt_tensor.bridge.acceleration import Acceleration, install_at_import

        install_at_import(Acceleration(), ttnn)
        _CallCounts().install()

    def conclude(self, ending: Ending) -> None:
        from tt_tensor.bridge.calls import describe

        calls: Counter[tuple[str, str]] = Counter()
        for event in ending.journal.events["calls"]:
            for function, reason, count in event["counts"]:
                calls[function, reason] += count
        ending.notes += describe(calls)


class _CallCounts:
    """Tells the journal how many calls were taken over: after each file too, as a worker has no orderly exit."""

    def __init__(self) -> None:
        self._start_afresh()

    def install(self) -> None:
        activity.listeners.append(self._hear)
        atexit.register(self._tell)
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        from tt_tensor.bridge.calls import so_far

        self._told = so_far()
        self._lock = threading.RLock()

    def _hear(self, kind: str, fields: object) -> None:
        if kind == "file":
            self._tell()

    def _tell(self) -> None:
        from tt_tensor.bridge.calls import so_far

        with self._lock:
            new = so_far() - self._told
            self._told += new
        if new:
            activity.note("calls", counts=[[*key, count] for key, count in new.items()])
