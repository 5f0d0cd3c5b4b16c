"""What each process of the program installs as it starts."""

import atexit
import functools
import os
import sys
import traceback
from typing import Any

from tt_tensor import activity
from tt_tensor.run import journal
from tt_tensor.run.mode import Mode, Options
from tt_tensor.run.real import Real
from tt_tensor.run.stand_in import StandIn

MODES: dict[str, type[Mode]] = {"stand-in": StandIn, "real": Real}

_HARMLESS = ("git", "ldconfig", "lscpu", "uname")  # what libraries start to ask about the machine


def install() -> None:
    try:
        if options := Options.from_environment():
            _install(options)
    except Exception:  # Python would print it and go on, with a cache that nothing checks
        traceback.print_exc()
        os._exit(1)


def _install(options: Options) -> None:
    activity.listeners.append(functools.partial(journal.append, options.folder))
    activity.note("began")
    atexit.register(activity.note, "ended")  # registered first, so it runs last
    if options.follows_children:
        sys.addaudithook(_note_child)
    MODES[options.mode](options).install()
    if options.lazy:
        from tt_tensor.run import loaders

        loaders.install()


def _note_child(event: str, details: tuple[Any, ...]) -> None:
    """A child may lack the hook, or be killed before it reaches all of its files. So a report must name them."""
    if event in ("os.fork", "os.forkpty"):
        activity.note("child", name="a fork")
    elif event == "os.system":
        activity.note("child", name="sh")
    elif event in ("subprocess.Popen", "os.posix_spawn"):
        name = os.path.basename(os.fsdecode(details[0]))
        if name not in _HARMLESS:
            activity.note("child", name=name)
    elif event == "import" and ".popen_" in details[0] and not details[0].endswith("_fork"):
        # multiprocessing and joblib spawn with no audit event, through modules that they import for that alone.
        activity.note("child", name="multiprocessing")
