"""Bringing one cache file up to date. Doing so twice, or twice at once, is harmless."""

import contextlib
import functools
import os
from typing import NamedTuple

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.cache.bands import stored_bands
from tt_tensor.checkpoint.cache.origin import Origin, Record
from tt_tensor.checkpoint.cache.overwriting import open_to_replace
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.cache.windows import Windows, whole_bytes, windows_of
from tt_tensor.checkpoint.sources.stored import Stored
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.errors import FormatError, collected_warnings, warn
from tt_tensor.serialization import FileAccessError, TensorFile, open_file
from tt_tensor.serialization.writer import write_bands

_READ_AT_ONCE = 1 << 19
_WORKING_BYTES = 16 << 20  # a band, and the windows that it is made from
_SMALLEST_BUDGET = 96 << 20  # with the interpreter's own, under the 150 MB that any conversion may take


class Outcome(NamedTuple):
    task_index: int
    bytes_written: int  # 0 if the file was up to date
    warnings: list[tuple[str, type[Warning]]]


class Writer(NamedTuple):
    folder: str
    origin: Origin
    sync: bool
    force: bool

    def update(self, task: Task, index: int) -> Outcome:
        # Warnings travel with the result, since this may run on another thread or machine.
        with naming(task.weight._name), collected_warnings() as warnings:
            path = os.path.join(self.folder, task.file_name)
            record, windows = current_record(task, self.origin)
            size = 0
            if not self._is_up_to_date(task, path, record):
                bands = functools.partial(stored_bands, task, windows)
                size = write_bands(path, task.header, bands, record.provenance(), sync=self.sync)
            return Outcome(index, size, list(dict.fromkeys(warnings)))

    def _is_up_to_date(self, task: Task, path: str, record: Record) -> bool:
        try:
            file = open_file(path) if self.force else open_to_replace(path, task, self.origin)
            found = Record.read(file.provenance)
            if found is None or found.difference(record):
                return False
            if not _reads_as_sound(file):
                file.verify()
        except FormatError as error:
            warn(f"{error}; writing it again", UserWarning)
            return False
        except FileAccessError:
            return False
        return True


def _reads_as_sound(file: TensorFile) -> bool:
    """Test the checksum piece by piece. Through its mapping, the whole file would be resident beside its sources."""
    with contextlib.suppress(OSError), open(file.path, "rb", buffering=0) as opened:
        size = file.trailer.body_size if file.trailer else 0
        pieces = (opened.read(min(_READ_AT_ONCE, size - at)) for at in range(0, size, _READ_AT_ONCE))
        return file.trailer is not None and file.trailer.matches(pieces)
    return False


def current_record(task: Task, origin: Origin) -> tuple[Record, Windows]:
    """Return the record that the task's file should hold, and the way to its values.

    Each source is mapped once, so hashing it, which reads a cold disk in order, brings in the pages for converting.
    """
    leaves: dict[tuple[int, ...], Weight] = {}
    at_hand: dict[int, Stored] = {}

    def mapped(leaf: Weight) -> Weight:
        parts = tuple(map(id, leaf._sources().values()))
        if (name := (leaf._decodes, *parts)) not in leaves:
            leaves[name] = leaf._mapped()
            at_hand.update(zip(parts, leaves[name]._sources().values(), strict=True))
        return leaves[name]

    windows, known, sources = windows_of(task.weight, mapped), task.fingerprints, task.weight._sources()
    for key, stored in sources.items():
        if (stored.file, key) not in known:
            known[stored.file, key] = at_hand.get(id(stored), stored).fingerprint()
    fingerprints = {key: known[stored.file, key] for key, stored in sources.items()}
    steps = task.steps(stored_bands(task, windows) if task.weight._runs_user_code() else ())
    return Record(origin.for_file(task.stored_bytes, task.excerpt), fingerprints, *steps), windows


def memory_costs(tasks: list[Task]) -> tuple[list[int], int]:
    """About the bytes that each task maps or holds, and the budget for those that run at once: any two sources."""
    sources = [sum(Weight._of(stored).nbytes for stored in task.weight._sources().values()) for task in tasks]
    costs = [
        size + whole_bytes(task.weight) + min(_WORKING_BYTES, 8 * task.stored_bytes)
        for task, size in zip(tasks, sources, strict=True)
    ]
    return costs, max(_SMALLEST_BUDGET, 2 * (max(sources) + _WORKING_BYTES))
