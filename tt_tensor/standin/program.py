"""Running a user's script or module in this process, as `python` would, and watching what it does."""

import os
import runpy
import sys
import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from tt_tensor.activity import Activity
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
    while isinstance(error, KernelReached) and os.path.dirname(report.stack[-1].filename) == os.path.dirname(__file__):
        del report.stack[-1]
    print("".join(report.format()), end="", file=sys.stderr)
