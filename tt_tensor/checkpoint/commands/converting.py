"""A whole checkpoint into a folder of cache files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tt_tensor.arguments import named_as, show
from tt_tensor.checkpoint.cache.job import make_job
from tt_tensor.checkpoint.cache.prefetching import reading_ahead
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.cache.writing import Outcome, Writer, memory_costs
from tt_tensor.checkpoint.commands.preflight import look_before_writing
from tt_tensor.checkpoint.messages import task_failures, warn_about
from tt_tensor.checkpoint.recipes.loading import RecipeArgument
from tt_tensor.checkpoint.source import Checkpoint, as_checkpoint
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target
from tt_tensor.codec import Rounding
from tt_tensor.errors import SpecError
from tt_tensor.serialization import sweep_leftovers
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import FilePath, as_path, make_folder
from tt_tensor.threads import get_num_threads, run_on_threads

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
        from tt_tensor.checkpoint.commands import cluster, remote, running  # they import logging, which is slow

        with contextlib.nullcontext(running.Workers(executor)) if executor else cluster.dask_workers(str(dask)) as pool:
            make_folder(folder)
            remote.update_remotely(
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
            warn_about(task.weight._name, outcome.warnings)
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
