"""What a cache no longer needs. Whatever is in doubt stays."""

import contextlib
import math
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tt_tensor.arguments import as_flag, as_items, named
from tt_tensor.checkpoint.inventory import Expected, Options, expected_tasks
from tt_tensor.checkpoint.job import name_key
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.run_report import Report, read_report
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument
from tt_tensor.codec import Rounding
from tt_tensor.errors import CacheError, FormatError, warn
from tt_tensor.serialization import FileAccessError, open_file
from tt_tensor.serialization.atomic import is_leftover
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import SUFFIX, FilePath, access_error, as_path
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint
from tt_tensor.weights.folder import require_every_shard

_Place = tuple[int, int, str]  # a folder's device and inode, and a name in it: the same by whichever path


@dataclass(frozen=True)
class UnusedFile:
    """A `.tensorbin` file that nothing uses, or with `leftover` the temporary file of a writer that was killed."""

    path: str
    size: int
    leftover: bool


@dataclass(frozen=True)
class Pruning:
    """What `prune` found, and whether it `deleted` it. `bytes_to_win` leaves out files with a hard link elsewhere.

    `kept` counts the other `.tensorbin` files, of which `unjudged` stay only because nothing says who uses them.
    """

    files: list[UnusedFile]
    bytes_to_win: int
    deleted: bool
    kept: int
    unjudged: int


class _Entry(NamedTuple):
    path: str
    place: _Place
    status: os.stat_result  # of a link itself
    folder: int  # a descriptor, open until the walk moves on


@named
def prune(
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
    report: FilePath | Sequence[FilePath] | None = None,
    delete: bool = False,
    force: bool = False,
) -> Pruning:
    """List the files that neither the conversion of `source` makes nor the run of any `report` used.

    Only `delete` removes them. The recipe and target default to those that the files record. A source judges the
    folder `cache` itself, and a report those below it too. With neither, only killed writers' leftovers are listed.
    If a report may lack files, or the source seems to be another model, deleting takes `force` too.

    One shard of a model counts as another model, and so does a source that gives a file another size. It errs on the
    side of keeping:

    - It deletes only regular `.tensorbin` files, and the temporary files of our own writers that were killed.
    - It follows no link, and keeps every link in the cache and the file that it points to.
    - It refuses the report of a run that failed, and refuses to delete if no file of the cache is in use.
    - It keeps a file that was written after a report's run began, or after it was judged.
    - If a report's file is not at its path, as under another mount, it keeps every file of that name.

    A report is the JSON object that `tt-tensor run --report` saves. Its `files` maps each absolute path to "written",
    "hit" or "refused", and `bytes` is their size. `command`, `started`, `status`, `stops` and `dram` describe the run,
    and `complete` means a status of 0. `gaps` says why files may be missing: the run stopped at a kernel, went on after
    a file was refused, or started other processes. A process that imports the real ttnn afresh is not seen. Given an
    earlier report's name, `run` can also say how much time is left.
    """
    cache, options, delete = as_path(cache), Options(recipe, dtype, board, mesh, rounding), as_flag(delete, "delete")
    force = as_flag(force, "force")
    names = [report] if isinstance(report, str | os.PathLike) else as_items(report or (), "report")
    options.require_source(source, raw, revision, subfolder)
    if delete and _is_link(cache):
        raise CacheError(f"{cache} is a link, and nothing is deleted through one; name {os.path.realpath(cache)}")
    reports = [read_report(as_path(name)) for name in names]

    entries = list(_walk(cache))
    tensors = [entry for entry in entries if entry.path.endswith(SUFFIX) and not stat.S_ISDIR(entry.status.st_mode)]
    judged = {entry.path for entry in tensors} if reports else set()
    expected, doubts = Expected({}, {}, set()), [*_doubts_of_reports(reports, tensors)]
    if source is not None:
        flat = [entry.path for entry in tensors if entry.path == os.path.join(cache, os.path.basename(entry.path))]
        checkpoint = as_checkpoint(source, raw, revision, subfolder)
        expected = expected_tasks(flat, checkpoint, options)
        doubts += _doubts_of_shards(checkpoint)
        for failure in expected.failures.values():
            raise failure
        # A file whose recipe cannot be run may belong to the source, whatever a report says.
        judged = (judged - set(flat)) | expected.dropped
    judged -= _unknown_to(reports, tensors)
    needed = _places([*expected.tasks, *(path for report in reports for path in report.files)])
    linked = _places(entry.path for entry in entries if stat.S_ISLNK(entry.status.st_mode))
    unused = [entry for entry in tensors if entry.path in judged and entry.place not in needed]
    if unused and not any(entry.place in needed for entry in tensors):
        wrong = "the folder, the source, the recipe or the report may be the wrong one"
        _object(f"no file of {cache} is in use, so {wrong}", "If they are right, remove the folder yourself", delete)
    elif unused:
        for doubt in (*doubts, *_doubts_of_shapes(expected)):
            _object(doubt, "If the files that prune lists are unused, add --force (force=True)", delete and not force)

    doomed = unused + [entry for entry in entries if is_leftover(entry.path)]
    doomed = [entry for entry in doomed if stat.S_ISREG(entry.status.st_mode) and entry.place not in linked]
    _warn_of_markers(entries, unused)
    if delete:
        doomed = _delete(cache, doomed)
    files = [UnusedFile(path, status.st_size, not path.endswith(SUFFIX)) for path, _, status, _ in sorted(doomed)]
    kept = len(tensors) - sum(not file.leftover for file in files)
    unjudged = sum(entry.path not in judged and entry.place not in needed for entry in tensors)
    return Pruning(files, _bytes_to_win(doomed), delete, kept, unjudged)


