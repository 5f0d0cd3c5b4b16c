"""A `.tensorbin` file in a binary file object, such as a member of a tar file or a value in a store."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tt_tensor.errors import Error, SpecError
from tt_tensor.serialization.atomic import Part
from tt_tensor.serialization.paths import FileAccessError, access_error
from tt_tensor.serialization.reader import TensorFile, parse_file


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
        data = file.read()
    if not isinstance(data, bytes | bytearray | memoryview):
        raise SpecError(f"reading {label_of(file)} gave {type(data).__name__}; pass a blocking file in binary mode")
    parsed = parse_file(label_of(file), np.frombuffer(bytes(data), np.uint8))
    parsed.verify()
    return parsed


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
    except OSError as error:
        raise access_error(action, label_of(file), error) from error
