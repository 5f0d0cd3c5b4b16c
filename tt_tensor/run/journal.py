"""The other processes of a program under `run`, without which its report would call their files unused."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from tt_tensor.activity import JOURNAL_VARIABLE, Activity

# Python's audit events. Those with no name here give the program's path first.
_STARTS = {"os.fork": "a fork", "os.forkpty": "a fork", "os.system": "sh", "os.posix_spawn": "", "subprocess.Popen": ""}
_HARMLESS = ("git", "ldconfig", "lscpu", "uname")  # what libraries ask about the machine


@contextlib.contextmanager
def following_children(activity: Activity) -> Iterator[None]:
    """Note the processes that the block starts, and at its end the files that they used through tt_tensor."""

    def note_start(event: str, details: tuple[Any, ...]) -> None:
        if event in _STARTS:
            name = _STARTS[event] or os.path.basename(os.fsdecode(details[0]))
            if name not in _HARMLESS:
                activity.children.add(name)

    sys.addaudithook(note_start)
    descriptor, journal = tempfile.mkstemp(prefix="tt-tensor-run-")
    parent, os.environ[JOURNAL_VARIABLE] = os.getpid(), journal
    with open(descriptor, "rb") as lines:
        try:
            yield
        finally:
            if os.getpid() == parent:  # a child of `os.fork` ends here too
                os.environ.pop(JOURNAL_VARIABLE, None)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(journal)
                for line in lines:
                    if line.endswith(b"\n"):  # unless a child is writing it now
                        activity.add_file(*json.loads(line))
    # multiprocessing and joblib spawn with no audit event, through modules that they import for that alone.
    if not activity.children and any(".popen_" in name for name in list(sys.modules)):
        activity.children.add("multiprocessing")
