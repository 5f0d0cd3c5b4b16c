"""Tasks on workers that may see other files than we do under the same paths.

A worker's source counts as ours if it has the same size and time. If it has only the size, it is a copy, and must
prove equal: the task comes back, and goes out again with the fingerprints of our tensors.
A worker's file must arrive in our folder with the trailer that the worker saw.
"""

import contextlib
import copy
import functools
import os
import socket
from collections.abc import Callable
from typing import NamedTuple

from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.cache.writing import Outcome, Writer
from tt_tensor.checkpoint.commands.running import Workers
from tt_tensor.checkpoint.messages import task_failures
from tt_tensor.checkpoint.sources.stored import File
from tt_tensor.errors import CacheError, FormatError
from tt_tensor.serialization import FileAccessError, TensorFile, open_file
from tt_tensor.serialization.mapping import guarded

_SHARE = "use shared storage, mounted at the same path on every worker"
_SEAL_SIZE = 16  # the end of a trailer, which holds a hash of the rest


class _Receipt(NamedTuple):
    outcome: Outcome
    file: File
    seal: bytes


def update_remotely(
    workers: Workers, writer: Writer, tasks: dict[int, Task], collect: Callable[[Outcome], None]
) -> None:
    unproven: list[int] = []

    def receive(answer: _Receipt | int) -> None:
        if isinstance(answer, int):
            unproven.append(answer)
        else:
            _require_arrival(answer)
            collect(answer.outcome)

    def call(index: int, fingerprints: dict[str, str] | None = None) -> Callable[[], _Receipt | int]:
        task = tasks[index]
        origin = writer.origin.for_file(task.stored_bytes, task.excerpt)  # a long recipe does not go with each task
        return functools.partial(_update, writer._replace(origin=origin), task, index, fingerprints)

    workers.run(map(call, tasks), receive)
    workers.run((call(index, _fingerprints(tasks[index])) for index in unproven), receive)


def _update(writer: Writer, task: Task, index: int, fingerprints: dict[str, str] | None) -> _Receipt | int:
    """Runs on a worker. Return the task's index if it needs the `fingerprints` that it did not get."""
    worker = f"the worker on {socket.gethostname()}"
    if not os.path.isdir(writer.folder):
        raise CacheError(f"{worker} has no folder {writer.folder}; {_SHARE}")
    with task_failures(), guarded():
        if copies := _copies(task, worker):
            if fingerprints is None:
                return index
            task = task._replace(weight=copy.deepcopy(task.weight, copies))  # with `copies` in place of the files
            for key, stored in task.weight._sources().items():
                if stored.fingerprint() != fingerprints[key]:
                    raise FormatError(f"{worker} has other values of {key} in its {stored.file.path}; copy it again")
        outcome = writer.update(task, index)
        file = open_file(os.path.join(writer.folder, task.file_name))
        return _Receipt(outcome, File.at(file.path), _seal(file))


def _copies(task: Task, worker: str) -> dict[int, File]:
    """This machine's source files where they are not the caller's, by the `id` of the caller's."""
    copies = {}
    files = (stored.file for stored in task.weight._sources().values() if stored.values is None)
    for theirs in (file for file in files if isinstance(file, File)):
        try:
            ours = File.at(theirs.path)
        except FileAccessError as error:
            error.args = (f"{worker} {error}; it needs the source, or a copy, at the same path",)
            raise
        if ours.size != theirs.size:
            raise FormatError(
                f"{worker} has {ours.size} bytes in {ours.path}, not {theirs.size}: it changed or differs"
            )
        if ours != theirs:
            copies[id(theirs)] = ours
    return copies


def _fingerprints(task: Task) -> dict[str, str]:
    with guarded():
        return {key: stored.fingerprint() for key, stored in task.weight._sources().items()}


def _require_arrival(receipt: _Receipt) -> None:
    folder, name = os.path.split(receipt.file.path)
    if not _has_arrived(receipt):
        with contextlib.suppress(OSError):
            os.scandir(folder).close()  # opening a folder makes NFS ask its server what has changed
        if not _has_arrived(receipt):
            found = "has another file of that name" if os.path.exists(receipt.file.path) else "lacks it"
            raise CacheError(f"a worker made {name}, but {folder} {found} here; {_SHARE}")


def _has_arrived(receipt: _Receipt) -> bool:
    try:
        with guarded():
            file = open_file(receipt.file.path)
            if _seal(file) != receipt.seal:
                return False
            if File.at(file.path) != receipt.file:  # perhaps an equal copy, and not the file that the worker checked
                file.verify()
    except (FormatError, FileAccessError):
        return False
    return True


def _seal(file: TensorFile) -> bytes:
    return file.data[-_SEAL_SIZE:].tobytes()
