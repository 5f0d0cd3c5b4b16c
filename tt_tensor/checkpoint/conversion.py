"""A whole checkpoint into a folder of cache files."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tt_tensor.arguments import named_as, show
from tt_tensor.checkpoint.job import Job, Task, make_job
from tt_tensor.checkpoint.listing import announcing, label_of, list_conversion, manifest_before_writing
from tt_tensor.checkpoint.mixture import why_a_mixture
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target
from tt_tensor.checkpoint.write import Outcome, Writer, task_failures
from tt_tensor.codec import Rounding
from tt_tensor.errors import CacheError, SpecError, warn
from tt_tensor.flattening import may_flatten
from tt_tensor.serialization import FileAccessError, sweep_leftovers
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import FilePath, as_path, make_folder
from tt_tensor.threads import get_num_threads, in_background, run_on_threads
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint
from tt_tensor.weights.formats.stored import StoredTensor

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_THREADS = 8  # more only queue for the GIL and the disk; large tensors still use every core
_WORKING_BYTES = 24 << 20  # a band, and the windows that it is made from
_SMALLEST_BUDGET = 96 << 20  # with the interpreter's own, under the 150 MB that any conversion may take
_READ_AT_ONCE = 8 << 20  # between two looks at whether the job has ended
_WORTH_READING_AHEAD = 1 << 18  # for a smaller file, waking a thread costs more than it saves

_Update = Callable[[Writer, dict[int, Task], Callable[[Outcome], None]], None]


@dataclass(frozen=True)
class Conversion:
    """What `convert` did: the names of the files that it wrote and that it left, and the keys that it did not use."""

    written: list[str]
    up_to_date: list[str]
    bytes_written: int
    unused_keys: list[str]


def convert(
    source: FilePath | Checkpoint,
    out: FilePath,
    *,
    recipe: RecipeArgument = None,
    dtype: DTypeArgument = None,
    board: str | None = None,
    mesh: MeshArgument = None,
    rounding: Rounding | None = None,
    raw: bool = False,
    revision: str | None = None,
    subfolder: str | None = None,
    sync: bool = True,
    force: bool = False,
    executor: Executor | None = None,
    dask: str | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Conversion:
    """Write a cache file into `out` for each output of `recipe`, unless a sound one from the same inputs is there.

    Each file is one task, for `executor`, for the Dask scheduler at the address `dask`, or else for threads.
    `progress` is called with the bytes done and the bytes in all. `force` overwrites the files of another mesh or
    board, leaves those of another model in place, and starts even if the disk seems too full.

    Where neither a file nor the manifest records a board, its mesh and its DRAM banks show whether it is for another.
    The check of the disk counts space and inodes. It does not count quotas, nor the moment when a file and its
    replacement both exist. `out` stays flat: a slash or an unprintable character in a name is escaped as in a URL. The
    warning about padding comes only if it also adds over 1 MiB.

    For the bound on memory, a weight that is joined from several counts as all of them. `apply` holds its inputs and
    its result whole, and files older than torch 1.6 are loaded whole. The plan takes a few kB for each file, and
    importing torch comes on top. With an executor, the bound holds for each task and not for their sum.

    A task carries paths and offsets, never values, and can safely be repeated. Its warnings and errors come back to the
    caller, who checks that each file arrives. Where a worker has a copy of the source and not the caller's very file,
    both sides hash each tensor first. `dask` gives up when the scheduler is lost, or has had no workers for 15 seconds.
    To wait longer, pass `executor=client.get_executor()`.
    """
    _check_arguments(executor, dask, progress)
    folder = as_path(out)
    with guarded():
        checkpoint = as_checkpoint(source, raw, revision, subfolder)
        job = make_job(checkpoint, recipe, Target(board, mesh, dtype, rounding=rounding))
    job.warn_of_padding()
    writer = Writer(os.path.abspath(folder), job.origin, bool(sync), bool(force), may_flatten())
    sweep_leftovers(folder)
    names = [task.file_name for task in job.tasks]
    writer.look_before_writing(job.tasks, manifest_before_writing(folder, names))
    job.download()
    _refuse_mixture(folder, job, checkpoint, writer.force)

    tally = _Tally(job.tasks, progress)
    # The largest go first, so that none of them is left to the end.
    tasks = dict(sorted(enumerate(job.tasks), key=lambda pair: -pair[1].stored_bytes))
    label = label_of(checkpoint, job.origin.board)
    with _updater(dask if executor is None else executor) as update:
        make_folder(folder)
        with announcing(folder, names, label, sync=writer.sync):
            update(writer, tasks, tally.add)
    result = tally.result(job.unused_keys)
    try:
        list_conversion(folder, tally.sources, label, sync=writer.sync)
    except FileAccessError as error:
        if result.written:
            raise
        warn(f"{error}; the files are up to date", UserWarning)  # as in a folder that is read-only
    if sync:
        _sync_names(folder)
    return result


def _refuse_mixture(folder: str, job: Job, source: Checkpoint, force: bool) -> None:
    if reason := why_a_mixture(folder, job, source):
        mixture = f"{folder} would hold a mixture of two models: {reason}"
        if not force:
            raise CacheError(
                f"{mixture}. Nothing was written. Choose another folder, or delete the old model's files. "
                "If they belong together, add --force (force=True)"
            )
        warn(mixture, UserWarning)


@contextlib.contextmanager
def _updater(workers: Executor | str | None) -> Iterator[_Update]:
    """Yield the function that runs the tasks: here, on an executor, or on the Dask scheduler at an address."""
    if workers is None:
        yield _update_here
        return
    from tt_tensor.checkpoint.workers import open_workers, update_remotely

    with open_workers(workers) as opened:
        yield functools.partial(update_remotely, opened)


@named_as("convert")
def _check_arguments(executor: object, dask: object, progress: object) -> None:
    if executor is not None:
        from concurrent.futures import Executor

        if not isinstance(executor, Executor):
            raise SpecError(f"got executor={show(executor)}; pass a concurrent.futures.Executor")
    if dask is not None and (executor is not None or not isinstance(dask, str)):
        raise SpecError(f"got dask={show(dask)}; pass a scheduler's address, and no executor beside it")
    if progress is not None and not callable(progress):
        raise SpecError(f"got progress={show(progress)}; pass a function of the bytes done and in all")


class _Tally:
    """Takes each task's outcome, and passes on its warnings and the progress."""

    def __init__(self, tasks: list[Task], progress: Callable[[int, int], object] | None) -> None:
        self._tasks = tasks
        self._progress = progress or (lambda done, total: None)
        self._written = dict.fromkeys((task.file_name for task in tasks), 0)
        self.sources: dict[str, dict[str, str]] = {}  # what each file records, by its name
        self._done = 0
        self._total = sum(task.stored_bytes for task in tasks)
        self._progress(0, self._total)

    def add(self, outcome: Outcome) -> None:
        task = self._tasks[outcome.task_index]
        self._written[task.file_name] = outcome.bytes_written
        self.sources[task.file_name] = outcome.sources
        task.give_warnings(outcome.warnings)
        self._done += task.stored_bytes
        self._progress(self._done, self._total)

    def result(self, unused_keys: list[str]) -> Conversion:
        written = [name for name, size in self._written.items() if size]
        up_to_date = [name for name, size in self._written.items() if not size]
        return Conversion(written, up_to_date, sum(self._written.values()), unused_keys)


