"""What a cache no longer needs. Whatever is in doubt stays."""

import contextlib
import functools
import gc
import itertools
import math
import os
import stat
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tt_tensor.arguments import as_flag, as_items, named
from tt_tensor.checkpoint.doubts import doubts_of_source
from tt_tensor.checkpoint.inventory import Options, expected_tasks
from tt_tensor.checkpoint.job import name_key
from tt_tensor.checkpoint.listing import unlisting
from tt_tensor.checkpoint.markers import is_marker, markers_above
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument
from tt_tensor.checkpoint.run_report import Report, read_report
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument
from tt_tensor.codec import Rounding
from tt_tensor.errors import CacheError, warn
from tt_tensor.serialization.atomic import is_leftover
from tt_tensor.serialization.paths import SUFFIX, FilePath, access_error, as_path
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint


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
    `markers` go with the files, since a model's code would take them to mean that the cache is complete.
    """

    files: list[UnusedFile]
    bytes_to_win: int
    deleted: bool
    kept: int
    unjudged: int
    markers: list[str] = field(default_factory=list)


class _Place(NamedTuple):
    """Where a file is, which is the same by whichever path."""

    folder: tuple[int, int]  # its device and inode
    name: str


class _Entry(NamedTuple):
    path: str
    place: _Place
    status: os.stat_result  # of a link itself
    folder: int  # a descriptor, open until the walk moves on


class _Usage(NamedTuple):
    used: list[_Entry]
    unused: list[_Entry]
    unjudged: list[_Entry]
    doubts: Iterable[str]  # why `unused` may hold too much; finding them opens files, so it waits until they are asked


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Each full collection would walk the plans of all files and free nothing, and a larger cache gets more of them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@named
@_collector_paused()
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

    A source seems another model if it may be one shard of several, if it gives a file another size or board, or if the
    manifest says that a file is from another checkpoint. `prune` errs on the side of keeping:

    - It deletes only regular `.tensorbin` files, the markers that vouch for those, and the temporary files of our own
      writers that were killed. It takes the deleted files out of their manifests.
    - It follows no link, and keeps every link to a cache file and the file that it points to.
    - It refuses the report of a run that failed or was cut short, and refuses to delete if no file is in use.
    - It keeps a file that was written after a report's run began, or after it was judged, and one that an overlay hid.
    - If a report's file is not at its path, as under another mount, it keeps every file of that name.

    A report is the JSON object that `tt-tensor run --report` saves. Its `files` maps each absolute path to "written",
    "hit" or "refused", and `bytes` is their size. `command` is the program's name, without its arguments. `started`,
    `status`, `stops` and `dram` describe the run. `complete` means a status of 0, with no signal and no `os._exit`, and
    is false while the program runs. `gaps` says why files may be missing: the run stopped at a kernel, went on after a
    file was refused, or started other processes. Given an earlier report's name, `run` can also say how much time is
    left.
    """
    cache = as_path(cache)
    delete = as_flag(delete, "delete")
    force = as_flag(force, "force")
    report_paths = [report] if isinstance(report, str | os.PathLike) else as_items(report or (), "report")
    options = Options(recipe, dtype, board, mesh, rounding)
    options.require_source(source, raw, revision, subfolder)
    if delete and _is_link(cache):
        raise CacheError(f"{cache} is a link, and nothing is deleted through one; name {os.path.realpath(cache)}")
    reports = [read_report(as_path(path)) for path in report_paths]

    entries = list(_walk(cache))
    tensors = [entry for entry in entries if entry.path.endswith(SUFFIX) and not stat.S_ISDIR(entry.status.st_mode)]
    checkpoint = None if source is None else as_checkpoint(source, raw, revision, subfolder)
    usage = _sort_by_use(cache, tensors, reports, checkpoint, options)
    if usage.unused:
        _raise_doubts(cache, usage, delete, force)
        _refuse_marker_above(cache, delete)
    doomed = _deletable(entries, usage.unused)
    markers = _markers(entries, doomed)
    if delete and markers:
        _delete(cache, markers, even_if_changed=True)  # first, in case we are killed
    if delete and doomed:
        with unlisting(entry.path for entry in doomed if entry.path.endswith(SUFFIX)):
            doomed = _delete(cache, doomed)

    files = [UnusedFile(entry.path, entry.status.st_size, not entry.path.endswith(SUFFIX)) for entry in sorted(doomed)]
    kept = len(tensors) - sum(not file.leftover for file in files)
    marker_paths = sorted(marker.path for marker in markers)
    return Pruning(files, _bytes_to_win(doomed), delete, kept, len(usage.unjudged), marker_paths)


