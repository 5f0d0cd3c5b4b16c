"""A whole checkpoint into a folder of cache files."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tt_tensor.arguments import show
from tt_tensor.checkpoint.cache.job import make_job
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.cache.writing import Outcome, Writer
from tt_tensor.checkpoint.commands.running import dask_executor, run_on, run_on_threads
from tt_tensor.checkpoint.messages import warn_about
from tt_tensor.checkpoint.recipes.loading import RecipeArgument
from tt_tensor.checkpoint.source import Checkpoint
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target
from tt_tensor.errors import CacheError, FormatError, SpecError
from tt_tensor.serialization import FileAccessError, open_file, sweep_leftovers
from tt_tensor.serialization.paths import FilePath, as_path, make_folder
from tt_tensor.threads import get_num_threads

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
    sync: bool = True,
    force: bool = False,
    executor: Executor | None = None,
    dask: str | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Conversion:
    """Write a cache file into `out` for each output of `recipe`, unless a sound one from the same inputs is there.

    Each file is one task, for `executor`, for the Dask scheduler at the address `dask`, or else for threads.
    `progress` is called with the bytes done and the bytes in all. `force` overwrites another mesh's files.
    """
    _check_arguments(executor, dask, progress)
    folder = as_path(out)
    job = make_job(source, recipe, Target(board, mesh, dtype))
    writer = Writer(os.path.abspath(folder), job.origin, bool(sync), bool(force))
    _refuse_another_mesh(writer, job.tasks)

    tally = _Tally(job.tasks, progress)
    costs = [task.weight._peak_bytes() + task.stored_bytes for task in job.tasks]
    order = sorted(range(len(costs)), key=costs.__getitem__, reverse=True)  # so that no large task is left to the end
    calls = [functools.partial(writer.update, job.tasks[index], index) for index in order]
    with contextlib.nullcontext(executor) if dask is None else dask_executor(dask) as workers:
        make_folder(folder)
        sweep_leftovers(folder)
        if workers is None:
            threads = min(get_num_threads() * (2 if sync else 1), _MOST_THREADS)  # a thread that syncs is idle
            run_on_threads(calls, [costs[index] for index in order], threads, tally.add)
        else:
            run_on(workers, calls, tally.add)
            sweep_leftovers(folder)  # of workers that died meanwhile
            _require_files(writer.folder, job.tasks)
    if sync:
        _sync_names(folder)
    return tally.result(job.unused_keys)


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
            warn_about(task.weight._name, outcome.warnings)
        self._done += task.stored_bytes
        self._progress(self._done, self._total)

    def result(self, unused_keys: list[str]) -> Conversion:
        sizes = {task.file_name: size for task, size in zip(self._tasks, self._written, strict=True)}
        written, kept = ([name for name, size in sizes.items() if bool(size) == fresh] for fresh in (True, False))
        return Conversion(written, kept, sum(self._written), unused_keys)


def _check_arguments(executor: object, dask: object, progress: object) -> None:
    if executor is not None:
        from concurrent.futures import Executor

        if not isinstance(executor, Executor):
            raise SpecError(f"convert: got executor={show(executor)}; pass a concurrent.futures.Executor")
    if dask is not None and (executor is not None or not isinstance(dask, str)):
        raise SpecError(f"convert: got dask={show(dask)}; pass a scheduler's address, and no executor beside it")
    if progress is not None and not callable(progress):
        raise SpecError(f"convert: got progress={show(progress)}; pass a function of the bytes done and in all")


def _refuse_another_mesh(writer: Writer, tasks: list[Task]) -> None:
    for task in tasks if os.path.isdir(writer.folder) and not writer.force else ():
        with contextlib.suppress(FormatError, FileAccessError):  # damaged or absent, and so nobody's cache
            writer.refuse_another_mesh(task, open_file(os.path.join(writer.folder, task.file_name)))


def _require_files(folder: str, tasks: list[Task]) -> None:
    present = set(os.listdir(folder))  # a listing, unlike a look-up, makes NFS ask its server
    for task in tasks:
        if task.file_name not in present:
            raise CacheError(f"a worker wrote {task.file_name}, but {folder} lacks it here; use shared storage")


def _sync_names(folder: str) -> None:
    """Make the renames last. Where a folder cannot be synced, a power cut costs only converting again."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
