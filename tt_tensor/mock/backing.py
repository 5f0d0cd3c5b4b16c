"""Weights that stay in their files, and noticing when such a file is written to.

Rules pass views of these bytes from buffer to buffer, so a file is looked up by the mapping that a view belongs to.
"""

import os
import time
import weakref
from dataclasses import dataclass

import xxhash

from tt_tensor.codec import Stored
from tt_tensor.core.storage import HostStorage
from tt_tensor.errors import Error
from tt_tensor.mock.memory import Chip
from tt_tensor.serialization.mapping import map_with_zeros_for_lost_pages
from tt_tensor.serialization.reader import parse_file
from tt_tensor.serialization.replicas import same_bytes

_LEAST_MAPPED_BYTES = 1 << 16  # a process can have only so many mappings
_CLOCK_TICK_NS = 20_000_000


@dataclass
class _Mapping:
    """Hashing takes long, so it is repeated only when the file's status no longer vouches for the last time."""

    path: str
    inode: int
    checksum: int
    sound_at: int | None  # the file's time of change when its bytes were last found right


_mappings: dict[int, _Mapping] = {}  # by the id of the array that holds a whole file


def found_in_file(held: HostStorage, path: str | None) -> dict[Chip, Stored] | None:
    """Return the same bytes as views of a file, if it has them and they are worth a mapping."""
    if not path or sum(stored.nbytes for stored in held.distinct()) < _LEAST_MAPPED_BYTES:
        return None
    try:
        inode = os.stat(path).st_ino
        data = map_with_zeros_for_lost_pages(path)
        stored = parse_file(path, data).shards()
    except (Error, OSError):
        return None
    if len(stored) == 1:
        stored = dict.fromkeys(held.shards, *stored.values())
    if held.shards.keys() - stored.keys():
        return None
    changed = _settled_change(path, inode)
    checksum = xxhash.xxh3_64_intdigest(data.data)
    pairs = {(id(ours), id(stored[at])): (ours, stored[at]) for at, ours in held.shards.items()}
    if not all(same_bytes(*pair) for pair in pairs.values()):
        return None
    _mappings[id(data)] = _Mapping(path, inode, checksum, changed)
    weakref.finalize(data, _mappings.pop, id(data)).atexit = False
    return {at: stored[at] for at in held.shards}


def overwritten_file(stored: Stored) -> str | None:
    """Return the file that these bytes lie in, if it no longer holds what it did."""
    mapping = _mappings.get(id(stored.base))
    if mapping is None:
        return None
    changed = _settled_change(mapping.path, mapping.inode)
    if changed is None or changed != mapping.sound_at:
        if xxhash.xxh3_64_intdigest(memoryview(stored.base)) != mapping.checksum:  # type: ignore[arg-type]
            return mapping.path
        mapping.sound_at = changed
    return None


def _settled_change(path: str, inode: int) -> int | None:
    """Return when the file last changed. There is no telling if it has lost its name, or within a tick of the clock."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    is_settled = time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS
    return status.st_ctime_ns if is_settled and status.st_ino == inode else None
