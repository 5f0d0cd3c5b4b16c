"""Running a user's script or module in this process, as `python` would, and watching what it does."""

import contextlib
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from tt_tensor import standin
from tt_tensor.activity import Activity, watching
from tt_tensor.api.cache import MODE_VARIABLE
from tt_tensor.run.hook import accelerating_on_import
from tt_tensor.run.journal import following_children
from tt_tensor.run.report import Meter, save_run
from tt_tensor.standin.stops import Stop, handling_stops

_INTERRUPTED = 130


class KernelReached(BaseException):
    """Is no `Exception`, so that a program cannot fall back on other values and put those in its files."""


@dataclass
class Ending:
    """How a program ended, each line at which the stand-in stopped it, and the files that it was denied then."""

    activity: Activity
    status: int = 0
    stops: list[Stop] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def is_parent(self) -> bool:
        """A child of `os.fork` ends here too, and knows only its part."""
        return os.getpid() == self.activity.process


@dataclass
class Run:
    """A program, and the options of `tt-tensor run`."""

    script: str
    arguments: Sequence[str]
    is_module: bool
    board: str | None
    real: bool
    cache_mode: str | None
    lazy: bool
    until_compute: bool
    report: str | None

    def start(self, showing: Callable[[Meter], contextlib.AbstractContextManager[None]]) -> Ending:
        if self.cache_mode:
            os.environ[MODE_VARIABLE] = self.cache_mode
        if not self.real:
            standin.install(self.board or "n150")
        if self.lazy:
            from tt_tensor.run import loaders

            loaders.install()
        self.report = self.report and os.path.realpath(self.report)  # the program may change its folder
        with (
            watching() as activity,
            showing(Meter(activity, self.report)),
            following_children(activity) if self.report else contextlib.nullcontext(),
            accelerating_on_import() if self.real else contextlib.nullcontext() as acceleration,
        ):
            ending = run_program(
                self.script, self.arguments, activity, is_module=self.is_module, until_compute=self.until_compute
            )
        if acceleration:
            ending.notes = acceleration.report().splitlines()
        return ending

    def save_report(self, ending: Ending) -> None:
        if self.report:
            program = ["-m", self.script] if self.is_module else [self.script]
            save_run(self.report, ending.activity, ending.status, ending.stops, [*program, *self.arguments])


def run_program(
    target: str, arguments: Sequence[str], activity: Activity, *, is_module: bool = False, until_compute: bool = False
) -> Ending:
    """Run `target` as `__main__`. Its own status is kept, unless that is 0 after a stop that was no clean end."""
    ending = Ending(activity)
    stopped_tests: set[str | None] = set()

    def is_expected(stop: Stop) -> bool:
        return until_compute and stop.is_kernel

    def end_at(stop: Stop) -> NoReturn:
        if stop not in ending.stops:
            ending.stops.append(stop)
        stopped_tests.add(_current_test())
        if not is_expected(stop):
            raise KernelReached(str(stop))
        if _is_under_pytest():  # its next test may build another model
            sys.modules["pytest"].skip(str(stop), allow_module_level=True)
        sys.exit(0)

    def refuse_fallback(path: str) -> None:
        """A bare `except:` catches even a stop, and what the program writes then may not be what ttnn would."""
        if _current_test() in stopped_tests:
            ending.withheld.append(path)
            raise KernelReached(f"{path} was not written, since the program went on after it was stopped")

    activity.guards.append(refuse_fallback)
    with handling_stops(end_at):
        ending.status = _run_as_main(target, arguments, is_module)
        if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread()):
            threading._shutdown()  # type: ignore[attr-defined]  # Python's own wait, which also ends idle pools
    if ending.withheld or not all(map(is_expected, ending.stops)):
        ending.status = ending.status or 1
    return ending


def _current_test() -> str | None:
    """Each test of pytest is a fresh start. Any other program has only one."""
    return os.environ.get("PYTEST_CURRENT_TEST")


def _is_under_pytest() -> bool:
    return any(frame.f_globals.get("__name__") == "_pytest.runner" for frame, _ in traceback.walk_stack(None))


def _run_as_main(target: str, arguments: Sequence[str], is_module: bool) -> int:
    sys.argv = [target, *arguments]
    try:
        if is_module:
            sys.path.insert(0, os.getcwd())
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, os.path.dirname(os.path.realpath(target)))
            runpy.run_path(os.path.abspath(target), run_name="__main__")
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        _show_traceback(error)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _show_traceback(error: BaseException) -> None:
    """Leave out the frames that started the program, and those that stopped it."""
    report = traceback.TracebackException.from_exception(error)
    while report.stack and report.stack[0].filename in (__file__, runpy.__file__, "<frozen runpy>"):
        del report.stack[0]
    ours = os.path.dirname(__file__), os.path.dirname(standin.__file__)
    while isinstance(error, KernelReached) and os.path.dirname(report.stack[-1].filename) in ours:
        del report.stack[-1]
    print("".join(report.format()), end="", file=sys.stderr)
