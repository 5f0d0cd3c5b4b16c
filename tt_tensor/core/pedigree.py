"""What is known of where stored bytes came from.

Host bytes never change, so these facts stay true for as long as an array lives, whichever tensors share it. An op that
makes other bytes makes another array, of which nothing is known.
"""

import os
import weakref
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tt_tensor import activity
from tt_tensor.codec import Stored
from tt_tensor.device.boards import BOARDS, Board
from tt_tensor.errors import CacheError
from tt_tensor.serialization.backing import ShardInFile, found_in
from tt_tensor.serialization.replicas import Shards
from tt_tensor.spec import MeshCoordinate
from tt_tensor.weights.lazy.trace import UNTRACED, Trace, joined


class _Home(NamedTuple):
    """A file that held the bytes once, and may still."""

    path: str
    at: MeshCoordinate | None  # None in a file object, which cannot be read again
    board: str  # that the file was made for, if it says so and was not compared with its weight


# By the array's id.
_homes: dict[int, _Home] = {}
_traces: dict[int, Trace] = {}
_flattened: set[int] = set()


def note_home(shards: Shards, path: str, board: str = "") -> None:
    """Note that a file holds these shards, so that the emulated device can leave them there."""
    path = os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path
    for at, stored in shards.items():
        _forget_with(stored)
        _homes[id(stored)] = _Home(path, at, board)


def note_board(distinct: Iterable[Stored], label: str, board: str) -> None:
    """Note which board the bytes of a file object were made for."""
    for stored in distinct:
        _forget_with(stored)
        _homes[id(stored)] = _Home(label, None, board)


def note_trace(distinct: Iterable[Stored], trace: Trace) -> None:
    """Note which tensors of a checkpoint the bytes were made from."""
    for stored in distinct:
        _forget_with(stored)
        _traces[id(stored)] = trace


def trace_behind(distinct: Iterable[Stored]) -> Trace | None:
    """Return what the bytes were made from, or None if no checkpoint is known to have gone into them."""
    trace = joined(_traces.get(id(stored), UNTRACED) for stored in distinct)
    return trace if trace.sources else None


def note_flattened(distinct: Iterable[Stored]) -> None:
    """Note that the conversion which made the bytes lost values."""
    for stored in distinct:
        _forget_with(stored)
        _flattened.add(id(stored))


def are_flattened(distinct: Iterable[Stored]) -> bool:
    return not _flattened.isdisjoint(map(id, distinct))


def left_in_files(distinct: Iterable[Stored]) -> dict[int, ShardInFile]:
    """Return, by its id, a way to read each array that its file still holds."""
    by_file: dict[str, dict[MeshCoordinate, Stored]] = {}
    for stored in distinct:
        if stored.size and (home := _homes.get(id(stored))) and home.at is not None:
            by_file.setdefault(home.path, {})[home.at] = stored
    return {id(shards[at]): found for path, shards in by_file.items() for at, found in found_in(path, shards).items()}


def require_same_chips(distinct: Iterable[Stored], suits: Callable[[Board], bool]) -> None:
    """Refuse bytes that were made for another board: a model pads and splits its weights to suit the chip."""
    for stored in distinct:
        home = _homes.get(id(stored))
        board = BOARDS.get(home.board) if home else None
        if home and board and not suits(board):
            activity.note_file(home.path, "refused")
            raise CacheError(
                f"{home.path} was made for the board {board.name}, which has other chips than those here. Use that "
                'board or another cache, or give as_tensor the real weights and cache_mode="check", which compares '
                "the file with them"
            )


def _forget_with(stored: Stored) -> None:
    key = id(stored)
    if key not in _homes and key not in _traces and key not in _flattened:
        weakref.finalize(stored, _forget, key).atexit = False


def _forget(key: int) -> None:
    _homes.pop(key, None)
    _traces.pop(key, None)
    _flattened.discard(key)
