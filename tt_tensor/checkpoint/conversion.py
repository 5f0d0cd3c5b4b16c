"""A whole checkpoint into a folder of cache files."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tt_tensor.arguments import named_as, show
from tt_tensor.checkpoint.job import Task, make_job
from tt_tensor.checkpoint.messages import size_text, task_failures, warn_about
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target
from tt_tensor.checkpoint.write import Outcome, Writer, memory_costs, open_to_replace
from tt_tensor.codec import Rounding
from tt_tensor.errors import FormatError, SpecError, warn
from tt_tensor.serialization import FileAccessError, sweep_leftovers
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import FilePath, access_error, as_path, make_folder
from tt_tensor.spec.value import round_up
from tt_tensor.threads import get_num_threads, in_background, run_on_threads
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint
from tt_tensor.weights.formats.stored import StoredTensor

_PIECE = 8 << 20  # between two looks at whether the job has ended
_SMALLEST = 1 << 18  # for a smaller file, waking a thread costs more than it saves


@contextlib.contextmanager
def reading_ahead(tasks: Sequence[Task], lead: int) -> Iterator[Callable[[Task], None]]:
    """Yield a function to call with each task that ends. Sources are read for up to `lead` tasks that have not."""
    turns, ended = threading.Semaphore(lead), threading.Event()

    def read() -> None:
        for task in filter(_is_large, tasks) if sys.platform == "linux" else ():
            if turns.acquire() and ended.is_set():
                return
            for stored in task.weight.node.sources().values():
                if (stored.file, stored.key) not in task.fingerprints:  # or it was read for an earlier file
                    with contextlib.suppress(OSError):  # the task itself will say what is wrong
                        _bring_in(stored, ended)

    with in_background(read):
        try:
            yield lambda task: turns.release() if _is_large(task) else None
        finally:
            ended.set()
            turns.release()


def _is_large(task: Task) -> bool:
    return task.stored_bytes >= _SMALLEST


def _bring_in(stored: StoredTensor, ended: threading.Event) -> None:
    """Sending to the null device copies nothing, and takes less processor time than `posix_fadvise`."""
    size = stored.nbytes
    if stored.values is not None:
        return
    with open(stored.file.path, "rb", buffering=0) as source, open(os.devnull, "wb", buffering=0) as sink:
        # One probe only, as each disturbs the kernel's own read-ahead.
        for done in () if _is_cached(source.fileno(), stored.offset + size - 1) else range(0, size, _PIECE):
            if not ended.is_set():
                os.sendfile(sink.fileno(), source.fileno(), stored.offset + done, min(_PIECE, size - done))


def _is_cached(descriptor: int, offset: int) -> bool:
    try:
        return os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) == 1
    except OSError:  # it would have to wait, or the file system cannot tell
        return False


_LEAST_FRAME = 400  # the bytes of a header and a trailer
_LARGEST_BLOCK = 4096  # NFS and ZFS report far larger blocks than they give a small file


def look_before_writing(writer: Writer, tasks: list[Task]) -> None:
    sizes = _existing_sizes(writer, tasks)
    shortage = _shortage(writer.folder, tasks, sizes)
    if shortage and writer.force:
        warn(f"{writer.folder} may fill up: {shortage}", UserWarning)
    elif shortage:
        way_out = "make room, as with `tt-tensor prune`, or try anyway with --force (force=True)"
        raise access_error("fill", writer.folder, OSError(errno.ENOSPC, f"{shortage}; {way_out}"))


def _existing_sizes(writer: Writer, tasks: list[Task]) -> dict[str, int]:
    """The sizes of the files that are there, by name, once none has been found to be somebody else's."""
    sizes = {}
    for task in tasks if os.path.isdir(writer.folder) else ():
        path = os.path.join(writer.folder, task.file_name)
        try:
            sizes[task.file_name] = os.stat(path).st_size
        except OSError:
            continue
        if not writer.force:
            with contextlib.suppress(FormatError, FileAccessError), guarded():  # damaged, and so nobody's cache
                open_to_replace(path, task, writer.origin)
    return sizes


def _shortage(folder: str, tasks: list[Task], sizes: dict[str, int]) -> str:
    """Say what the disk is sure to lack. A file that is there counts as up to date, or as making way for its heir."""
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    try:
        disk = os.statvfs(folder)
    except OSError:
        return ""
    block = min(disk.f_frsize, _LARGEST_BLOCK) or 1
    needed = sum(
        round_up(task.stored_bytes + _LEAST_FRAME, block) - round_up(sizes.get(task.file_name, 0), block)
        for task in tasks
    )
    free, new_files = disk.f_bavail * disk.f_frsize, len(tasks) - len(sizes)
    # A file system that cannot tell reports totals of 0.
    if disk.f_blocks and needed > free:
        return f"the files need {size_text(needed)} more of free space, and its disk has {size_text(free)}"
    if disk.f_files and new_files > disk.f_favail:
        return f"{new_files} files are to be made, and its disk has free inodes for {disk.f_favail}"
    return ""