def _sort_by_use(
    cache: str, tensors: list[_Entry], reports: list[Report], source: Checkpoint | None, options: Options
) -> _Usage:
    """A file is unused only if a report or the source can judge it, and none of them needs it."""
    reported = [path for report in reports for path in report.files]
    needed = _places(reported) | _places(_hidden_by(reported))
    judged = {entry.path for entry in tensors} if reports else set()
    doubts: Iterable[str] = _doubts_of_reports(reports, tensors)
    if source is not None:
        flat = [entry.path for entry in tensors if entry.path == os.path.join(cache, os.path.basename(entry.path))]
        expected = expected_tasks(flat, source, options)
        expected.require_recipes()
        needed |= _places(expected.tasks)
        # A file whose recipe cannot be run may belong to the source, whatever a report says.
        judged = (judged - set(flat)) | expected.dropped
        dropped = [entry.path for entry in tensors if entry.path in expected.dropped and entry.place not in needed]
        doubts = itertools.chain(doubts, doubts_of_source(cache, source, options, expected, dropped))
    judged -= _unknown_to(reports, tensors)

    usage = _Usage([], [], [], doubts)
    for entry in tensors:
        if entry.place in needed:
            usage.used.append(entry)
        elif entry.path in judged:
            usage.unused.append(entry)
        else:
            usage.unjudged.append(entry)
    return usage


def _raise_doubts(cache: str, usage: _Usage, delete: bool, force: bool) -> None:
    """A doubt is a warning, unless files would be deleted in spite of it."""
    if not usage.used:
        wrong = "the folder, the source, the recipe or the report may be the wrong one"
        doubt = f"no file of {cache} is in use, so {wrong}"
        if delete:
            raise CacheError(f"{doubt}; nothing was deleted. If they are right, remove the folder yourself")
        warn(doubt, UserWarning)
        return
    for doubt in usage.doubts:
        if delete and not force:
            way_out = "If the files that prune lists are unused, add --force (force=True)"
            raise CacheError(f"{doubt}; nothing was deleted. {way_out}")
        warn(doubt, UserWarning)


def _deletable(entries: list[_Entry], unused: list[_Entry]) -> list[_Entry]:
    """The unused files and the leftovers, if they are regular files that no link in the cache leads to."""
    linked = _places(entry.path for entry in entries if stat.S_ISLNK(entry.status.st_mode))
    candidates = unused + [entry for entry in entries if is_leftover(entry.path)]
    return [entry for entry in candidates if stat.S_ISREG(entry.status.st_mode) and entry.place not in linked]


def _hidden_by(paths: Iterable[str]) -> Iterator[str]:
    """The files that these would hide if they lay in an overlay, which repeats a cache's whole path below its own."""
    hidden_folders: dict[str, list[str]] = {}
    for folder, name in map(os.path.split, paths):
        if folder not in hidden_folders:
            parts = Path(folder).parts
            endings = (os.path.join(os.sep, *parts[start:]) for start in range(2, len(parts)))
            hidden_folders[folder] = list(filter(os.path.isdir, endings))
        yield from (os.path.join(hidden, name) for hidden in hidden_folders[folder])


def _unknown_to(reports: list[Report], tensors: list[_Entry]) -> set[str]:
    """The files that are younger than a run, and those that it may have used under another mount or before a move."""
    started = min((report.started for report in reports), default=math.inf)
    lost = {name_key(os.path.basename(path)) for report in reports for path in report.files if not os.path.exists(path)}
    return {entry.path for entry in tensors if entry.status.st_mtime > started or entry.place.name in lost}


