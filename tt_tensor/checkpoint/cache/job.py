"""All the tasks of a conversion, worked out before it writes anything."""

from typing import NamedTuple

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.cache.origin import Origin
from tt_tensor.checkpoint.cache.tasks import Fingerprints, Task, make_task, name_key
from tt_tensor.checkpoint.recipes.compact import filled_share
from tt_tensor.checkpoint.recipes.loading import RecipeArgument, load_recipe, run_recipe
from tt_tensor.checkpoint.source import Checkpoint, as_checkpoint
from tt_tensor.checkpoint.sources import hub
from tt_tensor.checkpoint.target import Target
from tt_tensor.device.paging import paging_of
from tt_tensor.errors import SpecError, warn
from tt_tensor.serialization.paths import FilePath

_HARMLESS_PADDING = 1 << 20


class Job(NamedTuple):
    origin: Origin
    tasks: list[Task]
    unused_keys: list[str]

    def download(self) -> None:
        """Fetch the files of a model on the hub that the tasks read, and no others."""
        hub.download(stored.file for task in self.tasks for stored in task.weight._sources().values())

    def warn_of_padding(self) -> None:
        stored = sum(task.stored_bytes for task in self.tasks)
        values = round(sum(task.stored_bytes * filled_share(task.header.spec) for task in self.tasks))
        if stored > max(2 * values, values + _HARMLESS_PADDING):
            warn(
                f"padding to whole tiles turns {values:,} bytes into {stored:,}; the recipe `compact` "
                "(--recipe compact) stores such weights row-major",
                UserWarning,
            )


def make_job(source: FilePath | Checkpoint, recipe: RecipeArgument, target: Target) -> Job:
    loaded = load_recipe(recipe)
    checkpoint = as_checkpoint(source)
    tasks: dict[str, Task] = {}
    fingerprints: Fingerprints = {}
    for output in run_recipe(loaded, checkpoint, target):
        task = make_task(output, target, fingerprints)
        first = tasks.setdefault(name_key(task.file_name), task)
        if first is not task:
            raise SpecError(
                f"{first.weight._name} and {task.weight._name} would both be written to {task.file_name}; "
                "give them different names"
            )
        if target._board and task.header.spec.memory_config.is_sharded():
            with naming(output.name):
                paging_of(target._board, task.header.spec)  # refuses a grid that the board lacks
    used = {key for task in tasks.values() for key in task.weight._sources()}
    return Job(Origin.of(loaded, target, checkpoint._raw), list(tasks.values()), checkpoint._unused(used))
