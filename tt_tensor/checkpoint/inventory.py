"""The files of an existing cache, and the tasks that would make them now."""

import functools
import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tt_tensor.arguments import show
from tt_tensor.checkpoint import manifest
from tt_tensor.checkpoint.job import Job, Task, make_job
from tt_tensor.checkpoint.recipes.recipe import Recipe, RecipeArgument, load_recipe, recorded_recipe
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target, aimed_at
from tt_tensor.codec import Rounding, as_rounding
from tt_tensor.errors import CacheError, Error, FormatError, SpecError
from tt_tensor.serialization import FileAccessError, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import SUFFIX, access_error
from tt_tensor.serialization.provenance import Origin, Record
from tt_tensor.serialization.reader import OVERLAPPED_SUFFIX
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint, is_raw
from tt_tensor.weights.folder import WEIGHT_SUFFIXES
from tt_tensor.weights.formats.stored import File

_MOST_ROUTES = 256  # folders that all link to each other would take for ever


class Options(NamedTuple):
    """The arguments of `convert` that a caller repeats. Those left out are taken from the trailers."""

    recipe: RecipeArgument
    dtype: DTypeArgument
    board: str | None
    mesh: MeshArgument
    rounding: Rounding | None

    @property
    def given(self) -> bool:
        return any(option is not None for option in self)

    def require_source(self, source: object, *of_source: object) -> None:
        """`of_source` are the other arguments, which say how the source is read."""
        if source is None and (self.given or any(of_source)):
            raise SpecError(
                "a recipe, dtype, board, mesh, rounding, raw, revision or subfolder needs a source; name it too"
            )


class Expected(NamedTuple):
    tasks: dict[str, tuple[Task, Origin]]  # by path, which need not exist
    failures: dict[str, Error]  # by path, why the recipe that the file records no longer runs
    dropped: set[str]  # the files that the named recipe, or else the one that they record, does not make

    def require_recipes(self) -> None:
        """Raise the first of the failures."""
        if self.failures:
            raise next(iter(self.failures.values()))


class Tree(NamedTuple):
    """What is in and below a folder, with links followed."""

    files: list[str]  # the `.tensorbin` files, and ttnn's bundles
    listed: list[str]  # the folders that have a manifest
    dead_links: list[str]  # each may stand for a folder, as on a disk that is not mounted

    @staticmethod
    def at(path: str) -> "Tree":
        """A file is a tree of itself alone."""
        if not os.path.isdir(File.at(path).path):
            _refuse_other_kind(path)
            return Tree([path], [], [])
        tree = Tree([], [], [])
        visits: Counter[str] = Counter()
        waiting: list[tuple[str, tuple[Path, ...]]] = [(path, (Path(os.path.realpath(path)),))]
        while waiting:
            folder, way = waiting.pop()  # `way` has the real path of each folder from the top to this one
            visits[str(way[-1])] += 1
            if visits[str(way[-1])] > _MOST_ROUTES:
                raise CacheError(f"links lead to {way[-1]} in over {_MOST_ROUTES} ways; name a folder below {path}")
            for entry in _entries(folder):
                if entry.is_symlink() and not os.path.exists(entry.path) and not entry.name.endswith(SUFFIX):
                    tree.dead_links.append(entry.path)
                elif os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                    real = Path(os.path.realpath(entry.path))
                    if not any(above.is_relative_to(real) for above in way):  # a link back up would never end
                        waiting.append((entry.path, (*way, real)))
                elif entry.name.endswith((SUFFIX, OVERLAPPED_SUFFIX)):
                    tree.files.append(entry.path)
                elif entry.name == manifest.NAME:
                    tree.listed.append(folder)
        return Tree(*map(sorted, tree))


def _refuse_other_kind(path: str) -> None:
    """A file that is neither named nor made like ours is something else, and must not be called damaged."""
    if path.endswith((SUFFIX, OVERLAPPED_SUFFIX)):
        return
    try:
        with guarded():
            open_file(path)
    except FormatError as error:
        if path.endswith(WEIGHT_SUFFIXES) and not path.endswith(".bin"):  # which old caches of ttnn's end in too
            raise CacheError(
                f"{path} is named like a checkpoint, and is no {SUFFIX} file; name the cache that `convert` made of it"
            ) from None
        raise FormatError(f"{error}. Its name does not end in {SUFFIX} either; name a cache's file or folder") from None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        raise access_error("read", folder, error) from None


def cache_files(path: str) -> list[str]:
    """Return `path`, or the `.tensorbin` files in and below it."""
    found = [file for file in Tree.at(path).files if file == path or file.endswith(SUFFIX)]
    if not found:
        raise no_files(path)
    return found


