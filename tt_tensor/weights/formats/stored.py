"""Where a checkpoint keeps one tensor."""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.serialization.mapping import map_file
from tt_tensor.serialization.paths import access_error

Array = NDArray[Any]


class AnyFile(Protocol):
    """A file here or on the hub. `read` is for a few of its bytes, and gives fewer at its end."""

    @property
    def path(self) -> str: ...
    @property
    def size(self) -> int: ...
    def map(self) -> NDArray[np.uint8]: ...
    def read(self, start: int, size: int) -> bytes: ...


class File(NamedTuple):
    """A file as it was when its header was read."""

    path: str
    size: int
    modified: int

    @staticmethod
    def at(path: str) -> "File":
        try:
            status = os.stat(path)
        except OSError as error:
            raise access_error("read", path, error) from None
        return File(path, status.st_size, status.st_mtime_ns)

    def map(self) -> NDArray[np.uint8]:
        data = map_file(self.path, steady=True)
        if len(data) != self.size or File.at(self.path) != self:
            raise FormatError(f"{self.path} changed after its header was read; start again")
        return data

    def read(self, start: int, size: int) -> bytes:
        return self.map()[start : start + size].tobytes()


class StoredTensor(NamedTuple):
    """A tensor in a file. `strides` is None for row-major order; `values` are set if they are already at hand."""

    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    file: AnyFile
    offset: int
    strides: tuple[int, ...] | None = None
    values: Array | None = None
    flaw: str = ""  # why it cannot be read, which matters only once it is used
    beside_model: bool = False  # as an optimizer's state is, in a torch file

    @staticmethod
    def unreadable(key: str, shape: tuple[int, ...], file: AnyFile, flaw: str) -> "StoredTensor":
        return StoredTensor(key, shape, np.dtype("V1"), file, 0, flaw=flaw)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def peek(self) -> Array:
        """Read a small tensor, without downloading its file."""
        if self.values is not None or self.flaw or self.strides not in (None, (self.dtype.itemsize,)):
            return self.read()
        data = self.file.read(self.offset, self.nbytes)
        return np.frombuffer(data, self.dtype).reshape(self.shape)

    def read(self) -> Array:
        """Map the tensor anew, so that its pages are given back as soon as this array and its views are dropped."""
        if self.flaw:
            raise FormatError(f"{show(self.key)}: {self.flaw}")
        if self.values is not None:
            return self.values
        try:
            return np.ndarray(self.shape, self.dtype, self.file.map(), self.offset, self.strides)
        except (TypeError, ValueError) as error:
            raise FormatError(f"it does not lie within {self.file.path} ({error})") from None

    def fingerprint(self, values: Array | None = None) -> str:
        """A hash of the dtype, the shape and every value. Pass the `values` if they are mapped already."""
        values = self.read() if values is None else values
        digest = xxhash.xxh3_128(f"{self.dtype.name}{list(self.shape)}".encode())
        digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()


def check_shape(shape: Sequence[int]) -> None:
    """Refuse a shape past the library's limits, which even an empty array must keep to."""
    volume = 1
    for size in shape[:32]:
        volume *= max(size, 1)
    if len(shape) > 32 or max(shape, default=0) >= 1 << 32 or volume >= 1 << 59:
        raise FormatError(f"its shape {list(shape[:33])} is past the limits: 32 dimensions, each below 2**32")
