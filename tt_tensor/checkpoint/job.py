"""The tasks of a conversion, one for each file, worked out from headers before anything is written."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from tt_tensor import codec
from tt_tensor.arguments import naming, show
from tt_tensor.checkpoint.origin import Origin
from tt_tensor.checkpoint.recipes.recipe import RecipeArgument, filled_share, load_recipe, run_recipe
from tt_tensor.checkpoint.target import Output, RuledOutput, Target, even_split, mesh_text, rounding_of, shard_spec
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.dtypes import BFLOAT16, route
from tt_tensor.device.pages import paging_of
from tt_tensor.distributed.grid import Cell
from tt_tensor.distributed.mapper import ReplicateTensorToMeshWrapper, TensorToMesh, as_mapper
from tt_tensor.errors import SpecError, warn
from tt_tensor.serialization.header import Header, encode_header
from tt_tensor.serialization.paths import FilePath, cache_file_name
from tt_tensor.serialization.writer import placed
from tt_tensor.spec import MeshShape, TensorSpec
from tt_tensor.spec.topology import SINGLE_DEVICE
from tt_tensor.weights import hub
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint
from tt_tensor.weights.formats.stored import AnyFile
from tt_tensor.weights.weight import Weight

if TYPE_CHECKING:
    from tt_tensor.api import Tensor

_LONGEST_FILE_NAME = 255
_ONE_DEVICE = MeshShape(1, 1)


# Those that are known by now, which the tasks of a job share: a stack of experts is the source of hundreds of files.
Fingerprints = dict[tuple[AnyFile, str], str]


class Task(NamedTuple):
    """All that it takes to make one file. It holds no values, and can be sent to another machine."""

    file_name: str
    weight: Weight
    mapper: TensorToMesh | None
    header: Header
    cells: tuple[Cell, ...]  # where each distinct shard lies in the weight, in the order of the file
    excerpt: str  # the part of the recipe that made it
    fingerprints: Fingerprints
    rounding: codec.Rounding

    @property
    def stored_bytes(self) -> int:
        return self.header.spec.nbytes * len(self.cells)

    def convert(self) -> "Tensor":
        from tt_tensor import api  # writing a file needs no tensor, and starts sooner without it

        spec = self.header.spec
        return api.from_numpy(
            self.weight.read(),
            spec.dtype,
            layout=spec.layout,
            memory_config=spec.memory_config,
            mesh_mapper=self.mapper,
            rounding=self.rounding,
        )

    def shard_boxes(self) -> Iterator[Box]:
        shape = self.header.spec.shape
        for cell in self.cells:
            yield tuple(range(at * size, (at + 1) * size) for at, size in zip(cell, shape, strict=True))

    def encoder(self) -> Callable[..., codec.Stored]:
        """A `codec.encode` that encodes some of the values as `convert` encodes them all."""
        via = route(self.weight.dtype, self.header.spec, False)
        return functools.partial(codec.encode, via_bfloat16=via == BFLOAT16, rounding=self.rounding)

    def steps(self, result: Iterable[memoryview] = ()) -> list[str]:
        """A fingerprint of the way from the sources to the file, and then the first release's, if that differs.

        Only the bytes of the `result` vouch for user code.
        """
        rounding = "" if self.rounding == "ttnn" else f" rounded by {self.rounding}"
        texts = [self.weight.node.steps() + rounding]
        return fingerprints_of(texts, self.header, result)


def fingerprints_of(steps: Iterable[str], header: Header, result: Iterable[memoryview] = ()) -> list[str]:
    encoded = encode_header(header._replace(offsets=tuple((at, 0) for at, _ in header.offsets)))
    digests = [xxhash.xxh3_128(text.encode() + encoded) for text in steps]
    for band in result:
        for digest in digests:
            digest.update(band)
    return [digest.hexdigest() for digest in digests]


def make_task(output: Output, target: Target, fingerprints: Fingerprints) -> Task:
    if not isinstance(output.name, str) or not isinstance(output.weight, Weight):
        raise SpecError(
            f"Output: got {show(output.name)} and {show(output.weight)}; pass a name, then a weight of the source"
        )
    with naming(output.name):
        shape, mapper = output.weight.shape, output.mesh_mapper
        if mapper is None or isinstance(mapper, ReplicateTensorToMeshWrapper):  # cached as one plain copy, as in ttnn
            mapper, mesh_shape, topology = None, _ONE_DEVICE, SINGLE_DEVICE
            cells = dict.fromkeys(topology.mesh_coords(), (0,) * len(shape))
        else:
            with naming("Output"):
                mapper = as_mapper(mapper)
            split = even_split(mapper, shape)
            shape, mesh_shape, topology = split.grid.shard_shape(shape), split.mesh_shape, split.topology
            cells = split.cells
            if mesh_shape != target.mesh:
                raise SpecError(
                    f"its mapper is for a {mesh_text(mesh_shape)} mesh, and the target is {mesh_text(target.mesh)}; "
                    "build mappers on target.mesh"
                )
        spec = shard_spec(output, shape, target)
        header = Header(spec, mesh_shape, topology, placed(spec, cells))
        encode_header(header)  # refuses what a file cannot hold
        distinct = tuple(dict.fromkeys(cells.values()))
        excerpt = output.excerpt if isinstance(output, RuledOutput) else ""
        file_name, rounding = _file_name(output.name, spec), rounding_of(output, spec, target)
        return Task(file_name, output.weight, mapper, header, distinct, excerpt, fingerprints, rounding)


def name_key(file_name: str) -> str:
    """Equal for two names of one file."""
    return file_name.casefold() if sys.platform == "darwin" else file_name


def _file_name(name: str, spec: TensorSpec) -> str:
    """Escape, as in a URL, what would lead out of the folder or cannot be printed."""
    if not name.isprintable() or "/" in name or "\\" in name:
        name = "".join(c if c.isprintable() and c not in "/\\" else _escaped(c) for c in name)
    file_name = cache_file_name(name, spec.dtype, spec.layout)
    if len(file_name.encode()) > _LONGEST_FILE_NAME:
        raise SpecError(f"its file's name would be over {_LONGEST_FILE_NAME} bytes long; rename it in a recipe")
    return file_name


def _escaped(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))


_HARMLESS_PADDING = 1 << 20


class Job(NamedTuple):
    origin: Origin
    tasks: list[Task]
    unused_keys: list[str]

    def download(self) -> None:
        """Fetch the files of a model on the hub that the tasks read, and no others."""
        hub.download(stored.file for task in self.tasks for stored in task.weight.node.sources().values())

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
                f"{first.weight.node.name} and {task.weight.node.name} would both be written to {task.file_name}; "
                "give them different names"
            )
        if target._board and task.header.spec.memory_config.is_sharded():
            with naming(output.name):
                paging_of(target._board, task.header.spec)  # refuses a grid that the board lacks
    used = {key for task in tasks.values() for key in task.weight.node.sources()}
    return Job(Origin.of(loaded, target, checkpoint._raw), list(tasks.values()), checkpoint._unused(used))
