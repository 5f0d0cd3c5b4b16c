"""Shards that are left in their file, so that they take no memory, and are checked each time that they are read.

The file stays mapped, so it may be replaced or deleted. If it is written to or cut short, the mapping shows other bytes
or zeros. A read therefore makes a copy, and compares the copy's hashes with those of the bytes that were given up.
"""

from dataclasses import dataclass

import xxhash

from tt_tensor import codec
from tt_tensor.errors import FormatError
from tt_tensor.serialization.mapping import Bytes, map_with_zeros_for_lost_pages
from tt_tensor.serialization.paths import FileAccessError
from tt_tensor.serialization.reader import parse_file
from tt_tensor.serialization.replicas import Shards
from tt_tensor.spec.mesh import MeshCoordinate
from tt_tensor.spec.value import round_up

_BLOCK = 1 << 18  # the least that a read copies


@dataclass(frozen=True, eq=False)
class ShardInFile:
    path: str
    mapped: Bytes
    hashes: list[int]  # of each block

    @property
    def size(self) -> int:
        return self.mapped.size

    def read(self, start: int, size: int) -> Bytes:
        """Return a copy of some of the bytes, or raise if they have changed."""
        first = start // _BLOCK
        blocks = self.mapped[first * _BLOCK : round_up(start + size, _BLOCK)]
        copy = codec.allocate(blocks.size)
        codec.copy(blocks, copy)
        found = _hashes(copy)
        if found != self.hashes[first : first + len(found)]:
            raise FormatError(
                f"the emulated device keeps this tensor in {self.path}, which has since been written to, cut short or "
                "lost by its server; load the tensor again"
            )
        return copy if size == copy.size else copy[start % _BLOCK :][:size].copy()


def found_in(path: str, shards: Shards) -> dict[MeshCoordinate, ShardInFile]:
    """Return those of `shards` that the file holds now, each at its own coordinate."""
    try:
        held = parse_file(path, map_with_zeros_for_lost_pages(path)).shards()
    except (FileAccessError, FormatError):
        return {}
    found = {}
    for at, stored in shards.items():
        if at in held and held[at].size == stored.size and (hashes := _hashes(stored)) == _hashes(held[at]):
            found[at] = ShardInFile(path, held[at], hashes)
    return found


def _hashes(stored: Bytes) -> list[int]:
    view = stored.data
    return [xxhash.xxh3_64_intdigest(view[start : start + _BLOCK]) for start in range(0, len(view), _BLOCK)]