def _doubts_of_reports(reports: list[Report], tensors: list[_Entry]) -> Iterator[str]:
    for report in reports:
        if report.gaps:
            yield f"{report.path} may lack files that are in use: {'; '.join(map(str, report.gaps))}"
        elif _places([*report.files, *_hidden_by(report.files)]).isdisjoint(entry.place for entry in tensors):
            yield f"{report.path} names no file of this cache, so it may be of another cache or another mount"


def _markers(entries: list[_Entry], doomed: list[_Entry]) -> list[_Entry]:
    """Those in the cache that vouch for a doomed file."""
    folders = {os.path.dirname(entry.path) for entry in doomed if entry.path.endswith(SUFFIX)}
    covering = {above for folder in folders for above in (Path(folder), *Path(folder).parents)}
    others = (entry for entry in entries if not (entry.path.endswith(SUFFIX) or stat.S_ISDIR(entry.status.st_mode)))
    return [entry for entry in others if Path(entry.path).parent in covering and is_marker(entry.path)]


def _refuse_marker_above(cache: str, delete: bool) -> None:
    """Nothing outside the folder that was named is ours to delete."""
    for marker in markers_above(cache):
        danger = f"{marker} calls this cache complete, and the model's code would trust it; delete it first"
        if delete:
            raise CacheError(f"{danger}, or prune its folder. Nothing was deleted")
        warn(danger, UserWarning)


def _is_link(path: str) -> bool:
    """A trailing "/" or "/." would hide a link from the system."""
    while os.path.basename(path) in ("", ".") and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    return os.path.islink(path)


def _walk(cache: str, only: Container[str] | None = None) -> Iterator[_Entry]:
    """All in and below `cache`, or `only` some names. By descriptors, in case a folder becomes a link meanwhile."""

    def skip(error: OSError) -> None:  # such as lost+found, or another user's folder
        if not isinstance(error, FileNotFoundError):
            warn(f"a folder {error.filename!r} within {cache} was left out: {error.strerror}", UserWarning)

    try:
        top = os.open(cache, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for folder, folders, names, descriptor in os.fwalk(".", onerror=skip, dir_fd=top):
                home = _inode(os.fstat(descriptor))
                for name in folders + names:
                    if only is not None and name_key(name) not in only:
                        continue
                    try:
                        status = os.lstat(name, dir_fd=descriptor)
                    except FileNotFoundError:
                        continue
                    path = os.path.join(cache, folder[2:], name)
                    yield _Entry(path, _Place(home, name_key(name)), status, descriptor)
        finally:
            os.close(top)
    except OSError as error:
        raise access_error("list", cache, error) from None


def _places(paths: Iterable[str]) -> set[_Place]:
    """Where the paths are, and where the links among them lead."""

    @functools.cache
    def home_of(folder: str) -> tuple[int, int]:
        return _inode(os.stat(folder or "."))

    places = set()
    for path in paths:
        spellings = [path, os.path.realpath(path)] if os.path.islink(path) else [path]
        for folder, name in map(os.path.split, spellings):
            with contextlib.suppress(OSError, ValueError):
                places.add(_Place(home_of(folder), name_key(name)))
    return places


def _delete(cache: str, doomed: list[_Entry], *, even_if_changed: bool = False) -> list[_Entry]:
    """Return those that were deleted: a file that was written again since it was judged stays."""
    waiting = {entry.place: entry for entry in doomed}
    deleted: list[_Entry] = []
    for now in _walk(cache, {place.name for place in waiting}):
        then = waiting.get(now.place)
        if then is None:
            continue
        is_same = os.path.samestat(now.status, then.status) and now.status.st_mtime_ns == then.status.st_mtime_ns
        if not (is_same or even_if_changed):
            continue
        try:
            os.unlink(os.path.basename(now.path), dir_fd=now.folder)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise access_error("delete", f"{now.path}, after {len(deleted)} other files", error) from None
        deleted.append(then)
    return deleted


def _bytes_to_win(doomed: list[_Entry]) -> int:
    """A file frees its space only if all of its hard links go."""
    links = Counter(_inode(entry.status) for entry in doomed)
    files = {_inode(entry.status): entry.status for entry in doomed}
    return sum(status.st_size for inode, status in files.items() if links[inode] >= status.st_nlink)


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
