"""The files of an existing cache, and the tasks that would make them now."""

import contextlib
import os
import sys
from typing import NamedTuple

from tt_tensor.api.files.tensor_files import SUFFIX
from tt_tensor.checkpoint.cache.job import make_job
from tt_tensor.checkpoint.cache.origin import Origin, Record
from tt_tensor.checkpoint.cache.tasks import Task
from tt_tensor.checkpoint.recipes.loading import RecipeArgument, load_recipe, recorded_recipe
from tt_tensor.checkpoint.source import Checkpoint, as_checkpoint
from tt_tensor.checkpoint.sources.stored import File
from tt_tensor.checkpoint.target import DTypeArgument, MeshArgument, Target
from tt_tensor.errors import CacheError, Error, FormatError
from tt_tensor.serialization import FileAccessError, open_file
from tt_tensor.serialization.paths import access_error


class Options(NamedTuple):
    """The arguments of `convert` that a caller repeats. Those left out are taken from the trailers."""

    recipe: RecipeArgument
    dtype: DTypeArgument
    board: str | None
    mesh: MeshArgument

    @property
    def given(self) -> bool:
        return any(option is not None for option in self)


class Expected(NamedTuple):
    tasks: dict[str, tuple[Task, Origin]]  # by path, which need not exist
    failures: dict[str, Error]  # by path, why the recipe that a file records no longer runs


def cache_files(path: str) -> list[str]:
    """Return `path`, or the `.tensorbin` files in and below it."""
    if not os.path.isdir(File.at(path).path):
        return [path]

    def refuse(error: OSError) -> None:
        raise access_error("read", error.filename, error)

    walk = os.walk(path, onerror=refuse)
    found = sorted(os.path.join(folder, name) for folder, _, names in walk for name in names if name.endswith(SUFFIX))
    if not found:
        raise CacheError(f"{path} holds no {SUFFIX} file")
    return found


def expected_tasks(paths: list[str], source: Checkpoint, options: Options) -> Expected:
    """Plan each conversion that left files among `paths` again. A folder can hold several, or none of `convert`'s."""
    options = options._replace(recipe=None if options.recipe is None else load_recipe(options.recipe))
    expected = Expected({}, {})
    for (folder, origin), members in _by_conversion(paths).items():
        recipe = options.recipe
        try:
            if recipe is None and origin:
                recipe = recorded_recipe(origin.recipe_kind, origin.recipe, origin.recipe_digest)
                if recipe is None:
                    continue
            job = make_job(as_checkpoint(source, bool(origin and origin.raw)), recipe, _target(options, origin))
        except Error as error:
            if options.given:
                raise
            expected.failures.update(dict.fromkeys(members if origin else (), error))
            continue
        planned = {os.path.join(folder, task.file_name): (task, job.origin) for task in job.tasks}
        own = planned.keys() & members
        if own or origin or options.given:
            expected.tasks.update(
                {path: planned[path] for path in planned if path in own or path not in expected.tasks}
            )
    return expected


def _by_conversion(paths: list[str]) -> dict[tuple[str, Origin | None], list[str]]:
    groups: dict[tuple[str, Origin | None], list[str]] = {}
    origins: dict[str, Origin] = {}
    for path in paths:
        record = None
        with contextlib.suppress(FormatError, FileAccessError):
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
    if origin is None:
        return Target(options.board, options.mesh, options.dtype)
    if options.board is None and options.mesh is None:
        return Target(origin.board or None, origin.mesh, options.dtype or origin.dtype)
    return Target(options.board, options.mesh, options.dtype or origin.dtype)
