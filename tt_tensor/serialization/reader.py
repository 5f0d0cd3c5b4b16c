"""A `.tensorbin` file, mapped or read, and checked."""

import os
from typing import NamedTuple

from tt_tensor.errors import FormatError
from tt_tensor.serialization.header import Header, UnsupportedError, header_size, read_header
from tt_tensor.serialization.mapping import Bytes, OpenFile, map_file, reading
from tt_tensor.serialization.paths import FilePath
from tt_tensor.serialization.replicas import merge_replicas
from tt_tensor.serialization.trailer import MAX_SIZE, Provenance, Trailer, checksum, find_trailer, read_trailer
from tt_tensor.spec.mesh import MeshCoordinate

OVERLAPPED_SUFFIX = ".overlappedtensorbin"

_BAD_CHECKSUM = "it is damaged: its bytes do not match the checksum in its trailer"


class TensorFile(NamedTuple):
    path: str
    data: Bytes  # the whole file
    header: Header
    payload_start: int
    trailer: Trailer | None  # None in a file of ttnn's

    @property
    def provenance(self) -> Provenance | None:
        return self.trailer.provenance if self.trailer else None

    @property
    def stray_bytes(self) -> int:
        """How many bytes follow the payload without being a trailer."""
        return 0 if self.trailer else self.data.size - self.payload_start - self.header.payload_size

    def shards(self) -> dict[MeshCoordinate, Bytes]:
        """Return a view of the file for each coordinate. Replicas are one array object."""
        payload = self.data[self.payload_start :]
        size = self.header.spec.nbytes
        views = {offset: payload[offset : offset + size] for _, offset in self.header.offsets}
        return merge_replicas(self.header.topology, {at: views[offset] for at, offset in self.header.offsets})

    def verify(self) -> None:
        """Raise a `FormatError` if the checksum fails or stray bytes stand in its place. A plain file passes."""
        if self.stray_bytes:
            raise _stray(self.path, self.stray_bytes)
        if self.trailer and not self.trailer.matches([self.data[: self.trailer.body_size].data]):
            raise FormatError(f"{self.path}: {_BAD_CHECKSUM}")


def open_file(path: FilePath) -> TensorFile:
    """Map a file and check its header, size and trailer. No page of the payload is read until `verify`."""
    path = os.fspath(path)
    return parse_file(path, map_file(path))


def read_checked(path: FilePath) -> TensorFile:
    """Copy a file into memory and verify it, in one pass. What is hashed is the copy, and not the file."""
    path = os.fspath(path)
    digest = checksum()
    with reading(path) as source:
        body_size = _body_size(source)
        data = source.whole(body_size if body_size < source.size else 0, digest.update)
    file = parse_file(path, data)
    if file.trailer is None or file.trailer.checksum != digest.digest():
        file.verify()
    return file


def _body_size(source: OpenFile) -> int:
    """Return where the header says that the last shard ends. What is plainly no such file is refused unread."""
    try:
        header, start = read_header(source.start(header_size(source.start)))
    except UnsupportedError:  # only the whole file tells that from damage
        return 0
    except FormatError as error:
        raise FormatError(f"{source.path}: {error}") from None
    body_size = start + header.payload_size
    if source.size - body_size > MAX_SIZE:
        raise _stray(source.path, source.size - body_size)
    return body_size


def _stray(path: str, count: int) -> FormatError:
    return FormatError(f"{path}: it is damaged: {count} bytes follow the last shard and are no trailer")


def parse_file(path: str, data: Bytes) -> TensorFile:
    if path.endswith(OVERLAPPED_SUFFIX):
        raise UnsupportedError(f"{path}: it is a bundle of ttnn's overlapped tensors, which tt_tensor does not read")
    try:
        header, start = read_header(data.data)
        end = start + header.payload_size
        if end > data.size:
            raise FormatError(f"it is cut short: the last shard ends at byte {end}, and the file at {data.size}")
        return TensorFile(path, data, header, start, read_trailer(data.data, end))
    except FormatError as error:
        # A flipped bit can read as a later revision.
        trailer = find_trailer(data.data) if isinstance(error, UnsupportedError) else None
        if trailer and not trailer.matches([data[: trailer.body_size].data]):
            raise FormatError(f"{path}: {_BAD_CHECKSUM}") from None
        raise type(error)(f"{path}: {error}") from None
