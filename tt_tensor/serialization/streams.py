"""A `.tensorbin` file in a binary file object, such as a member of a tar file or a value in a store."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tt_tensor.errors import Error, FormatError, SpecError
from tt_tensor.serialization.atomic import Part
from tt_tensor.serialization.header import read_header
from tt_tensor.serialization.paths import FileAccessError, access_error
from tt_tensor.serialization.reader import TensorFile, parse_file
from tt_tensor.serialization.trailer import trailer_end


@runtime_checkable
class Readable(Protocol):
    def read(self) -> bytes: ...


@runtime_checkable
class Writable(Protocol):
    def write(self, data: Any, /) -> int | None: ...


def label_of(file: object) -> str:
    """Return what to call a file object in a message."""
    name = getattr(file, "name", None)
    return name if isinstance(name, str) and name else f"the {type(file).__name__}"


def read_stream(file: Readable) -> TensorFile:
    """Read from the file's position to its end, and verify what is there."""
    with _using(file, "read"):
        data = b"".join(_pieces(file))
    try:
        parsed = parse_file(label_of(file), np.frombuffer(data, np.uint8))
        parsed.verify()
    except FormatError:
        if (size := _second_tensor_at(data)) is None:
            raise
        raise FormatError(
            f"{label_of(file)} holds several tensors, of which the first takes {size} bytes; give each a file object "
            f"of its own, such as io.BytesIO(file.read({size}))"
        ) from None
    return parsed


def _pieces(file: Readable) -> Iterator[bytes]:
    """Read until nothing comes, since some readers give only what has arrived."""
    while True:
        piece = file.read()
        if not isinstance(piece, bytes | bytearray | memoryview):
            kind = type(piece).__name__
            raise SpecError(f"reading {label_of(file)} gave {kind}; pass a blocking file in binary mode")
        if not piece:
            return
        yield bytes(piece)


def _second_tensor_at(data: bytes) -> int | None:
    try:
        header, start = read_header(memoryview(data))
        end = trailer_end(data, start + header.payload_size)
        read_header(memoryview(data)[end:])
    except FormatError:
        return None
    return end


def write_stream(file: Writable, parts: Iterable[Part]) -> None:
    """Write at the file's position, and leave it open."""
    with _using(file, "write"):
        for part in parts:
            rest = memoryview(part)
            while rest:  # an unbuffered file may take only some
                count = file.write(rest)
                if count is None and not isinstance(file, io.RawIOBase):
                    break  # a writer that does not count takes it all
                if not count:
                    raise FileAccessError(f"{label_of(file)} takes no more bytes; pass a blocking file that has room")
                rest = rest[count:]


@contextlib.contextmanager
def _using(file: object, action: str) -> Iterator[None]:
    if isinstance(file, io.TextIOBase) or isinstance(getattr(file, "encoding", None), str):
        raise SpecError(f"{label_of(file)} is open for text; open it in binary mode, with '{action[0]}b'")
    try:
        yield
    except Error:
        raise
    except ValueError as error:  # it is closed, or open the other way
        raise SpecError(f"cannot {action} {label_of(file)} ({error}); pass a file that is open for that") from error
    except TypeError as error:  # it takes text, or it is an archive and not one of its members
        raise SpecError(f"cannot {action} {label_of(file)} ({error}); pass one file, in binary mode") from error
    except OSError as error:
        raise access_error(action, label_of(file), error) from error
