"""Whether a cache is sound, and whether it is still what its source gives."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tt_tensor.api.files import tensor_in
from tt_tensor.arguments import as_flag, naming
from tt_tensor.checkpoint.inventory import (
    Expected,
    Options,
    cache_files,
    expected_tasks,
    linked_folders,
    other_target,
    with_progress,
)
from tt_tensor.checkpoint.job import Task
from tt_tensor.checkpoint.origin import Origin, Record
from tt_tensor.checkpoint.padded_mlp import misnamed_mlp
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument
from tt_tensor.checkpoint.write import current_record, stored_bands, windows_of
from tt_tensor.codec import Rounding, Stored
from tt_tensor.core.sameness import difference_from_tensor
from tt_tensor.errors import FormatError
from tt_tensor.serialization import FileAccessError, TensorFile, UnsupportedError, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint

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
    cache, options, strict = as_path(cache), Options(recipe, dtype, board, mesh, rounding), as_flag(strict, "strict")
    options.require_source(source, raw, revision, subfolder)
    paths = cache_files(cache, overlapped=True)
    checkpoint = None if source is None else as_checkpoint(source, raw, revision, subfolder)
    expected = Expected({}, {}, set()) if checkpoint is None else expected_tasks(paths, checkpoint, options)
    findings = [Finding(path, *_judge(path, checkpoint, options, expected)) for path in with_progress(paths, progress)]
    checked = sum(finding.status not in ("unchecked", "unsupported") for finding in findings)
    if os.path.isdir(cache):
        findings += [Finding(path, "missing", "the recipe makes it") for path in sorted(expected.tasks.keys() - paths)]
        findings += [Finding(link, "unchecked", _NOT_FOLLOWED) for link in linked_folders(cache)]
    ok = all(finding.status == "ok" if strict else finding.status not in _FAILURES for finding in findings)
    return Verification(ok, findings, checked)


@guarded()
def _judge(path: str, source: Checkpoint | None, options: Options, expected: Expected) -> tuple[str, str]:
    try:
        file = open_file(path)
        file.verify()
    except (FormatError, FileAccessError) as error:
        return "unsupported" if isinstance(error, UnsupportedError) else "damaged", str(error).removeprefix(f"{path}: ")
    if path not in expected.tasks and (reason := misnamed_mlp(file, source)):
        return "stale", reason
    if source is None:
        return ("ok", "") if file.trailer else ("unchecked", "it has no checksum; name its source to check it")
    record = Record.read(file.provenance)
    if path in expected.tasks:
        task, origin = expected.tasks[path]
        with naming(task.weight.node.name):
            if record and record.origin.recipe_kind != Origin.of_code().recipe_kind:
                reason = record.difference(current_record(task, origin)[0])
            else:
                reason = _difference_from_task(file, task)
    elif record:
        reason = _changed_source(record, source) or str(expected.failures.get(path, ""))
        if not reason and path in expected.dropped:
            return "unused", "the recipe no longer makes it"
        reason = reason or other_target(record, source, options)
    else:
        return "unchecked", "it records no source, and the recipe does not make it"
    return ("stale", reason) if reason else ("ok", "")


def _difference_from_task(file: TensorFile, task: Task) -> str:
    """Compare tensors as `as_tensor` does, and not files, since ttnn's releases frame the same shards differently."""
    is_alike = file.header[:3] == task.header[:3]
    if is_alike and task.weight.node.has_decoding() and _has_each_band(file, task):
        return ""
    difference = difference_from_tensor(tensor_in(file), task.convert())
    if difference and is_alike:
        return f"its bytes are not what {task.weight.node.name} gives"
    return difference or ""


def _has_each_band(file: TensorFile, task: Task) -> bool:
    """Whether the file has the bytes that `convert` writes. A stack of experts may be too large to decode whole."""
    shards, size = tensor_in(file)._host().shards, task.header.spec.nbytes
    replicas: dict[int, list[Stored]] = {}  # of each distinct shard, in the order of the bands
    if shards.keys() != dict(task.header.offsets).keys():
        return False
    for at, offset in sorted(task.header.offsets, key=lambda pair: pair[1]):
        replicas.setdefault(offset, []).append(shards[at])
    copies, done = list(replicas.values()), 0
    for band in stored_bands(task, windows_of(task.weight)):
        index, start = divmod(done, size)
        if not all(same_bytes(copy[start : start + len(band)], np.asarray(band)) for copy in copies[index]):
            return False
        done += len(band)
    return True


def _changed_source(record: Record, source: Checkpoint) -> str:
    for key, fingerprint in record.sources.items():
        if key not in source._tensors:
            return f"the checkpoint no longer has {key}"
        if source._tensors[key].fingerprint() != fingerprint:
            return f"{key} has changed"
    return ""