def _object(doubt: str, way_out: str, refuse: bool) -> None:
    if refuse:
        raise CacheError(f"{doubt}; nothing was deleted. {way_out}")
    warn(doubt, UserWarning)


def _unknown_to(reports: list[Report], tensors: list[_Entry]) -> set[str]:
    """The files that are younger than a run, and those that it may have used under another mount or before a move."""
    started = min((report.started for report in reports), default=math.inf)
    lost = {name_key(os.path.basename(path)) for report in reports for path in report.files if not os.path.exists(path)}
    return {entry.path for entry in tensors if entry.status.st_mtime > started or entry.place[2] in lost}


def _doubts_of_reports(reports: list[Report], tensors: list[_Entry]) -> Iterator[str]:
    for report in reports:
        if report.gaps:
            yield f"{report.path} may lack files that are in use: {'; '.join(map(str, report.gaps))}"
        elif _places(report.files).isdisjoint(entry.place for entry in tensors):
            yield f"{report.path} names no file of this cache, so it may be of another cache or another mount"


def _doubts_of_shards(source: Checkpoint) -> Iterator[str]:
    try:
        require_every_shard(sorted({os.path.basename(stored.file.path) for stored in source._tensors.values()}))
    except FormatError:
        yield "the source is only some of a model's numbered files, and its folder may have been meant"


def _doubts_of_shapes(expected: Expected) -> Iterator[str]:
    """A smaller model of the same family makes the same names, but for the last layers."""
    for path, (task, _) in expected.tasks.items():
        with contextlib.suppress(FormatError, FileAccessError):
            with guarded():
                found, made = list(open_file(path).header.spec.shape), list(task.header.spec.shape)
            if math.prod(found) != math.prod(made):
                yield f"the source or the target may be the wrong one: {path} has the shape {found}, not {made}"
                return


def _warn_of_markers(entries: list[_Entry], unused: list[_Entry]) -> None:
    """Where tt_transformers finds its marker, it gives ttnn placeholders, which ttnn stores for any missing file."""
    losing = {entry.place[:2] for entry in unused}
    for entry in entries:
        if entry.place[2].startswith(".weights_complete") and entry.place[:2] in losing:
            danger = "or ttnn may make them again from placeholders"
            warn(f"{entry.path} may vouch for files that are to go; delete it with them, {danger}", UserWarning)


def _is_link(path: str) -> bool:
    while os.path.basename(path) in ("", ".") and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    return os.path.islink(path)


def _walk(cache: str) -> Iterator[_Entry]:
    """All in and below `cache`. By descriptors, so that a folder that becomes a link meanwhile is not followed."""

    def skip(error: OSError) -> None:  # such as lost+found, or another user's folder
        if not isinstance(error, FileNotFoundError):
            warn(f"a folder {error.filename!r} within {cache} was left out: {error.strerror}", UserWarning)

    try:
        top = os.open(cache, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for folder, folders, names, descriptor in os.fwalk(".", onerror=skip, dir_fd=top):
                home = os.fstat(descriptor)
                for name in folders + names:
                    try:
                        status = os.lstat(name, dir_fd=descriptor)
                    except FileNotFoundError:
                        continue
                    path = os.path.join(cache, folder[2:], name)
                    yield _Entry(path, (home.st_dev, home.st_ino, name_key(name)), status, descriptor)
        finally:
            os.close(top)
    except OSError as error:
        raise access_error("list", cache, error) from None


def _places(paths: Iterable[str]) -> set[_Place]:
    """Where the paths are, and where the links among them lead."""
    places = set()
    for path in paths:
        for spelling in (path, os.path.realpath(path)) if os.path.islink(path) else (path,):
            folder, name = os.path.split(spelling)
            try:
                home = os.stat(folder or ".")
            except (OSError, ValueError):
                continue
            places.add((home.st_dev, home.st_ino, name_key(name)))
    return places


def _delete(cache: str, doomed: list[_Entry]) -> list[_Entry]:
    """Return those that were deleted: a file that was written again since it was judged stays."""
    waiting = {entry.place: entry for entry in doomed}
    deleted: list[_Entry] = []
    for now in _walk(cache) if doomed else ():
        then = waiting.get(now.place)
        if then and os.path.samestat(now.status, then.status) and now.status.st_mtime_ns == then.status.st_mtime_ns:
            try:
                os.unlink(os.path.basename(now.path), dir_fd=now.folder)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise access_error("delete", f"{now.path}, after {len(deleted)} other files", error) from None
            deleted.append(then)
    return deleted


def _bytes_to_win(doomed: list[_Entry]) -> int:
    names = Counter((entry.status.st_dev, entry.status.st_ino) for entry in doomed)
    files = {(entry.status.st_dev, entry.status.st_ino): entry.status for entry in doomed}
    return sum(status.st_size for key, status in files.items() if names[key] >= status.st_nlink)
