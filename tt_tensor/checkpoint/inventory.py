"""The files of an existing cache, and the tasks that would make them now."""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tt_tensor.arguments import show
from tt_tensor.checkpoint.job import Task, make_job
from tt_tensor.checkpoint.origin import Origin, Record
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument, load_recipe, recorded_recipe
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target
from tt_tensor.codec import Rounding, as_rounding
from tt_tensor.errors import CacheError, Error, FormatError, SpecError
from tt_tensor.serialization import FileAccessError, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import SUFFIX, access_error
from tt_tensor.serialization.reader import OVERLAPPED_SUFFIX
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint
from tt_tensor.weights.formats.stored import File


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
    failures: dict[str, Error]  # by path, why the recipe that a file records no longer runs
    dropped: set[str]  # the files that the named recipe, or else the one that they record, does not make


def cache_files(path: str, *, overlapped: bool = False, may_be_empty: bool = False) -> list[str]:
    """Return `path`, or the `.tensorbin` files in and below it, and with `overlapped` ttnn's bundles too."""
    if not os.path.isdir(File.at(path).path):
        return [path]

    def refuse(error: OSError) -> None:
        raise access_error("read", error.filename, error)

    walk, ends = os.walk(path, onerror=refuse), (SUFFIX, OVERLAPPED_SUFFIX) if overlapped else SUFFIX
    found = sorted(os.path.join(folder, name) for folder, _, names in walk for name in names if name.endswith(ends))
    if not found and not may_be_empty:
        raise CacheError(f"{path} holds no {SUFFIX} file")
    return found


def linked_folders(path: str) -> list[str]:
    """The links below `path` that lead to folders outside it. `cache_files` does not follow them."""
    inside = os.path.join(os.path.realpath(path), "")
    folders = (os.path.join(folder, name) for folder, names, _ in os.walk(path) for name in names)
    links = filter(os.path.islink, folders)
    return sorted(link for link in links if not os.path.join(os.path.realpath(link), "").startswith(inside))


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
    def replan(origin: Origin | None) -> dict[str, tuple[Task, Origin]] | Error | None:
        recipe = named
        try:
            if origin and not named:
                recipe = recorded_recipe(origin.recipe_kind, origin.recipe, origin.recipe_digest)
                if recipe is None:
                    return None
            job = make_job(as_checkpoint(source, bool(origin and origin.raw)), recipe, _target(options, origin))
        except Error as error:
            if options.given:
                raise
            return error
        return {task.file_name: (task, job.origin) for task in job.tasks}

    expected = Expected({}, {}, set(paths if named else ()))
    groups = _by_conversion(paths)
    top = min((folder for folder, _ in groups), key=len, default="")
    for (folder, origin), members in groups.items():
        planned = replan(origin)
        if isinstance(planned, Error):
            expected.failures.update(dict.fromkeys(members if origin else (), planned))
        if not isinstance(planned, dict):
            continue
        own = {name for name in map(os.path.basename, members) if name in planned}
        if own or origin or (options.given and folder == top):
            for name, task in planned.items():
                if name in own or folder + name not in expected.tasks:
                    expected.tasks[folder + name] = task
        expected.dropped.update(members if origin else ())
    expected.dropped.difference_update(expected.tasks)
    return expected


def other_target(record: Record, source: Checkpoint, options: Options) -> str:
    """Say how a record differs from what the caller named, or nothing. This needs no recipe to run."""
    origin = record.origin
    if not origin.mesh:
        return ""
    wanted = origin.aimed_at(_target(options, origin)) if options.given else origin
    return record.difference(record._replace(origin=wanted._replace(raw=origin.raw or source._raw)))


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:  # reading it will tell
        return 0


def _by_conversion(paths: list[str]) -> dict[tuple[str, Origin | None], list[str]]:
    groups: dict[tuple[str, Origin | None], list[str]] = {}
    origins: dict[str, Origin] = {}
    for path in paths:
        record = None
        with contextlib.suppress(FormatError, FileAccessError), guarded():
            record = Record.read(open_file(path).provenance)
        folder = path.removesuffix(os.path.basename(path))  # as it was spelled, for paths are compared
        groups.setdefault((folder, record.origin.identity if record else None), []).append(path)
        if record:
            origins[path] = record.origin._replace(recipe=sys.intern(record.origin.recipe))
    # Files that record nothing are held to the conversion that their neighbours record.
    recorded = {folder for folder, origin in groups if origin}
    return {
        (folder, origin and Origin.joined([origins[path] for path in group])): group
        for (folder, origin), group in groups.items()
        if origin or folder not in recorded
    }


def _target(options: Options, origin: Origin | None) -> Target:
    if origin is None or not origin.mesh:  # a model's own code records no target
        return Target(options.board, options.mesh, options.dtype, rounding=options.rounding)
    dtype = options.dtype or origin.dtype
    rounding = as_rounding(origin.rounding if options.rounding is None else options.rounding)
    if options.board is None and options.mesh is None:
        return Target(origin.board or None, origin.mesh, dtype, rounding=rounding)
    return Target(options.board, options.mesh, dtype, rounding=rounding)
