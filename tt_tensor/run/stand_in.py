"""`run` on the stand-in: how a stop ends the program, and whether its cache can be whole by then."""

import contextlib
import dataclasses
import gc
import hashlib
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType

from tt_tensor import activity
from tt_tensor.run.journal import Journal
from tt_tensor.run.mode import Ending, Mode, Options
from tt_tensor.standin import installation, stops
from tt_tensor.standin.stops import Stop, current_test

_DEFAULT_BOARD = "n150"
_LINEAGE = "TT_TENSOR_RUN_LINEAGE"  # the numbers of the processes from the program down to this one, as "12/345/"
_MOST_LISTED = 20
_SECONDS_TO_END = 2.0
_LOADER = re.compile(
    r"_*((load|convert|prepare|cache|create|build|init)\w*_(weights?|parameters|state|state_dict)"
    r"|from_(pretrained|state_dict))"
)


class KernelReached(BaseException):
    """Is no `Exception`, so that a program cannot fall back on other values and put those in its files."""


class WorkerEnded(SystemExit, Exception):
    """A pool passes on only an `Exception`. As a `SystemExit`, it then ends the program that waits for the pool."""


class StandIn(Mode):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.board = options.board or _DEFAULT_BOARD
        self._silence = _Silence()

    def prepare(self) -> dict[str, str]:
        from tt_tensor.device.boards import board_named

        board_named(self.board)
        return {_LINEAGE: ""}

    def install(self) -> None:
        installation.install_on_import(self.board)
        _Stopper(self.options).install()

    def is_stuck(self, journal: Journal) -> bool:
        """A worker that stopped sends no result, and a pool starts it again if it stopped in its initializer."""
        is_worker_stopped = any(event["test"] == current_test() for event in journal.events["worker stopped"])
        return self._silence.is_long((len(journal.files), is_worker_stopped)) and is_worker_stopped

    def conclude(self, ending: Ending) -> None:
        events = ending.journal.events
        reached = list(dict.fromkeys(Stop(**event["stop"]) for event in events["stop"]))
        ending.details["stops"] = [dataclasses.asdict(stop) for stop in reached]
        for stop in reached:
            if not stop.is_kernel:
                ending.fail(str(stop))
            elif self.options.until_compute:
                ending.notes.append(f"stopped at the kernel {stop.name}, called at {stop.file}:{stop.line}")
            else:
                ending.fail(f"{stop}. If the model is built by then, pass --until-compute")
        for event in events["withheld"][:_MOST_LISTED]:
            ending.fail(f"the program went on after that, so {event['path']} was not written")
        if reached:
            ending.notes.append(f"tt-tensor run --mock {self.board} goes further, on a machine that can install ttnn")
            ending.gaps.append(f"its run stopped at {reached[0].name}")
        doubts = list(dict.fromkeys(event["why"] for event in events["doubt"]))
        has_no_file = all(outcome == "refused" for outcome in ending.journal.files.values())
        if self.options.until_compute and has_no_file and not ending.status:
            doubts.append("no file was written or used")
        for why in doubts[:_MOST_LISTED]:
            ending.fail(f"the cache may be incomplete: {why}")


class _Silence:
    """Other workers may still be at work. So a silence is long only once it outlasts all that the run has had."""

    def __init__(self) -> None:
        self._news: object = None
        self._since = time.monotonic()
        self._longest = 0.0

    def is_long(self, news: object) -> bool:
        seconds = time.monotonic() - self._since
        if news == self._news:
            return seconds > self._longest + _SECONDS_TO_END
        self._news = news
        self._since += seconds
        self._longest = max(self._longest, seconds)
        return False