if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_THREADS = 8  # more only queue for the GIL and the disk; large tensors still use every core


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
    board, and starts even if the disk seems too full.

    A file of ttnn's records no board, so only its mesh and its DRAM banks can show that it is for another. The check of
    the disk counts space and inodes. It does not count quotas, nor the moment when a file and its replacement both
    exist. `out` stays flat: a slash or an unprintable character in a name is escaped as in a URL. The warning about
    padding comes only if it also adds over 1 MiB.

    For the bound on memory, a weight that is joined from several counts as all of them. `apply` holds its inputs and
    its result whole, and files older than torch 1.6 are loaded whole. The plan takes a few kB for each file, and
    importing torch comes on top. With an executor, the bound holds for each task and not for their sum.

    A task carries paths and offsets, never values, and can safely be repeated. Its warnings and errors come back to the
    caller, who checks that each file arrives. Where a worker's copy of the source has another modification time, both
    sides hash each tensor first. `dask` gives up when the scheduler is lost, or has had no workers for 15 seconds. To
    wait longer, pass `executor=client.get_executor()`.
    """
    _check_arguments(executor, dask, progress)
    folder = as_path(out)
    with guarded():
        job = make_job(
            as_checkpoint(source, raw, revision, subfolder), recipe, Target(board, mesh, dtype, rounding=rounding)
        )
    job.warn_of_padding()
    writer = Writer(os.path.abspath(folder), job.origin, bool(sync), bool(force))
    sweep_leftovers(folder)
    look_before_writing(writer, job.tasks)
    job.download()

    tally = _Tally(job.tasks, progress)
    if executor is None and dask is None:
        make_folder(folder)
        _update_here(writer, job.tasks, tally.add)
    else:
        from tt_tensor.checkpoint import workers

        with contextlib.nullcontext(workers.Workers(executor)) if executor else workers.dask_workers(str(dask)) as pool:
            make_folder(folder)
            workers.update_remotely(
                pool, writer, {index: job.tasks[index] for index in _largest_first(job.tasks)}, tally.add
            )
        sweep_leftovers(folder)  # of workers that died meanwhile
    if sync:
        _sync_names(folder)
    return tally.result(job.unused_keys)


def _largest_first(tasks: list[Task]) -> list[int]:
    """So that no large task is left to the end."""
    return sorted(range(len(tasks)), key=lambda index: -tasks[index].stored_bytes)


def _update_here(writer: Writer, tasks: list[Task], collect: Callable[[Outcome], None]) -> None:
    order, (costs, budget) = _largest_first(tasks), memory_costs(tasks)
    threads = min(get_num_threads() * (2 if writer.sync else 1), _MOST_THREADS)  # a thread that syncs is idle

    def update(index: int) -> Outcome:
        with task_failures(), guarded():
            outcome = writer.update(tasks[index], index)
        read_on(tasks[index])
        return outcome

    with reading_ahead([tasks[index] for index in order], 2 * threads) as read_on:
        run_on_threads(update, order, threads, collect, costs.__getitem__, budget)


class _Tally:
    def __init__(self, tasks: list[Task], progress: Callable[[int, int], object] | None) -> None:
        self._tasks, self._progress = tasks, progress or (lambda done, total: None)
        self._written = [0] * len(tasks)
        self._done, self._total = 0, sum(task.stored_bytes for task in tasks)
        self._progress(0, self._total)

    def add(self, outcome: Outcome) -> None:
        task = self._tasks[outcome.task_index]
        self._written[outcome.task_index] = outcome.bytes_written
        if outcome.warnings:
            warn_about(task.weight.node.name, outcome.warnings)
        self._done += task.stored_bytes
        self._progress(self._done, self._total)

    def result(self, unused_keys: list[str]) -> Conversion:
        sizes = {task.file_name: size for task, size in zip(self._tasks, self._written, strict=True)}
        written, kept = ([name for name, size in sizes.items() if bool(size) == fresh] for fresh in (True, False))
        return Conversion(written, kept, sum(self._written), unused_keys)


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


def _sync_names(folder: str) -> None:
    """Make the renames last. Where a folder cannot be synced, a power cut costs only converting again."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
