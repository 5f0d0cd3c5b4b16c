"""What a program does with tensor files and with DRAM, for whoever wants to report on it."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tt_tensor.errors import Error

Outcome = Literal["written", "hit", "refused"]

JOURNAL_VARIABLE = "TT_TENSOR_RUN_JOURNAL"  # a file in which the children of a watched process note their files


class DramUse(NamedTuple):
    """The most bytes that one chip held at a time, and how many it can hold."""

    used: int
    size: int


@dataclass
class Activity:
    """Each file by its absolute path, and each chip by its number. `guards` hear of a write first, and may raise."""

    files: dict[str, Outcome] = field(default_factory=dict)
    dram: dict[int, DramUse] = field(default_factory=dict)
    weights: dict[str, int] = field(default_factory=dict)  # the bytes of each key that was handed out lazily
    guards: list[Callable[[str], None]] = field(default_factory=list)
    children: set[str] = field(default_factory=set)  # the programs that it started, where those are followed
    started: float = field(default_factory=time.time)
    process: int = field(default_factory=os.getpid)

    def add_file(self, path: str, outcome: Outcome) -> None:
        """A hit counts only for a file that was not written or refused before."""
        if outcome != "hit" or path not in self.files:
            self.files[path] = outcome


_watchers: list[Activity] = []


@contextlib.contextmanager
def watching() -> Iterator[Activity]:
    """Gather what all threads do during the block."""
    _watchers.append(Activity())
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def is_watched() -> bool:
    return bool(_watchers)


def note_file(path: str, outcome: Outcome) -> None:
    journal = os.environ.get(JOURNAL_VARIABLE)
    if not (_watchers or journal):
        return
    folder, name = os.path.split(path)
    # `abspath` would take "link/.." for the folder that holds the link.
    folder = os.path.realpath(folder) if os.pardir in folder else os.path.abspath(folder)
    full = os.path.join(folder, name)
    for activity in _watchers:
        activity.add_file(full, outcome)
    if journal and not (_watchers and _watchers[0].process == os.getpid()):
        _append(journal, json.dumps([full, outcome]))


def _append(journal: str, line: str) -> None:
    """If this fails, the run has ended, or its report says all the same that it may lack its children's files."""
    with contextlib.suppress(OSError), open(os.open(journal, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        file.write(f"{line}\n".encode())


@contextlib.contextmanager
def using_file(path: str) -> Iterator[None]:
    """Note a hit if the block ends well, and a refusal if it raises an `Error`."""
    try:
        yield
    except Error:
        note_file(path, "refused")
        raise
    note_file(path, "hit")


@contextlib.contextmanager
def writing_file(path: str) -> Iterator[None]:
    for activity in _watchers:
        for guard in activity.guards:
            guard(os.path.abspath(path))
    yield
    note_file(path, "written")


def note_weight(key: str, size: int) -> None:
    for activity in _watchers:
        activity.weights[key] = size


def note_dram(chip: int, use: DramUse) -> None:
    for activity in _watchers:
        activity.dram[chip] = max(use, activity.dram.get(chip, use))
