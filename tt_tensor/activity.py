"""What a program does with tensor files and with DRAM, for whoever wants to report on it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tt_tensor.errors import Error

Outcome = Literal["written", "hit", "refused"]


class DramUse(NamedTuple):
    """The most bytes that one chip held at a time, and how many it can hold."""

    used: int
    size: int


@dataclass
class Activity:
    """Each file by its absolute path, and each chip by its number. `listeners` hear of each new entry of a file."""

    files: dict[str, Outcome] = field(default_factory=dict)
    dram: dict[int, DramUse] = field(default_factory=dict)
    weights: dict[str, int] = field(default_factory=dict)  # the bytes of each key that was handed out lazily
    listeners: list[Callable[[str, Outcome], None]] = field(default_factory=list)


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
    """A hit counts only for a file that was not written or refused before."""
    for activity in _watchers:
        full = os.path.abspath(path)
        if outcome != "hit" or full not in activity.files:
            activity.files[full] = outcome
            for listener in activity.listeners:
                listener(full, outcome)


@contextlib.contextmanager
def using_file(path: str) -> Iterator[None]:
    """Note a hit if the block ends well, and a refusal if it raises an `Error`."""
    try:
        yield
    except Error:
        note_file(path, "refused")
        raise
    note_file(path, "hit")


def note_weight(key: str, size: int) -> None:
    for activity in _watchers:
        activity.weights[key] = size


def note_dram(chip: int, use: DramUse) -> None:
    for activity in _watchers:
        activity.dram[chip] = max(use, activity.dram.get(chip, use))
