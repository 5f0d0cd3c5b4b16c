"""What a `.tensorbin` file says about itself."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tt_tensor.arguments import show
from tt_tensor.checkpoint.inventory import cache_files
from tt_tensor.errors import Error, SpecError
from tt_tensor.serialization import TensorFile, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.serialization.provenance import Record
from tt_tensor.spec import Layout, PlacementShard


@dataclass(frozen=True)
class ShardInfo:
    """Where one device's bytes lie, counted from the start of the file. Replicas have the same offset."""

    coordinate: list[int]
    offset: int
    size: int


@dataclass(frozen=True)
class FileInfo:
    """A file's header, shard map and trailer. `placements` has the dim that each axis splits, or None for replicas."""

    path: str
    size: int
    shape: list[int]
    padded_shape: list[int]
    dtype: str
    layout: str
    tile: list[int] | None
    memory_config: str
    mesh: list[int]
    distribution: list[int]
    placements: list[int | None]
    shards: list[ShardInfo]
    trailer_version: int | None
    checksum: str | None
    provenance: dict[str, Any] | None


def inspect(path: FilePath, *, on_error: Callable[[Error], object] | None = None) -> list[FileInfo]:
    """Describe a `.tensorbin` file, or each one in and below a folder. No checksum is tested: `verify` does that.

    What cannot be read raises an `Error`. With `on_error`, that gets the error instead, and the other files are read.
    """
    if on_error is not None and not callable(on_error):
        raise SpecError(f"got on_error={show(on_error)}; pass a function of the error")
    described = []
    files = []
    with _handled_by(on_error):
        files = cache_files(as_path(path))
    for file in files:
        with _handled_by(on_error), guarded():
            described.append(_describe(open_file(file)))
    return described


@contextlib.contextmanager
def _handled_by(on_error: Callable[[Error], object] | None) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if on_error is None:
            raise
        on_error(error)


def _describe(file: TensorFile) -> FileInfo:
    spec, mesh_shape, topology, offsets = file.header
    stated = [axis.dim if isinstance(axis, PlacementShard) else None for axis in topology.placements()]
    corrected = file.trailer.axes if file.trailer else None
    return FileInfo(
        path=file.path,
        size=file.data.size,
        shape=list(spec.shape),
        padded_shape=list(spec.padded_shape),
        dtype=spec.dtype.name.lower(),
        layout=spec.layout.name.lower(),
        tile=list(spec.page_shape) if spec.layout is Layout.TILE else None,
        memory_config=repr(spec.memory_config),
        mesh=list(mesh_shape),
        distribution=list(topology.distribution_shape()),
        placements=list(corrected or stated),
        shards=[ShardInfo(list(at), file.payload_start + offset, spec.nbytes) for at, offset in offsets],
        trailer_version=file.trailer.version if file.trailer else None,
        checksum=file.trailer.checksum.hex() if file.trailer else None,
        provenance=_provenance(file),
    )


def _provenance(file: TensorFile) -> dict[str, Any] | None:
    if record := Record.read(file.provenance):
        untraced = {"untraced": True} if record.untraced else {}
        return {"sources": record.sources, **record.origin.fields(), "steps": record.steps, **untraced}
    return file.provenance._asdict() if file.provenance else None