def _sync_names(folder: str) -> None:
    """Make the renames last. Where a folder cannot be synced, a power cut costs only converting again."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _update_here(writer: Writer, tasks: dict[int, Task], collect: Callable[[Outcome], None]) -> None:
    """Run the tasks on threads, within a budget of memory that holds the sources of any two."""
    threads = min(get_num_threads() * (2 if writer.sync else 1), _MOST_THREADS)  # a thread that syncs is idle
    mapped = {index: _source_bytes(task) for index, task in tasks.items()}
    costs = {index: mapped[index] + _working_bytes(task) for index, task in tasks.items()}
    budget = max(_SMALLEST_BUDGET, 2 * (max(mapped.values()) + _WORKING_BYTES))

    def update(index: int) -> Outcome:
        with task_failures(), guarded():
            outcome = writer.update(tasks[index], index)
        read_on(tasks[index])
        return outcome

    with reading_ahead(list(tasks.values()), 2 * threads) as read_on:
        run_on_threads(update, list(tasks), threads, collect, costs.__getitem__, budget)


def _source_bytes(task: Task) -> int:
    return sum(stored.nbytes for stored in task.weight.node.sources().values())


def _working_bytes(task: Task) -> int:
    return task.weight.node.window_bytes() + min(_WORKING_BYTES, 8 * task.stored_bytes)


@contextlib.contextmanager
def reading_ahead(tasks: Sequence[Task], lead: int) -> Iterator[Callable[[Task], None]]:
    """Read the sources of up to `lead` unfinished tasks in the background. Call what this yields as each task ends."""
    turns = threading.Semaphore(lead)
    ended = threading.Event()

    def read() -> None:
        for task in filter(_is_read_ahead, tasks):
            turns.acquire()
            if ended.is_set():
                return
            for stored in task.weight.node.sources().values():
                was_read = (stored.file, stored.key) in task.fingerprints
                if not was_read:
                    with contextlib.suppress(OSError):  # the task itself will say what is wrong
                        _bring_in(stored, ended)

    def read_on(task: Task) -> None:
        if _is_read_ahead(task):
            turns.release()

    with in_background(read):
        try:
            yield read_on
        finally:
            ended.set()
            turns.release()


def _is_read_ahead(task: Task) -> bool:
    return sys.platform == "linux" and task.stored_bytes >= _WORTH_READING_AHEAD


def _bring_in(stored: StoredTensor, ended: threading.Event) -> None:
    """Sending to the null device copies nothing, and takes less processor time than `posix_fadvise`."""
    if stored.values is not None:
        return
    size = stored.nbytes
    with open(stored.file.path, "rb", buffering=0) as source, open(os.devnull, "wb", buffering=0) as sink:
        # One probe only, as each disturbs the kernel's own read-ahead.
        if _is_cached(source.fileno(), stored.offset + size - 1):
            return
        for done in range(0, size, _READ_AT_ONCE):
            if ended.is_set():
                return
            os.sendfile(sink.fileno(), source.fileno(), stored.offset + done, min(_READ_AT_ONCE, size - done))


def _is_cached(descriptor: int, offset: int) -> bool:
    if not hasattr(os, "RWF_NOWAIT"):  # conda's Pythons are built without it
        return False
    try:
        return os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) == 1
    except OSError:  # it would have to wait, or the file system cannot tell
        return False
