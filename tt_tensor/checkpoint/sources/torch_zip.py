"""Where the storages lie in the zip that `torch.save` writes.

On the meta device torch reads no values, but it computes offsets from how its own writer pads, which is wrong for a
file that was zipped again. So it gets a skeleton of the file, in which an offset only tells which member is meant.
"""

import io
import struct
import zipfile
from typing import NamedTuple

from tt_tensor.checkpoint.sources.stored import AnyFile
from tt_tensor.errors import Error

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a signature, and the lengths of the name and the extra field
_LARGEST_PICKLE = 256 << 20


class Skeleton(NamedTuple):
    data: io.BytesIO
    storages: dict[int, range]  # the bytes of the real file, by offset in the skeleton


def skeleton_of(file: AnyFile) -> Skeleton | None:
    """Return None unless this is the format of torch 1.6 and later, little-endian and not compressed since."""
    try:
        with zipfile.ZipFile(_Reader(file)) as archive:
            return _skeleton(file, archive) if file.read(0, 2) == b"PK" else None
    except Error:
        raise
    except Exception:  # torch will say what is wrong with it
        return None


def _skeleton(file: AnyFile, archive: zipfile.ZipFile) -> Skeleton | None:
    data, storages = io.BytesIO(), {}
    with zipfile.ZipFile(data, "w") as skeleton:
        for member in archive.infolist():
            name = member.filename.partition("/")[2]
            if name.startswith("data/") and not member.is_dir():
                if member.compress_type != zipfile.ZIP_STORED:
                    return None
                skeleton.writestr(member.filename, b"\0")
                storages[data.tell() - 1] = _extent(file, member)
            elif name in ("data.pkl", "version", ".data/version", "byteorder", "constants.pkl"):
                if member.file_size > _LARGEST_PICKLE or (name == "byteorder" and archive.read(member) != b"little"):
                    return None
                skeleton.writestr(member.filename, archive.read(member))
    data.seek(0)
    return Skeleton(data, storages)


def _extent(file: AnyFile, member: zipfile.ZipInfo) -> range:
    signature, *lengths = _LOCAL_HEADER.unpack(file.read(member.header_offset, _LOCAL_HEADER.size))
    start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
    if signature != b"PK\3\4" or start + member.file_size > file.size:
        raise zipfile.BadZipFile(member.filename)
    return range(start, start + member.file_size)


class _Reader(io.RawIOBase):
    def __init__(self, file: AnyFile) -> None:
        self._file, self._at = file, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(offset + (0, self._at, self._file.size)[whence], 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._at, self._file.size if size < 0 else size)
        self._at += len(data)
        return data