def no_files(path: str) -> CacheError:
    return CacheError(f"{path} holds no {SUFFIX} file; name a cache, such as the folder that `convert` wrote")


def with_progress(paths: list[str], progress: Callable[[int, int], object] | None) -> Iterator[str]:
    """Give each path, and tell `progress` the bytes of the files that are done and of all."""
    if progress is None:
        yield from paths
        return
    if not callable(progress):
        raise SpecError(f"got progress={show(progress)}; pass a function of the bytes done and in all")
    ends = list(itertools.accumulate(map(_size, paths), initial=0))
    progress(0, ends[-1])
    for path, end in zip(paths, ends[1:], strict=True):
        yield path
        progress(end, ends[-1])


def expected_tasks(paths: list[str], source: Checkpoint, options: Options) -> Expected:
    """Plan each conversion that left files among `paths` again. A folder can hold several, or none of `convert`'s."""
    named = None if options.recipe is None else load_recipe(options.recipe)

    @functools.cache  # a cache may have a folder for each of its experts
    def replan(origin: Origin | None) -> Job | Error | None:
        try:
            return _job_of(origin, named, source, options)
        except Error as error:
            if options.given:
                raise
            return error

    expected = Expected({}, {}, set(paths) if named else set())
    groups = _by_conversion(paths)
    top = min((folder for folder, _ in groups), key=len, default="")
    for (folder, origin), members in groups.items():
        job = replan(origin)
        if isinstance(job, Error) and origin:
            expected.failures.update(dict.fromkeys(members, job))
        if not isinstance(job, Job):
            continue
        planned = {folder + task.file_name: task for task in job.tasks}
        own = planned.keys() & members
        # Without a record, only the names or the caller can say that the job belongs in this folder.
        if origin or own or (options.given and folder == top):
            for path, task in planned.items():
                if path in own or path not in expected.tasks:
                    expected.tasks[path] = (task, job.origin)
        if origin:
            expected.dropped.update(members)
    expected.dropped.difference_update(expected.tasks)
    return expected


def other_target(origin: Origin, source: Checkpoint, options: Options) -> str:
    """Say how a file's origin differs from what the caller named, or nothing. This needs no recipe to run."""
    if not origin.mesh:
        return ""
    wanted = aimed_at(origin, _target(options, origin)) if options.given else origin
    return origin.difference(wanted._replace(raw=origin.raw or is_raw(source)))


def _job_of(origin: Origin | None, recipe: Recipe | None, source: Checkpoint, options: Options) -> Job | None:
    """Return None if the files record a Python recipe, and the caller named none."""
    if origin and not recipe:
        recipe = recorded_recipe(origin)
        if recipe is None:
            return None
    raw = origin is not None and origin.raw
    return make_job(as_checkpoint(source, raw), recipe, _target(options, origin))


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:  # reading it will tell
        return 0


def _by_conversion(paths: list[str]) -> dict[tuple[str, Origin | None], list[str]]:
    """Group the paths by their folder, and by all that the files of a group record of their origin."""
    groups: dict[tuple[str, Origin | None], list[str]] = {}
    origins: dict[str, Origin] = {}
    for path in paths:
        folder = path.removesuffix(os.path.basename(path))  # spelled as it was given, since paths are compared
        identity = None
        if record := _record_in(path):
            identity = record.origin.identity
            origins[path] = record.origin._replace(recipe=sys.intern(record.origin.recipe))
        groups.setdefault((folder, identity), []).append(path)

    recorded = {folder for folder, identity in groups if identity}
    conversions: dict[tuple[str, Origin | None], list[str]] = {}
    for (folder, identity), group in groups.items():
        if identity:
            conversions[folder, Origin.joined([origins[path] for path in group])] = group
        elif folder not in recorded:  # otherwise they are held to the conversion that their neighbours record
            conversions[folder, None] = group
    return conversions


def _record_in(path: str) -> Record | None:
    try:
        with guarded():
            return Record.read(open_file(path).provenance)
    except (FormatError, FileAccessError):
        return None


def _target(options: Options, origin: Origin | None) -> Target:
    if origin is None or not origin.mesh:  # a model's own code records no target
        return Target(options.board, options.mesh, options.dtype, rounding=options.rounding)
    dtype = options.dtype or origin.dtype
    rounding = as_rounding(origin.rounding if options.rounding is None else options.rounding)
    if options.board is None and options.mesh is None:
        return Target(origin.board or None, origin.mesh, dtype, rounding=rounding)
    return Target(options.board, options.mesh, dtype, rounding=rounding)
