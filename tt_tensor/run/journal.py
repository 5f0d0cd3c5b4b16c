"""The file to which every process of a program appends its events, each as a line of JSON."""

import contextlib
import json
import os
from collections import defaultdict
from typing import Any, NamedTuple

from tt_tensor.activity import Outcome

Event = dict[str, Any]

_NAME = "journal"


def append(folder: str, kind: str, fields: Event) -> None:
    """One write is whole, whoever else appends. The file is opened anew, since a program may close descriptors."""
    path = os.path.join(folder, _NAME)
    line = json.dumps({"kind": kind, "process": os.getpid(), **fields}).encode() + b"\n"
    with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
        if file.write(line) == len(line):
            return
    # Deleting takes no room on a full disk, and tells the reader that an event was lost.
    with contextlib.suppress(OSError):
        os.unlink(path)


class DramUse(NamedTuple):
    """The most bytes that one chip held at a time, and how many it can hold."""

    used: int
    size: int


class Journal:
    """Makes the file, and sums up what has been appended to it."""

    def __init__(self, folder: str) -> None:
        self.files: dict[str, Outcome] = {}  # by absolute path
        self.dram: dict[int, DramUse] = {}  # by chip
        self.weights: dict[str, int] = {}  # the bytes of each key that was handed out lazily
        self.events: defaultdict[str, list[Event]] = defaultdict(list)  # those of all other kinds
        self.is_whole = True
        self._path = os.path.join(folder, _NAME)
        self._position = 0
        open(self._path, "xb").close()

    def read(self) -> None:
        """Take in the lines that were added since the last call."""
        try:
            with open(self._path, "rb") as file:
                file.seek(self._position)
                for line in file:
                    if not line.endswith(b"\n"):  # it is being written
                        break
                    self._add(json.loads(line))
                    self._position += len(line)
        except (FileNotFoundError, ValueError):
            self.is_whole = False

    def has(self, kind: str, process: int) -> bool:
        return any(event["process"] == process for event in self.events[kind])

    def _add(self, event: Event) -> None:
        kind = event["kind"]
        if kind == "file":
            # A hit counts only for a file that was not written or refused before.
            if event["outcome"] != "hit" or event["path"] not in self.files:
                self.files[event["path"]] = event["outcome"]
        elif kind == "dram":
            for chip, used in event["peaks"]:
                use = DramUse(used, event["size"])
                self.dram[chip] = max(use, self.dram.get(chip, use))
        elif kind == "weight":
            self.weights[event["key"]] = event["size"]
        else:
            self.events[kind].append(event)
