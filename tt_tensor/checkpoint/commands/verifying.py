"""Whether a cache is sound, and whether it is still what its source gives."""

import os
from dataclasses import dataclass

import numpy as np

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.cache.existing import Expected, Options, cache_files, expected_tasks
from tt_tensor.checkpoint.cache.origin import Record
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.cache.writing import current_record
from tt_tensor.checkpoint.recipes.loading import RecipeArgument
from tt_tensor.checkpoint.source import Checkpoint, as_checkpoint
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument
from tt_tensor.errors import FormatError, SpecError
from tt_tensor.serialization import FileAccessError, TensorFile, open_file
from tt_tensor.serialization.paths import FilePath, as_path


@dataclass(frozen=True)
class Finding:
    """One file's `status`, which is "ok", "unchecked", "damaged", "stale" or "missing", and the reason for it."""

    path: str
    status: str
    reason: str = ""


@dataclass(frozen=True)
class Verification:
    """`ok` means that no file is damaged, stale or missing. It is also the truth value of the whole."""

    ok: bool
    files: list[Finding]

    def __bool__(self) -> bool:
        return self.ok


def verify(
    cache: FilePath,
    source: FilePath | Checkpoint | None = None,
    *,
    recipe: RecipeArgument = None,
    dtype: DTypeArgument = None,
    board: str | None = None,
    mesh: MeshArgument = None,
    raw: bool = False,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Verification:
    """Test the checksum of a file, or of each in a folder. Given the `source`, find stale and missing files too.

    The recipe and target default to those that the files record. A Python recipe runs only if it is named.
    """
    cache, options = as_path(cache), Options(recipe, dtype, board, mesh)
    if source is None and (options.given or raw or revision or subfolder):
        raise SpecError(
            "verify: a recipe, dtype, board, mesh, raw or revision can only be checked against a source; name it too"
        )
    paths = cache_files(cache)
    checkpoint = None if source is None else as_checkpoint(source, raw, revision, subfolder)
    expected = Expected({}, {}) if checkpoint is None else expected_tasks(paths, checkpoint, options)
    findings = [Finding(path, *_judge(path, checkpoint, expected)) for path in paths]
    if os.path.isdir(cache):
        findings += [Finding(path, "missing", "the recipe makes it") for path in sorted(expected.tasks.keys() - paths)]
    return Verification(all(finding.status in ("ok", "unchecked") for finding in findings), findings)


def _judge(path: str, source: Checkpoint | None, expected: Expected) -> tuple[str, str]:
    try:
        file = open_file(path)
        file.verify()
    except (FormatError, FileAccessError) as error:
        return "damaged", str(error).removeprefix(f"{path}: ")
    if source is None:
        return ("ok", "") if file.trailer else ("unchecked", "it has no checksum; name its source to check it")
    record = Record.read(file.provenance)
    if path in expected.tasks:
        task, origin = expected.tasks[path]
        with naming(task.weight._name):
            if record:
                reason = record.difference(current_record(task, origin)[0])
            else:
                reason = "" if _holds(file, task) else f"its bytes are not what {task.weight._name} gives"
    elif record:
        reason = _changed_source(record, source) or str(expected.failures.get(path, ""))
    else:
        return "unchecked", "it records no source, and the recipe does not make it"
    return ("stale", reason) if reason else ("ok", "")


def _holds(file: TensorFile, task: Task) -> bool:
    """Compare tensors and not files, since older releases of ttnn frame the same shards differently."""
    found, wanted = file.shards(), task.convert()._host().shards
    if (file.header.spec, file.header.mesh_shape, found.keys()) != (*task.header[:2], wanted.keys()):
        return False
    return all(np.array_equal(found[at], wanted[at]) for at in wanted)


def _changed_source(record: Record, source: Checkpoint) -> str:
    for key, fingerprint in record.sources.items():
        if key not in source._tensors:
            return f"the checkpoint no longer has {key}"
        if source._tensors[key].fingerprint() != fingerprint:
            return f"{key} has changed"
    return ""
