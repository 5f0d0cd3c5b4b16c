"""Whether a cache is sound, and whether it is still what its source gives."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from tt_tensor.arguments import as_flag, naming
from tt_tensor.checkpoint.fresh_file import FreshFile
from tt_tensor.checkpoint.inventory import (
    Expected,
    Options,
    cache_files,
    expected_tasks,
    linked_folders,
    other_target,
    with_progress,
)
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument
from tt_tensor.codec import Rounding
from tt_tensor.errors import FormatError, collected_warnings
from tt_tensor.serialization import FileAccessError, UnsupportedError, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.serialization.provenance import Record
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint, stored_tensors

_FAILURES = ("damaged", "stale", "missing")
_NOT_FOLLOWED = "it is a link to a folder elsewhere; verify that by itself"


@dataclass(frozen=True)
class Finding:
    """One file's `status`, and the reason for it.

    It is "ok"; or a failure, "damaged", "stale" or "missing"; or a doubt, "unchecked", "unsupported" or "unused".
    """

    path: str
    status: str
    reason: str = ""


@dataclass(frozen=True)
class Verification:
    """`ok` means no failure, and if `strict` was asked for, no doubt. It is also the truth value of the whole.

    `checked` counts the files that were compared with a checksum or a source. If it is 0, `ok` says little.
    """

    ok: bool
    files: list[Finding]
    checked: int = 0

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
    rounding: Rounding | None = None,
    raw: bool = False,
    revision: str | None = None,
    subfolder: str | None = None,
    strict: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Verification:
    """Test the checksum of a file, or of each in a folder. Given the `source`, find stale, missing and unused files.

    The recipe and target default to those that the files record. A Python recipe runs only if it is named.
    `strict` makes any file that is not "ok" a failure. `progress` is called with the bytes done and the bytes in all.
    """
    cache = as_path(cache)
    strict = as_flag(strict, "strict")
    options = Options(recipe, dtype, board, mesh, rounding)
    options.require_source(source, raw, revision, subfolder)
    paths = cache_files(cache, overlapped=True)
    checkpoint = None if source is None else as_checkpoint(source, raw, revision, subfolder)
    expected = Expected({}, {}, set()) if checkpoint is None else expected_tasks(paths, checkpoint, options)

    findings = [_judge(path, checkpoint, options, expected) for path in with_progress(paths, progress)]
    checked = sum(finding.status not in ("unchecked", "unsupported") for finding in findings)
    if os.path.isdir(cache):
        findings += [Finding(path, "missing", "the recipe makes it") for path in sorted(expected.tasks.keys() - paths)]
        findings += [Finding(link, "unchecked", _NOT_FOLLOWED) for link in linked_folders(cache)]
    statuses = {finding.status for finding in findings}
    ok = statuses <= {"ok"} if strict else statuses.isdisjoint(_FAILURES)
    return Verification(ok, findings, checked)


@guarded()
def _judge(path: str, source: Checkpoint | None, options: Options, expected: Expected) -> Finding:
    try:
        file = open_file(path)
        file.verify()
    except (FormatError, FileAccessError) as error:
        status = "unsupported" if isinstance(error, UnsupportedError) else "damaged"
        return Finding(path, status, str(error).removeprefix(f"{path}: "))
    if source is None:
        if file.trailer is None:
            return Finding(path, "unchecked", "it has no checksum; name its source to check it")
        return Finding(path, "ok")

    if path in expected.tasks:
        task, origin = expected.tasks[path]
        with naming(task.weight.node.name), collected_warnings() as warnings:
            reason = FreshFile(task, origin).difference(file)
        task.give_warnings(warnings)
    elif record := Record.read(file.provenance):
        reason = _changed_source(record, source) or str(expected.failures.get(path, ""))
        if not reason and path in expected.dropped:
            return Finding(path, "unused", "the recipe no longer makes it")
        reason = reason or other_target(record.origin, source, options)
        if not reason and record.untraced:
            return Finding(path, "unchecked", "values that cannot be traced to the source went into it")
    else:
        return Finding(path, "unchecked", "it records no source, and the recipe does not make it")
    return Finding(path, "stale" if reason else "ok", reason)


def _changed_source(record: Record, source: Checkpoint) -> str:
    tensors = stored_tensors(source)
    for key, fingerprint in record.sources.items():
        if key not in tensors:
            return f"the checkpoint no longer has {key}"
        if tensors[key].fingerprint() != fingerprint:
            return f"{key} has changed"
    return ""
