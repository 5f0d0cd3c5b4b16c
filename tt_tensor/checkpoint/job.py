"""The tasks of a conversion, one for each file, worked out from headers before anything is written."""

import functools
import math
import sys
from collections.abc import Iterable
from typing import NamedTuple

from tt_tensor.arguments import naming, show
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument, load_recipe, run_recipe
from tt_tensor.checkpoint.target import (
    Output,
    RuledOutput,
    Target,
    aimed_at,
    board_for,
    even_split,
    mesh_text,
    rounding_of,
    shard_spec,
)
from tt_tensor.codec import Rounding
from tt_tensor.device.pages import paging_of
from tt_tensor.distributed.grid import Cell, Grid
from tt_tensor.distributed.mapper import ReplicateTensorToMeshWrapper, Split, as_mapper
from tt_tensor.errors import SpecError, printable, warn
from tt_tensor.serialization.header import Header, encode_header
from tt_tensor.serialization.paths import FilePath, cache_file_name
from tt_tensor.serialization.provenance import Origin, Record
from tt_tensor.serialization.writer import placed
from tt_tensor.spec import MeshShape, TensorSpec
from tt_tensor.spec.topology import SINGLE_DEVICE
from tt_tensor.weights import hub
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint, is_raw, unused_keys
from tt_tensor.weights.formats.stored import AnyFile
from tt_tensor.weights.weight import Weight

_LONGEST_FILE_NAME = 255
_HARMLESS_PADDING = 1 << 20

# The tasks of a job share the fingerprints of its sources, since a stack of experts is the source of hundreds of files.
Fingerprints = dict[tuple[AnyFile, str], str]


class Task(NamedTuple):
    """All that it takes to make one file. It holds no values, and can be sent to another machine."""

    file_name: str
    weight: Weight
    header: Header
    axes: tuple[int | None, ...]  # the dimension that each axis of the mesh splits
    cells: tuple[Cell, ...]  # where each distinct shard lies in the weight, in the order of the file
    excerpt: str  # the part of the recipe that made it
    fingerprints: Fingerprints
    rounding: Rounding

    @property
    def stored_bytes(self) -> int:
        return self.header.spec.nbytes * len(self.cells)

    def record(self, origin: Origin, sources: dict[str, str], steps: str) -> Record:
        """What its trailer holds."""
        own = origin.for_file(self.stored_bytes, self.excerpt)
        return Record(own, sources, steps, untraced=not self.weight.node.is_traced())

    def give_warnings(self, collected: Iterable[tuple[str, type[Warning]]]) -> None:
        """Give each warning once, under the name of the weight."""
        for message, category in dict.fromkeys(collected):
            warn(f"{printable(self.weight.node.name)}: {message}", category)


class Job(NamedTuple):
    origin: Origin
    tasks: list[Task]
    unused_keys: list[str]

    def download(self) -> None:
        """Fetch the files of a model on the hub that the tasks read, and no others."""
        hub.download(stored.file for task in self.tasks for stored in task.weight.node.sources().values())

    def warn_of_padding(self) -> None:
        stored = sum(task.stored_bytes for task in self.tasks)
        values = round(sum(task.stored_bytes * _filled_share(task.header.spec) for task in self.tasks))
        if stored > max(2 * values, values + _HARMLESS_PADDING):
            warn(
                f"padding to whole tiles turns {values:,} bytes into {stored:,}; the recipe `compact` "
                "(--recipe compact) stores such weights row-major",
                UserWarning,
            )


def _filled_share(spec: TensorSpec) -> float:
    """How much of what is stored is no padding."""
    padded = math.prod(spec.padded_shape)
    return math.prod(spec.shape) / padded if padded else 1


def make_job(source: FilePath | Checkpoint, recipe: RecipeArgument, target: Target) -> Job:
    loaded = load_recipe(recipe)
    checkpoint = as_checkpoint(source)
    board = board_for(target)
    tasks: dict[str, Task] = {}
    fingerprints: Fingerprints = {}
    for output in run_recipe(loaded, checkpoint, target):
        task = _make_task(output, target, fingerprints)
        first = tasks.setdefault(name_key(task.file_name), task)
        if first is not task:
            raise SpecError(
                f"{first.weight.node.name} and {task.weight.node.name} would both be written to {task.file_name}; "
                "give them different names"
            )
        if board and task.header.spec.memory_config.is_sharded():
            with naming(output.name):
                paging_of(board, task.header.spec)  # refuses a grid that the board lacks
    used = {key for task in tasks.values() for key in task.weight.node.sources()}
    origin = Origin(loaded.text, loaded.kind, "", "", "", is_raw(checkpoint), recipe_digest=loaded.digest)
    return Job(aimed_at(origin, target), list(tasks.values()), unused_keys(checkpoint, used))


def name_key(file_name: str) -> str:
    """Equal for two names of one file."""
    return file_name.casefold() if sys.platform == "darwin" else file_name


def _make_task(output: Output, target: Target, fingerprints: Fingerprints) -> Task:
    if not isinstance(output.name, str) or not isinstance(output.weight, Weight):
        raise SpecError(
            f"Output: got {show(output.name)} and {show(output.weight)}; pass a name, then a weight of the source"
        )
    with naming(output.name):
        split = _split(output, target)
        spec = shard_spec(output, split.grid.shard_shape(output.weight.shape), target)
        header = Header(spec, split.mesh_shape, split.topology, placed(spec, split.cells))
        encode_header(header)  # refuses what a file cannot hold
        return Task(
            file_name=_file_name(output.name, spec),
            weight=output.weight,
            header=header,
            axes=split.grid.dims,
            cells=tuple(dict.fromkeys(split.cells.values())),
            excerpt=output.excerpt if isinstance(output, RuledOutput) else "",
            fingerprints=fingerprints,
            rounding=rounding_of(output, spec, target),
        )


def _split(output: Output, target: Target) -> Split:
    if output.mesh_mapper is None or isinstance(output.mesh_mapper, ReplicateTensorToMeshWrapper):
        return _one_copy(output.weight.ndim)  # as ttnn caches it
    with naming("Output"):
        mapper = as_mapper(output.mesh_mapper)
    split = even_split(mapper, output.weight.shape)
    if split.mesh_shape != target.mesh:
        raise SpecError(
            f"its mapper is for a {mesh_text(split.mesh_shape)} mesh, and the target is {mesh_text(target.mesh)}; "
            "build mappers on target.mesh"
        )
    return split


@functools.cache
def _one_copy(rank: int) -> Split:
    cells = dict.fromkeys(SINGLE_DEVICE.mesh_coords(), (0,) * rank)
    return Split(MeshShape(1, 1), SINGLE_DEVICE, Grid(rank, (None,), (1,)), cells)


def _file_name(name: str, spec: TensorSpec) -> str:
    """Escape, as in a URL, what would lead out of the folder or cannot be printed."""
    if not name.isprintable() or "/" in name or "\\" in name:
        name = "".join(map(_escaped, name))
    file_name = cache_file_name(name, spec.dtype, spec.layout)
    if len(file_name.encode()) > _LONGEST_FILE_NAME:
        raise SpecError(f"its file's name would be over {_LONGEST_FILE_NAME} bytes long; rename it in a recipe")
    return file_name


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "/\\":
        return character
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))
