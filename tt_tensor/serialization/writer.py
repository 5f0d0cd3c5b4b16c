"""A tensor as the bytes of a `.tensorbin` file."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from tt_tensor.serialization.atomic import Part, stream_atomically
from tt_tensor.serialization.header import ALIGNMENT, Header, encode_header
from tt_tensor.serialization.paths import FilePath
from tt_tensor.serialization.replicas import Shards, loadable_topology, merge_replicas
from tt_tensor.serialization.trailer import Provenance, Trailer, checksum
from tt_tensor.spec.mesh import MeshCoordinate, MeshShape
from tt_tensor.spec.tensor_spec import TensorSpec
from tt_tensor.spec.topology import TensorTopology
from tt_tensor.spec.value import round_up

_GATHERED = 1 << 19  # smaller bands are copied and written together, so that a small file takes one call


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
    shard_size = header.spec.nbytes
    gap = bytes(-shard_size % ALIGNMENT)

    def batches() -> Iterator[list[Part]]:
        batch: list[Part] = [encode_header(header)]
        digest = checksum(batch[0])
        body_size = len(batch[0]) + header.payload_size
        done = 0  # bytes of the payload
        for band in bands():
            done += len(band)
            is_last = done == header.payload_size
            ends_shard = done % (shard_size + len(gap)) == shard_size
            # A band that waits for the next one is copied, since its memory may be used again.
            waits = not is_last and sum(map(len, batch)) + len(band) < _GATHERED
            batch.append(bytes(band) if waits else band)
            digest.update(band)
            if ends_shard and not is_last:
                batch.append(gap)
                digest.update(gap)
                done += len(gap)
            if not (waits or is_last):
                yield batch
                batch = []
        yield [*batch, Trailer(digest.digest(), body_size, provenance).encode()]

    stream_atomically(path, batches, size, sync=sync)
    return size


def placed(spec: TensorSpec, shards: Mapping[MeshCoordinate, Hashable]) -> tuple[tuple[MeshCoordinate, int], ...]:
    """Return a header's offsets, given a label for each coordinate's shard that is equal for replicas."""
    stride = round_up(spec.nbytes, ALIGNMENT)
    starts = {label: index * stride for index, label in enumerate(dict.fromkeys(shards.values()))}
    return tuple((at, starts[label]) for at, label in shards.items())


def file_size(header: Header, provenance: Provenance | None = None) -> int:
    """Return the exact size of a cache file that is yet to be made, with its trailer."""
    return len(encode_header(header)) + header.payload_size + len(Trailer.of([], provenance).encode())
