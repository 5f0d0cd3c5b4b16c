"""Where a checkpoint keeps one tensor."""

import functools
import math
import os
import stat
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

_SAMPLED_WHOLE = 1 << 20
_SAMPLED_PAGES = 16
_PAGE = 4096


class AnyFile(Protocol):
    """A file here or on the hub. `read` is for a few of its bytes, and gives fewer at its end."""

    @property
    def path(self) -> str: ...
    @property
    def size(self) -> int: ...
    def __hash__(self) -> int: ...
    def map(self) -> NDArray[np.uint8]: ...
    def read(self, start: int, size: int) -> bytes: ...


class File(NamedTuple):
    """A file as it was when its header was read. It gives those bytes, or a `FormatError`.

    Size and time do not tell two files apart: fine-tunes have one size, and `cp -p` or Nix gives them one time. So it
    also goes by the time of the inode's last change, which no program can set.
    """

    path: str
    size: int
    modified: int
    inode: int = 0
    changed: int = 0
    links: int = 0
    sample: int = 0  # a hash of some of its bytes

    @staticmethod
    def at(path: str) -> "File":
        try:
            status = os.stat(path)
            sample = _sample(path, status.st_size) if stat.S_ISREG(status.st_mode) else 0
        except OSError as error:
            raise access_error("read", path, error) from None
        return File(
            path, status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns, status.st_nlink, sample
        )

    def map(self, route: str | None = None) -> NDArray[np.uint8]:
        """Return its bytes, which `guarded` looks after from here on. `route` is another path to the same inode."""
        check = functools.partial(self.require_unchanged, route)
        data = map_file(route or self.path, check=check)
        check()
        return data

    def read(self, start: int, size: int) -> bytes:
        return self.map()[start : start + size].tobytes()

    def require_unchanged(self, route: str | None = None) -> None:
        try:
            is_unchanged = self._is_at(route or self.path)
        except OSError as error:
            raise access_error("read", self.path, error) from None
        if not is_unchanged:
            what = "was cut short, written again or otherwise changed after its header was read"
            raise FormatError(f"{self.path} {what}; start again") from None

    def _is_at(self, route: str) -> bool:
        now = os.stat(route)
        if (now.st_ino, now.st_size, now.st_mtime_ns) != (self.inode, self.size, self.modified):
            return False
        if now.st_ctime_ns == self.changed:
            return True
        # A link and a rename move that time too, and write nothing. A new mode is no such sign: `cp -p` gives one.
        was_moved = not (os.path.exists(self.path) and os.path.samestat(now, os.stat(self.path)))
        may_be_harmless = was_moved or now.st_nlink != self.links or self.size <= _SAMPLED_WHOLE
        return may_be_harmless and _sample(route, self.size) == self.sample


def _sample(path: str, size: int) -> int:
    """Hash all of a small file, or pages that are spread evenly over a large one."""
    with open(path, "rb", buffering=0) as file:
        if size <= _SAMPLED_WHOLE:
            return xxhash.xxh3_64_intdigest(os.pread(file.fileno(), size, 0))
        starts = ((size - _PAGE) * index // (_SAMPLED_PAGES - 1) for index in range(_SAMPLED_PAGES))
        return xxhash.xxh3_64_intdigest(b"".join(os.pread(file.fileno(), _PAGE, start) for start in starts))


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
        data = self.file.map()
        try:
            return np.ndarray(self.shape, self.dtype, data, self.offset, self.strides)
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
