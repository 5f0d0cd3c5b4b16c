"""Passing the hook on to the processes that a program starts, and noting them for the saved report."""

import functools
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from tt_tensor import activity
from tt_tensor.run.mode import VARIABLE

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
_PATH = "PYTHONPATH"
_OUR_VARIABLES = (VARIABLE, "TT_TENSOR_CACHE_")  # how their names start
_HARMLESS = ("git", "ldconfig", "lscpu", "uname")  # what libraries start to ask about the machine


def with_hook(python_path: str | bytes | os.PathLike[str]) -> str:
    """Return a PYTHONPATH with which Python installs the hook."""
    folders = os.fsdecode(python_path).split(os.pathsep) if python_path else []
    return os.pathsep.join([_STARTUP, *(folder for folder in folders if folder != _STARTUP)])


def keep_hook_on_path() -> None:
    """Launchers set PYTHONPATH for their workers, or all variables. These would then load stale files unchecked."""
    at_start = _ours_in(os.environ)
    their_putenv = os.putenv
    their_init = subprocess.Popen.__init__

    @functools.wraps(their_putenv)
    def putenv(name: Any, value: Any) -> None:
        their_putenv(name, with_hook(value) if os.fsdecode(name) == _PATH else value)

    @functools.wraps(their_init)
    def init(self: Any, args: Any, *rest: Any, **options: Any) -> None:
        given = options.get("env")
        variables = {os.fsdecode(name): value for name, value in (os.environ if given is None else given).items()}
        inherits_hook = given is None and variables.keys() >= {VARIABLE, _PATH}
        if not inherits_hook and (VARIABLE in variables or _starts_python(args)):
            ours = {} if VARIABLE in variables else at_start | _ours_in(os.environ)
            options["env"] = ours | variables | {_PATH: with_hook(variables.get(_PATH, ""))}
        their_init(self, args, *rest, **options)

    vars(os)["putenv"] = putenv  # `os.environ` calls it, and still shows what the program set
    subprocess.Popen.__init__ = init  # type: ignore[method-assign]


def _ours_in(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name.startswith(_OUR_VARIABLES)}


def _starts_python(command: object) -> bool:
    if not isinstance(command, list | tuple) or not command:
        return False
    return os.path.basename(os.fsdecode(command[0])).startswith("python")


def note_children() -> None:
    """A child may lack the hook, or be killed before it reaches all of its files. So a report must name them."""
    sys.addaudithook(_note_child)


def _note_child(event: str, details: tuple[Any, ...]) -> None:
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
