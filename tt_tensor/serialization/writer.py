"""A tensor as the bytes of a `.tensorbin` file."""

from tt_tensor.serialization.atomic import Part
from tt_tensor.serialization.header import ALIGNMENT, Header, encode_header
from tt_tensor.serialization.replicas import Shards, loadable_topology, merge_replicas
from tt_tensor.serialization.trailer import Provenance, Trailer
from tt_tensor.spec.mesh import MeshShape
from tt_tensor.spec.tensor_spec import TensorSpec
from tt_tensor.spec.topology import TensorTopology
from tt_tensor.spec.value import round_up


def file_parts(spec: TensorSpec, mesh_shape: MeshShape, topology: TensorTopology, shards: Shards) -> list[Part]:
    """Return the file that ttnn would write, in pieces that copy no shard."""
    shards = merge_replicas(topology, shards)
    topology = loadable_topology(spec, topology, shards)
    distinct = {id(stored): stored for stored in shards.values()}
    stride = round_up(spec.nbytes, ALIGNMENT)
    starts = {key: index * stride for index, key in enumerate(distinct)}
    offsets = tuple((at, starts[id(stored)]) for at, stored in shards.items())
    parts: list[Part] = [encode_header(Header(spec, mesh_shape, topology, offsets))]
    gap = bytes(stride - spec.nbytes)
    for stored in distinct.values():
        parts += [stored.data, gap]
    return parts[:-1]


def file_size(
    spec: TensorSpec,
    mesh_shape: MeshShape,
    topology: TensorTopology,
    distinct_shards: int,
    provenance: Provenance | None = None,
) -> int:
    """Return the exact size of a cache file that is yet to be made, with its trailer."""
    offsets = tuple((at, 0) for at in topology.mesh_coords())  # their values do not change the header's size
    header = encode_header(Header(spec, mesh_shape, topology, offsets))
    payload_size = round_up(spec.nbytes, ALIGNMENT) * (distinct_shards - 1) + spec.nbytes
    return len(header) + payload_size + len(Trailer.of([], provenance).encode())
