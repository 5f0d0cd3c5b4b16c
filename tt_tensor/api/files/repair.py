"""Whether a damaged cache file once held a given tensor, so that rebuilding it from that tensor loses nothing."""

from tt_tensor.api.files.tensor_files import parts_of
from tt_tensor.api.tensor import Tensor
from tt_tensor.errors import FormatError
from tt_tensor.serialization.header import read_header
from tt_tensor.serialization.mapping import Bytes
from tt_tensor.serialization.replicas import same_bytes
from tt_tensor.serialization.trailer import find_trailer


def once_held(damaged: Bytes, tensor: Tensor) -> bool:
    """Go by the checksum if the trailer is sound, and otherwise by what is left of the shards."""
    parts = parts_of(tensor)
    if trailer := find_trailer(damaged.data):
        return trailer.matches(parts)
    try:
        header, start = read_header(damaged.data)
    except FormatError:
        header, start = read_header(memoryview(parts[0]))
    storage = tensor._host()
    if (header.spec.shape, header.mesh_shape) != (tensor.shape, storage.mesh_shape):
        return False
    if dict(header.offsets).keys() != storage.shards.keys():
        return False
    for at, offset in header.offsets:
        left = damaged[start + offset : start + offset + header.spec.nbytes]
        if not same_bytes(left, storage.shards[at][: left.size]):
            return False
    return True
