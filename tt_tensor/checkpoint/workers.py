"""Running the tasks of a conversion on any executor, whose workers may see other files than we do at the same paths.

A worker's source counts as ours if it has the same size and time. If it has only the size, it is a copy, and must
prove equal: the task comes back, and goes out again with the fingerprints of our tensors. A worker's file must arrive
in our folder with the trailer that the worker saw.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
import os
import queue
import socket
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from typing import Any, NamedTuple, TypeVar

from tt_tensor.checkpoint.job import Task
from tt_tensor.checkpoint.write import Outcome, Writer, task_failures
from tt_tensor.errors import CacheError, Error, FormatError
from tt_tensor.extras import require
from tt_tensor.serialization import FileAccessError, TensorFile, open_file, sweep_leftovers
from tt_tensor.serialization.mapping import guarded
from tt_tensor.weights.formats.stored import File

T = TypeVar("T")

POLL_SECONDS = 0.5
PATIENCE_SECONDS = 15.0  # for Dask's scheduler to answer, and for a worker to turn up
_SHARE = "use shared storage, mounted at the same path on every worker"
_SEAL_SIZE = 16  # the end of a trailer, which holds a hash of the rest


class _Receipt(NamedTuple):
    outcome: Outcome
    file: File
    seal: bytes


def update_remotely(
    workers: Workers, writer: Writer, tasks: dict[int, Task], collect: Callable[[Outcome], None]
) -> None:
    """Run the tasks, and then once more those whose worker has a copy of the source that must prove equal."""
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
    sweep_leftovers(writer.folder)  # of workers that died meanwhile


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
            for key, stored in task.weight.node.sources().items():
                if stored.fingerprint() != fingerprints[key]:
                    raise FormatError(f"{worker} has other values of {key} in its {stored.file.path}; copy it again")
        outcome = writer.update(task, index)
        file = open_file(os.path.join(writer.folder, task.file_name))
        return _Receipt(outcome, File.at(file.path), _seal(file))


def _copies(task: Task, worker: str) -> dict[int, File]:
    """This machine's source files where they are not the caller's, by the `id` of the caller's."""
    copies = {}
    for stored in task.weight.node.sources().values():
        theirs = stored.file
        if stored.values is not None or not isinstance(theirs, File):
            continue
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
        return {key: stored.fingerprint() for key, stored in task.weight.node.sources().items()}


def _require_arrival(receipt: _Receipt) -> None:
    if _has_arrived(receipt):
        return
    folder, name = os.path.split(receipt.file.path)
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


@contextlib.contextmanager
def open_workers(executor_or_address: Executor | str) -> Iterator[Workers]:
    """Yield the workers of an executor, or of the Dask scheduler at an address."""
    if isinstance(executor_or_address, Executor):
        yield Workers(executor_or_address)
        return
    address = executor_or_address
    distributed = require("distributed", extra="dask")
    with _without_logs():
        try:
            distributed.comm.resolve_address(address)  # a client with a bad address would hang at our exit
            client = distributed.Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
        except Exception as error:  # an address can be wrong in many ways
            raise Error(f"cannot reach a Dask scheduler at {address}: {error}") from None
        try:
            yield _Cluster(client, address)
        finally:
            with contextlib.suppress(OSError, distributed.TimeoutError):
                client.close()


class Workers:
    """An executor, and how to wait for it."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def run(self, calls: Iterable[Callable[[], T]], collect: Callable[[T], None]) -> None:
        """Give each result to `collect` as it comes. After a failure, start nothing more."""
        pending: set[Future[T]] = set()
        ended: queue.SimpleQueue[Future[T]] = queue.SimpleQueue()

        def take(future: Future[T]) -> None:
            pending.remove(future)
            with task_failures():
                result = future.result()
            collect(result)

        try:
            for call in calls:
                with task_failures():
                    future = self._executor.submit(call)
                pending.add(future)
                future.add_done_callback(ended.put)
                while not ended.empty():
                    take(ended.get())
            while pending:
                try:
                    future = ended.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    self.require_alive()
                else:
                    take(future)
        finally:
            self.abandon(pending)

    def require_alive(self) -> None:
        """Called now and then while nothing arrives, to raise if nothing ever will."""

    def abandon(self, pending: set[Future[T]]) -> None:
        """Cancel what has not started, and let the rest end."""
        wait([future for future in pending if not future.cancel()])


class _Cluster(Workers):
    def __init__(self, client: Any, address: str) -> None:
        super().__init__(client.get_executor(pure=False))
        self._client = client
        self._address = address
        self._seconds_unmanned = 0.0  # counted in polls, so that a pause of this process uses up no patience

    def run(self, calls: Iterable[Callable[[], T]], collect: Callable[[T], None]) -> None:
        try:
            super().run(calls, collect)
        except Error:
            if self._client.status != "running":  # a client that has lost its scheduler cancels its tasks
                raise self._lost() from None
            raise

    def require_alive(self) -> None:
        try:
            workers = self._client.nthreads(callback_timeout=PATIENCE_SECONDS)
        except Exception:
            raise self._lost() from None
        # Tasks are waiting meanwhile, which is what makes an adaptive cluster start workers.
        self._seconds_unmanned = 0.0 if workers else self._seconds_unmanned + POLL_SECONDS
        if self._seconds_unmanned > PATIENCE_SECONDS:
            raise Error(
                f"the Dask scheduler at {self._address} has had no workers for {PATIENCE_SECONDS:g} s; "
                f"start some with `dask worker {self._address}`, and convert again"
            )

    def abandon(self, pending: set[Future[T]]) -> None:
        """Closing the client cancels its tasks at once, and needs no scheduler."""

    def _lost(self) -> Error:
        return Error(f"lost the Dask scheduler at {self._address}; finished files are kept, so convert again")


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """The client logs a traceback for what we report in a line."""
    with contextlib.ExitStack() as undoing:
        for logger in map(logging.getLogger, ("distributed.client", "distributed.batched", "tornado.application")):
            undoing.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield
