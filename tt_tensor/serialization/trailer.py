"""What follows ttnn's bytes in our files: their checksum, and what ttnn's header cannot say.

    magic | version | checksum of the body | axes | provenance | size of the body | checksum of all that | magic

It can be found from either end, so that it survives a damaged header and a cut through it is noticed.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from tt_tensor.errors import FormatError, SpecError
from tt_tensor.serialization.atomic import Part
from tt_tensor.serialization.header import UnsupportedError

VERSION = 2  # the latest. It adds the axes, and a trailer with none is written as version 1.
MAX_SIZE = 4 << 20

_MAGIC = b"TTCACHE\n"
_HEAD = struct.Struct("<8sI16s")
_LENGTH = struct.Struct("<I")
_REPLICAS = -1  # in place of the dimension that an axis splits
_BODY_SIZE = struct.Struct("<Q")
_SEAL_SIZE = 8 + len(_MAGIC)
_FOOT_SIZE = _BODY_SIZE.size + _SEAL_SIZE


checksum = xxhash.xxh3_128


class Provenance(NamedTuple):
    """What a cache file was made from. Equal provenance means that making it again gives the same file."""

    source: str  # a fingerprint of the source tensors
    recipe: str
    target: str


class Trailer(NamedTuple):
    checksum: bytes
    body_size: int
    provenance: Provenance | None = None
    # Only where the header's topology is stale: the dimension that each of its axes truly splits, or None for
    # replicas. It is empty if that is not known.
    axes: tuple[int | None, ...] | None = None

    @property
    def version(self) -> int:
        return 1 if self.axes is None else 2

    @staticmethod
    def of(body: Iterable[Part], provenance: Provenance | None = None) -> "Trailer":
        digest = checksum()
        size = 0
        for part in body:
            digest.update(part)
            size += len(part)
        return Trailer(digest.digest(), size, provenance)

    def matches(self, body: Iterable[Part]) -> bool:
        found = Trailer.of(body)
        return (found.checksum, found.body_size) == (self.checksum, self.body_size)

    def encode(self) -> bytes:
        texts = [text.encode(errors="surrogatepass") for text in self.provenance or ()]
        sealed = b"".join(
            [
                _HEAD.pack(_MAGIC, self.version, self.checksum),
                b"" if self.axes is None else _encode_axes(self.axes),
                *(_LENGTH.pack(len(text)) + text for text in texts),
                _BODY_SIZE.pack(self.body_size),
            ]
        )
        if len(sealed) + _SEAL_SIZE > MAX_SIZE:
            raise SpecError(f"a trailer of {len(sealed) + _SEAL_SIZE} bytes is over the limit of {MAX_SIZE}")
        return sealed + _seal(sealed)


def read_trailer(file: memoryview, body_size: int) -> Trailer | None:
    """Return the trailer that starts at `body_size`, or None if what is there has no trace of being one."""
    tail = file[body_size:]
    if not tail or not (_MAGIC.startswith(tail[: len(_MAGIC)]) or tail[-len(_MAGIC) :] == _MAGIC):
        return None
    if not _HEAD.size + _FOOT_SIZE <= len(tail) <= MAX_SIZE or tail[-_SEAL_SIZE:] != _seal(tail[:-_SEAL_SIZE]):
        raise FormatError(f"the trailer at byte {body_size} is cut short or damaged")
    magic, version, body_checksum = _HEAD.unpack_from(tail)
    if magic != _MAGIC or _BODY_SIZE.unpack(tail[-_FOOT_SIZE:-_SEAL_SIZE]) != (body_size,):
        raise FormatError(f"the trailer at byte {body_size} belongs to another file")
    if not 1 <= version <= VERSION:
        raise UnsupportedError(
            f"the trailer has version {version}, and this tt_tensor reads up to {VERSION}; upgrade it"
        )
    rest = tail[_HEAD.size : -_FOOT_SIZE]
    axes = None
    if version > 1:
        axes, rest = _read_axes(rest)
    return Trailer(body_checksum, body_size, _read_provenance(rest), axes)


def find_trailer(file: memoryview) -> Trailer | None:
    """Return the sound trailer that ends `file`, if there is one, with no help from the header."""
    if len(file) < _FOOT_SIZE:
        return None
    try:
        return read_trailer(file, *_BODY_SIZE.unpack(file[-_FOOT_SIZE:-_SEAL_SIZE]))
    except FormatError:
        return None


def trailer_end(data: bytes, start: int) -> int:
    """Return where a trailer at `start` seems to end, whatever follows it. If there is none, that is `start`."""
    if data.startswith(_MAGIC, start) and (last := data.find(_MAGIC, start + len(_MAGIC))) > 0:
        return last + len(_MAGIC)
    return start


def _seal(sealed: Part) -> bytes:
    return xxhash.xxh3_64_digest(sealed) + _MAGIC


def _encode_axes(axes: tuple[int | None, ...]) -> bytes:
    return struct.pack(f"<I{len(axes)}b", len(axes), *(_REPLICAS if dim is None else dim for dim in axes))


def _read_axes(rest: memoryview) -> tuple[tuple[int | None, ...], memoryview]:
    """Return the axes, and what follows them."""
    end = _LENGTH.size + int.from_bytes(rest[: _LENGTH.size], "little")
    if end > len(rest):
        raise FormatError("the trailer's axes are cut short")
    return tuple(None if dim == _REPLICAS else dim for dim in rest[_LENGTH.size : end].cast("b")), rest[end:]


def _read_provenance(rest: memoryview) -> Provenance | None:
    if not rest:
        return None
    malformed = FormatError("the trailer's provenance is not three texts")
    texts = []
    for _ in Provenance._fields:
        end = _LENGTH.size + int.from_bytes(rest[: _LENGTH.size], "little")
        if end > len(rest):
            raise malformed
        try:
            texts.append(str(rest[_LENGTH.size : end], "utf-8", "surrogatepass"))
        except UnicodeDecodeError:
            raise malformed from None
        rest = rest[end:]
    if rest:
        raise malformed
    return Provenance(*texts)
