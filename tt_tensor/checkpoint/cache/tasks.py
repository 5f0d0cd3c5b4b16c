"""One output, checked and worked out from headers alone."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from tt_tensor import codec
from tt_tensor.arguments import naming, show
from tt_tensor.checkpoint.output import Output, RuledOutput, even_split, rounding_of, shard_spec
from tt_tensor.checkpoint.sources.stored import AnyFile
from tt_tensor.checkpoint.target import Target, mesh_text
from tt_tensor.checkpoint.weight import Weight
from tt_tensor.codec.boxes import Box
from tt_tensor.codec.elements import BFLOAT16
from tt_tensor.codec.routes import route
from tt_tensor.distributed.grid import Cell
from tt_tensor.distributed.mapper import ReplicateTensorToMeshWrapper, TensorToMesh, as_mapper
from tt_tensor.errors import SpecError
from tt_tensor.serialization.header import Header, encode_header
from tt_tensor.serialization.paths import cache_file_name
from tt_tensor.serialization.writer import placed
from tt_tensor.spec import MeshShape, TensorSpec
from tt_tensor.spec.topology import SINGLE_DEVICE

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
        texts = dict.fromkeys(self.weight._steps(typed) + rounding for typed in (False, True))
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
