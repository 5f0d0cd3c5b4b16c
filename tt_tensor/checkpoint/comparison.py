"""How far each stored weight is from its source."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tt_tensor import api, codec
from tt_tensor.api.files import read_file
from tt_tensor.arguments import naming
from tt_tensor.checkpoint.inventory import Options, cache_files, expected_tasks
from tt_tensor.checkpoint.job import Task, make_job
from tt_tensor.checkpoint.messages import warn_about
from tt_tensor.checkpoint.origin import Record
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target, mesh_text
from tt_tensor.checkpoint.write import band_values, windows_of
from tt_tensor.codec import Rounding
from tt_tensor.errors import CacheError, collected_warnings, warn
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint
from tt_tensor.weights.formats.stored import Array

_BAND = 1 << 16  # values at a time, so that their float64 copies stay in the processor's cache


class Measures(NamedTuple):
    """The first three are NaN if a NaN or an infinity came or went."""

    relative_error: float
    max_error: float
    pcc: float
    changed: int


def measure(pairs: Iterable[tuple[Array, Array]]) -> Measures:
    """Measure the second array of each pair against the first, as if all were one."""
    sums, largest, changed, centre = np.zeros(8), 0.0, 0, None
    with np.errstate(all="ignore"):
        for wanted, found in _bands(pairs):
            if not np.isfinite(wanted).all():  # a NaN or an infinity that was kept is no error
                counted = np.isfinite(wanted) | ((wanted != found) & ~(np.isnan(wanted) & np.isnan(found)))
                wanted, found = wanted[counted], found[counted]
            if wanted.size:
                centre = wanted[0] if centre is None else centre  # keeps the variances of near-constant weights exact
                x, y, gap = wanted - centre, found - centre, found - wanted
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


def _bands(pairs: Iterable[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for pair in pairs:
        yield from np.nditer(list(pair), flags, op_dtypes=[np.float64] * 2, casting="unsafe", buffersize=_BAND)


def _dot(left: Array, right: Array) -> float:
    return float(np.einsum("i,i", left, right))  # `@` would start BLAS threads for each band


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
) -> list[Comparison]:
    """Return the error of each file in `cache`, worst first. With no cache, convert in memory and write nothing.

    The recipe and target default to those that the files record. A Python recipe runs only if it is named.
    """
    work: list[tuple[Task, str | None]]
    checkpoint = as_checkpoint(source, raw, revision, subfolder)
    if cache is None:
        work = [
            (task, None) for task in make_job(checkpoint, recipe, Target(board, mesh, dtype, rounding=rounding)).tasks
        ]
    else:
        work = list(_match(as_path(cache), checkpoint, Options(recipe, dtype, board, mesh, rounding)))
    errors = []
    for task, path in work:
        with naming(task.weight.node.name), collected_warnings() as warnings, guarded():
            errors.append(_measure(task, None if path is None else _load(path, task, rounding)))
        warn_about(task.weight.node.name, warnings)
    return sorted(errors, key=lambda error: -math.inf if math.isnan(error.relative_error) else -error.relative_error)


def _match(cache: str, source: Checkpoint, options: Options) -> list[tuple[Task, str]]:
    paths = cache_files(cache)
    expected = expected_tasks(paths, source, options)
    for failure in expected.failures.values():
        raise failure
    strangers = [os.path.basename(path) for path in paths if path not in expected.tasks]
    advice = "name the recipe and target that made them; a Python recipe runs only when it is named"
    if len(strangers) == len(paths):
        raise CacheError(f"no weight of the source leads to the files of {cache}; {advice}")
    if strangers:
        warn(f"no weight of the source leads to {len(strangers)} files, such as {strangers[0]}; {advice}", UserWarning)
    return [(expected.tasks[path][0], path) for path in paths if path in expected.tasks]


def _load(path: str, task: Task, rounding: Rounding | None) -> api.Tensor:
    tensor, file = read_file(path)
    file.verify()
    record = Record.read(file.provenance)
    if rounding not in (None, made := record.origin.rounding if record else "ttnn"):
        raise CacheError(f"{path} was made with the rounding {made}; to measure {rounding}, name no cache")
    found, wanted = ((list(h.spec.shape), sorted(at for at, _ in h.offsets)) for h in (file.header, task.header))
    if found != wanted:
        raise CacheError(
            f"{path} has shards of shape {found[0]} on a {mesh_text(file.header.mesh_shape)} mesh, where the source "
            f"gives {wanted[0]} on {mesh_text(task.header.mesh_shape)}; name the target that made it, or convert again"
        )
    return tensor


def _measure(task: Task, tensor: api.Tensor | None) -> Comparison:
    """With no `tensor`, convert in memory."""
    spec = task.header.spec if tensor is None else tensor.spec
    if spec == task.header.spec and task.weight.node.has_decoding():
        measures = measure(_decoded_values(task, tensor))
    else:
        measures = measure(_shard_values(task, task.convert() if tensor is None else tensor))
    return Comparison(task.file_name, list(task.weight.node.sources()), spec.dtype.name.lower(), *measures[:3])


def _decoded_values(task: Task, tensor: api.Tensor | None) -> Iterator[tuple[Array, Array]]:
    """A band at a time, since a stack of quantized experts may be too large to decode whole."""
    shards = tensor._host().shards if tensor is not None else {}
    cells = task.mapper._split(task.weight.shape).cells if task.mapper else dict.fromkeys(shards, task.cells[0])
    stored = {cell: shards.get(at) for at, cell in cells.items()}
    return band_values(task, windows_of(task.weight), map(stored.get, task.cells))


def _shard_values(task: Task, tensor: api.Tensor) -> Iterator[tuple[Array, Array]]:
    """The source's values and the stored ones, a shard at a time, with each replica counted once."""
    whole, shards = task.weight.read(), tensor._host().shards
    if task.mapper is None:
        pairs = [(whole, next(iter(shards.values())))]
    else:
        split = task.mapper._split(whole.shape)
        stored = {cell: shards[at] for at, cell in split.cells.items()}
        pairs = [(view, stored[cell]) for cell, view in split.grid.views(whole).items()]
    return ((view, codec.values(data, tensor.spec)) for view, data in pairs)
