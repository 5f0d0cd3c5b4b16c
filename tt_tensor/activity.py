"""What a program does with tensor files and with DRAM, for whoever wants to report on it."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from tt_tensor.errors import Error

Outcome = Literal["written", "hit", "refused"]

# Each hears the kind and the fields of every event, on the thread that caused it.
listeners: list[Callable[[str, dict[str, Any]], None]] = []
# Each hears the absolute path of a file that is about to be written, and may raise to prevent that.
guards: list[Callable[[str], None]] = []

_most_dram: dict[int, int] = {}


def is_watched() -> bool:
    return bool(listeners)


def note(kind: str, **fields: Any) -> None:
    """Tell the listeners of an event. Its fields are values that JSON can hold."""
    for listener in listeners:
        listener(kind, fields)


def note_file(path: str, outcome: Outcome) -> None:
    if not is_watched():
        return
    folder, name = os.path.split(path)
    # `abspath` would take "link/.." for the folder that holds the link.
    folder = os.path.realpath(folder) if os.pardir in folder else os.path.abspath(folder)
    note("file", path=os.path.join(folder, name), outcome=outcome)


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
    for guard in guards:
        guard(os.path.abspath(path))
    yield
    note_file(path, "written")


def note_weight(key: str, size: int) -> None:
    """A checkpoint's key, of `size` bytes, was handed out lazily."""
    note("weight", key=key, size=size)


def note_dram(used: Mapping[int, int], size: int) -> None:
    """`used` has the bytes that each chip holds now, of `size`. Only a new peak is an event."""
    peaks = {chip: amount for chip, amount in used.items() if amount > _most_dram.get(chip, -1)}
    if peaks:
        _most_dram.update(peaks)
        note("dram", peaks=list(peaks.items()), size=size)
