"""A tensor as the bytes of a `.tensorbin` file."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from tt_tensor.serialization.atomic import Part, in_blocks, stream_atomically
from tt_tensor.serialization.header import ALIGNMENT, Header, encode_header
from tt_tensor.serialization.paths import FilePath
from tt_tensor.serialization.replicas import Shards, loadable_topology, merge_replicas
from tt_tensor.serialization.trailer import Provenance, Trailer, checksum
from tt_tensor.spec.mesh import MeshCoordinate, MeshShape
from tt_tensor.spec.tensor_spec import TensorSpec
from tt_tensor.spec.topology import TensorTopology
from tt_tensor.spec.value import round_up


def file_parts(spec: TensorSpec, mesh_shape: MeshShape, topology: TensorTopology, shards: Shards) -> list[Part]:
    """Return the file that ttnn would write, in pieces that copy no shard."""
    shards = merge_replicas(topology, shards)
    topology = loadable_topology(spec, topology, shards)
    distinct = {id(stored): stored for stored in shards.values()}
    offsets = placed(spec, {at: id(stored) for at, stored in shards.items()})
    parts: list[Part] = [encode_header(Header(spec, mesh_shape, topology, offsets))]
    gap = bytes(-spec.nbytes % ALIGNMENT)
    for stored in distinct.values():
        parts += [stored.data, gap]
    return parts[:-1]


def write_bands(
    path: FilePath, header: Header, bands: Callable[[], Iterable[Part]], provenance: Provenance, *, sync: bool
) -> int:
    """Write a cache file whose shards are made on the way, and return its size. A band may not span two shards."""
    size = file_size(header, provenance)
    body_size = len(encode_header(header)) + header.payload_size

    def batches() -> Iterator[list[Part]]:
        digest = checksum()
        left = body_size
        for block in in_blocks(_body(header, bands()), fleeting=True):
            for part in block:
                digest.update(part)  # which brings it into the processor's cache for the write
                left -= len(part)
            yield block if left else [*block, Trailer(digest.digest(), body_size, provenance).encode()]

    stream_atomically(path, batches, size, sync=sync)
    return size


def _body(header: Header, bands: Iterable[Part]) -> Iterator[Part]:
    """The header and the bands, with the gap that aligns each shard after the first."""
    yield encode_header(header)
    shard_size = header.spec.nbytes
    filled = 0
    for band in bands:
        if filled == shard_size:
            yield bytes(-shard_size % ALIGNMENT)
            filled = 0
        yield band
        filled += len(band)


def placed(spec: TensorSpec, shards: Mapping[MeshCoordinate, Hashable]) -> tuple[tuple[MeshCoordinate, int], ...]:
    """Return a header's offsets, given a label for each coordinate's shard that is equal for replicas."""
    stride = round_up(spec.nbytes, ALIGNMENT)
    starts = {label: index * stride for index, label in enumerate(dict.fromkeys(shards.values()))}
    return tuple((at, starts[label]) for at, label in shards.items())


def file_size(header: Header, provenance: Provenance | None = None) -> int:
    """Return the exact size of a cache file that is yet to be made, with its trailer."""
    return len(encode_header(header)) + header.payload_size + len(Trailer.of([], provenance).encode())