class _Stopper:
    """Handles the stops in one process of the program."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._stopped_tests: set[str] = set()
        self._loading_passes: set[CodeType] = set()

    def install(self) -> None:
        stops.handlers.append(self._end_at)
        activity.guards.append(self._refuse_fallback)
        activity.listeners.append(self._hear)
        self._lineage = os.environ.get(_LINEAGE, "")
        self._extend_lineage()
        os.register_at_fork(after_in_child=self._extend_lineage)

    def _extend_lineage(self) -> None:
        self._lineage += f"{os.getpid()}/"
        os.environ[_LINEAGE] = self._lineage

    def _end_at(self, stop: Stop) -> None:
        is_expected = self._options.until_compute and stop.is_kernel
        activity.note("stop", stop=dataclasses.asdict(stop))
        self._remember_stop()
        if is_expected and (why := _why_unfinished(self._loading_passes)):
            activity.note("doubt", why=why)
        if _is_worker():
            activity.note("worker stopped", test=current_test())
        if not is_expected:
            raise _failure(str(stop))
        if _is_worker():
            raise WorkerEnded(0)
        if _is_under_pytest():  # its next test may build another model
            sys.modules["pytest"].skip(str(stop), allow_module_level=True)
        sys.exit(0)

    def _hear(self, kind: str, fields: object) -> None:
        """Notice a forward pass that makes or loads a file itself, and not through a constructor."""
        if kind != "file":
            return
        for frame in _frames(sys._getframe()):
            if _is_constructor(frame):
                break
            if _is_forward_pass(frame):
                self._loading_passes.add(frame.f_code)

    def _refuse_fallback(self, path: str) -> None:
        """A bare `except:` catches even a stop, and what the program writes then may not be what ttnn would."""
        if self._is_stopped():
            activity.note("withheld", path=path)
            raise _failure(f"{path} was not written, since the program went on after it was stopped")

    def _remember_stop(self) -> None:
        self._stopped_tests.add(current_test())
        with contextlib.suppress(FileNotFoundError), self._stopped_lineages().open("a") as file:
            print(self._lineage, file=file)

    def _is_stopped(self) -> bool:
        """A stop holds for its process, for those that wait for it, and for those that it starts. Siblings go on."""
        if current_test() in self._stopped_tests:
            return True
        try:
            lineages = self._stopped_lineages().read_text().split()
        except FileNotFoundError:
            return False
        return any(other.startswith(self._lineage) or self._lineage.startswith(other) for other in lineages)

    def _stopped_lineages(self) -> Path:
        return Path(self._options.folder, f"stopped-{hashlib.sha256(os.fsencode(current_test())).hexdigest()}")


def _failure(message: str) -> BaseException:
    return stops.StandInError(message) if _is_worker() else KernelReached(message)


def _is_under_pytest() -> bool:
    return any(frame.f_globals.get("__name__") == "_pytest.runner" for frame, _ in traceback.walk_stack(None))


def _is_worker() -> bool:
    """Whether this is a thread, or a process of `multiprocessing`, for which the program may be waiting."""
    processes = sys.modules.get("multiprocessing.process")
    if processes and processes.parent_process():
        return True
    return threading.current_thread() is not threading.main_thread() and not _is_under_pytest()


# The signs that a model was still being built when it called a kernel.


def _why_unfinished(loading_passes: set[CodeType]) -> str | None:
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    for frame in [*_frames(sys._getframe()), *_frames(main)]:
        name = frame.f_code.co_name
        if _is_constructor(frame):
            return f"the stop came inside the constructor at {frame.f_code.co_filename}:{frame.f_code.co_firstlineno}"
        if "preprocess" in name and "input" not in name and not name.startswith("test"):
            return "the stop came while a weight was being preprocessed"
        if _LOADER.fullmatch(name):
            return f"the stop came while weights were being loaded, in {name} at {frame.f_code.co_filename}"
        if frame.f_code in loading_passes:
            return f"the model gets its weights as it runs, in {name} at {frame.f_code.co_filename}"
    if waiting := _waiting_lazy_weights():
        return f"{waiting} of the model's LazyWeight objects had not been converted"
    return None


def _frames(innermost: FrameType | None) -> Iterator[FrameType]:
    """Leave out those of the standard library: a pool forks its workers inside a constructor."""
    while innermost:
        if stops.package_of(innermost) not in sys.stdlib_module_names:
            yield innermost
        innermost = innermost.f_back


def _is_constructor(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("__init__", "__post_init__", "__new__")


def _is_forward_pass(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name == "__call__":  # pytest and click call a whole program in this way
        return "-packages" not in code.co_filename
    return "forward" in code.co_name.split("_") and not code.co_name.startswith("test")


def _waiting_lazy_weights() -> int:
    """Count the files that no `LazyWeight` holds yet. Modules work on copies, so several objects can name one file."""
    from tt_tensor import Tensor

    named = set()
    converted = set()
    for each in gc.get_objects():
        if type(each).__name__ == "LazyWeight":
            fields = getattr(each, "__dict__", {})
            name = str(fields.get("cache_dir_weight_name", id(each)))
            named.add(name)
            if any(isinstance(value, Tensor) for value in fields.values()):
                converted.add(name)
    return len(named - converted - {str(None)})
