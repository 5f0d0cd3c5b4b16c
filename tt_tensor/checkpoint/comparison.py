"""How far each stored weight is from its source."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tt_tensor.arguments import as_flag, naming
from tt_tensor.checkpoint.fresh_file import FreshFile
from tt_tensor.checkpoint.inventory import Options, cache_files, expected_tasks
from tt_tensor.checkpoint.job import Task, make_job
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target, mesh_text
from tt_tensor.codec import Rounding
from tt_tensor.errors import CacheError, collected_warnings, warn
from tt_tensor.flattening import allow_flattening
from tt_tensor.serialization import TensorFile, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.serialization.provenance import Origin, Record
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint
from tt_tensor.weights.formats.stored import Array

_CHUNK = 1 << 16  # values at a time, so that their float64 copies stay in the processor's cache


@dataclass(frozen=True)
class Comparison:
    """One file against its source. All three measures are NaN if a NaN or an infinity came or went.

    `relative_error` is the norm of the difference over that of the source, `max_error` the largest difference, and
    `pcc` the Pearson correlation of the two.
    """

    name: str
    keys: list[str]
    dtype: str
    relative_error: float
    max_error: float
    pcc: float


class Limits(NamedTuple):
    """What a file may lose. One whose measures are NaN is past any limit."""

    max_relative_error: float | None
    min_pcc: float | None

    @property
    def any_set(self) -> bool:
        return self != (None, None)

    def allow(self, comparison: Comparison) -> bool:
        is_near = self.max_relative_error is None or comparison.relative_error <= self.max_relative_error
        return is_near and (self.min_pcc is None or comparison.pcc >= self.min_pcc)


def compare(
    source: FilePath | Checkpoint,
    cache: FilePath | None = None,
    *,
    recipe: RecipeArgument = None,
    dtype: DTypeArgument = None,
    board: str | None = None,
    mesh: MeshArgument = None,
    rounding: Rounding | None = None,
    raw: bool = False,
    revision: str | None = None,
    subfolder: str | None = None,
    strict: bool = False,
) -> list[Comparison]:
    """Return the error of each file in `cache`, worst first. With no cache, convert in memory and write nothing.

    The recipe and target default to those that the files record. A Python recipe runs only if it is named.
    A file that no weight of the source leads to is left out with a warning. With `strict`, it is a `CacheError`.
    """
    strict = as_flag(strict, "strict")
    checkpoint = as_checkpoint(source, raw, revision, subfolder)
    if cache is None:
        job = make_job(checkpoint, recipe, Target(board, mesh, dtype, rounding=rounding))
        comparisons = [_compare(task, job.origin, None, rounding) for task in job.tasks]
    else:
        tasks = _tasks_by_path(as_path(cache), checkpoint, Options(recipe, dtype, board, mesh, rounding), strict)
        comparisons = [_compare(task, origin, path, rounding) for path, (task, origin) in tasks.items()]
    return sorted(comparisons, key=_badness, reverse=True)


def _badness(comparison: Comparison) -> float:
    return math.inf if math.isnan(comparison.relative_error) else comparison.relative_error


def _tasks_by_path(cache: str, source: Checkpoint, options: Options, strict: bool) -> dict[str, tuple[Task, Origin]]:
    paths = cache_files(cache)
    expected = expected_tasks(paths, source, options)
    expected.require_recipes()
    strangers = [os.path.basename(path) for path in paths if path not in expected.tasks]
    advice = "name the recipe and target that made them; a Python recipe runs only when it is named"
    if len(strangers) == len(paths):
        raise CacheError(f"no weight of the source leads to the files of {cache}; {advice}")
    if strangers:
        left_out = f"no weight of the source leads to {len(strangers)} of the files, such as {strangers[0]}"
        if strict:
            raise CacheError(
                f"{left_out}, so they cannot be measured; {advice}. Or prune them, or name no cache to measure "
                "what the recipe makes"
            )
        warn(f"{left_out}; {advice}", UserWarning)
    return {path: expected.tasks[path] for path in paths if path in expected.tasks}


def _compare(task: Task, origin: Origin, path: str | None, rounding: Rounding | None) -> Comparison:
    with naming(task.weight.node.name), allow_flattening(), collected_warnings() as warnings, guarded():
        file = None if path is None else _open(path, task, origin.board, rounding)
        measures = measure(FreshFile(task, origin).value_pairs(file))
    task.give_warnings(warnings)
    dtype = (file or task).header.spec.dtype.name.lower()
    keys = list(task.weight.node.sources())
    return Comparison(task.file_name, keys, dtype, measures.relative_error, measures.max_error, measures.pcc)


def _open(path: str, task: Task, board: str, rounding: Rounding | None) -> TensorFile:
    """Refuse a file that is damaged, or whose values cannot be laid beside the task's."""
    file = open_file(path)
    file.verify()
    record = Record.read(file.provenance)
    if record and record.origin.board not in ("", board) and not record.origin.is_code:
        raise CacheError(f"{path} is for the board {record.origin.board}, not {board}; name the target that made it")
    made_with = record.origin.rounding if record else "ttnn"
    if rounding not in (None, made_with):
        raise CacheError(f"{path} was made with the rounding {made_with}; to measure {rounding}, name no cache")
    found, wanted = file.header, task.header
    if list(found.spec.shape) != list(wanted.spec.shape) or dict(found.offsets).keys() != dict(wanted.offsets).keys():
        raise CacheError(
            f"{path} has shards of shape {list(found.spec.shape)} on a {mesh_text(found.mesh_shape)} mesh, where the "
            f"source gives {list(wanted.spec.shape)} on {mesh_text(wanted.mesh_shape)}; "
            "name the target that made it, or convert again"
        )
    return file


