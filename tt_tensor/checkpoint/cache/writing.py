"""Bringing one cache file up to date. Doing so twice, or twice at once, is harmless."""

import os
from typing import NamedTuple

from tt_tensor import api
from tt_tensor.api.files import write_cache
from tt_tensor.arguments import naming
from tt_tensor.checkpoint.cache.origin import Origin, Record
from tt_tensor.checkpoint.cache.overwriting import open_to_replace
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.errors import FormatError, collected_warnings, warn
from tt_tensor.serialization import FileAccessError, open_file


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
            task = task._replace(weight=task.weight._mapped())  # hashing brings in the pages that converting reads
            record, tensor = current_record(task, self.origin)
            if self._is_up_to_date(task, path, record):
                return Outcome(index, 0, warnings)
            size = write_cache(path, task.convert() if tensor is None else tensor, record.provenance(), sync=self.sync)
            return Outcome(index, size, warnings)

    def _is_up_to_date(self, task: Task, path: str, record: Record) -> bool:
        try:
            file = open_file(path) if self.force else open_to_replace(path, task, self.origin)
            found = Record.read(file.provenance)
            if found is None or found.difference(record):
                return False
            file.verify()
        except FormatError as error:
            warn(f"{error}; writing it again", UserWarning)
            return False
        except FileAccessError:
            return False
        return True


def current_record(task: Task, origin: Origin) -> tuple[Record, api.Tensor | None]:
    """Return the record that the task's file should hold, and its tensor if that had to be made to tell."""
    sources = {key: stored.fingerprint() for key, stored in task.weight._sources().items()}
    tensor = task.convert() if task.weight._runs_user_code() else None
    return Record(origin, sources, *task.steps(tensor)), tensor