class Measures(NamedTuple):
    """The first three are NaN if a NaN or an infinity came or went."""

    relative_error: float
    max_error: float
    pcc: float
    changed: int


def measure(pairs: Iterable[tuple[Array, Array]]) -> Measures:
    """Measure the second array of each pair against the first, as if all were one."""
    sums = np.zeros(8)
    largest = 0.0
    changed = 0
    centre = None  # subtracting it keeps the variances of near-constant weights exact
    with np.errstate(all="ignore"):
        for wanted, found in _chunks(pairs):
            if centre is None:
                centre = wanted[0]
            x, y = wanted - centre, found - centre
            gap = found - wanted
            products = _dot(x, x), _dot(y, y), _dot(x, y), _dot(gap, gap), _dot(wanted, wanted)
            sums += (x.size, x.sum(), y.sum(), *products)
            largest = max(largest, np.abs(gap).max())
            changed += int(np.count_nonzero(gap != 0))
        count, sum_x, sum_y, xx, yy, xy, squared_gap, squared_source = sums
        if not np.isfinite(squared_gap):
            return Measures(math.nan, math.nan, math.nan, changed)
        if squared_gap == 0:
            return Measures(0.0, 0.0, 1.0, changed)
        spread = np.sqrt((xx - sum_x**2 / count) * (yy - sum_y**2 / count))
        pcc = (xy - sum_x * sum_y / count) / spread if spread > 0 else 0.0
        return Measures(float(np.sqrt(squared_gap / squared_source)), float(largest), min(float(pcc), 1.0), changed)


def _chunks(pairs: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Flat pairs of float64, none of them empty. A NaN or an infinity that was kept is no error, and is left out."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for pair in pairs:
        chunks = np.nditer(list(pair), flags, op_dtypes=[np.float64] * 2, casting="unsafe", buffersize=_CHUNK)
        for wanted, found in chunks:
            if not np.isfinite(wanted).all():
                is_kept = (wanted == found) | (np.isnan(wanted) & np.isnan(found))
                counted = np.isfinite(wanted) | ~is_kept
                wanted, found = wanted[counted], found[counted]
            if wanted.size:
                yield wanted, found


def _dot(left: Array, right: Array) -> float:
    return float(np.einsum("i,i", left, right))  # `@` would start BLAS threads for each chunk
