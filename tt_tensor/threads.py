"""How many threads the work is shared among."""

import contextlib
import numbers
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TypeVar

from tt_tensor.errors import SpecError, collected_warnings, warn

__all__ = ["get_num_threads", "set_num_threads"]

_MAX_THREADS = 1024
# Less work than this is done sooner than a thread starts.
_BYTES_PER_THREAD = 1 << 20
# More Python threads than this only queue for the GIL.
_MOST_SHARERS = 4

T = TypeVar("T")

_chosen: int | None = None
_sharers = ContextVar("sharers", default=1)


def set_num_threads(count: int | None) -> None:
    """Use at most `count` threads for each call. `None` restores the default."""
    global _chosen
    if count is not None and not (isinstance(count, numbers.Integral) and 1 <= count <= _MAX_THREADS):
        raise SpecError(f"set_num_threads: got {count!r}; pass a whole number from 1 to {_MAX_THREADS}, or None")
    _chosen = None if count is None else int(count)


def get_num_threads() -> int:
    """Return the most threads that a call uses: by default, the cores that the process may run on."""
    if _chosen is not None:
        return _chosen
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def threads_for(nbytes: int) -> int:
    """The threads worth starting to move `nbytes`."""
    wanted = nbytes // _BYTES_PER_THREAD
    return max(min(wanted, get_num_threads() // _sharers.get()), 1) if wanted > 1 else 1


def share_out(work: Callable[[T], object], pieces: Sequence[T], threads: int = _MOST_SHARERS) -> None:
    """Do `work` on each piece, on up to `threads` that then divide the cores among their kernels.

    For a row of short kernels, this is faster than starting threads in each. Warnings reach the caller, once each.
    """
    count = min(len(pieces), threads, get_num_threads() // _sharers.get(), _MOST_SHARERS)
    failures: list[BaseException] = []
    warnings: list[tuple[str, type[Warning]]] = []

    def do_share(index: int, sharers: int) -> None:
        token = _sharers.set(sharers)
        try:
            with collected_warnings() as collected:
                for piece in pieces[len(pieces) * index // count : len(pieces) * (index + 1) // count]:
                    if not failures:
                        work(piece)
            warnings.extend(collected)
        except BaseException as error:  # Ctrl-C too: it stops the others, and is raised below
            failures.append(error)
        finally:
            _sharers.reset(token)

    sharers = count * _sharers.get()
    started, mine = [], list(range(count))
    with contextlib.suppress(RuntimeError):  # the system has no more threads to give
        while len(mine) > 1:
            thread = threading.Thread(target=do_share, args=(mine[-1], sharers))
            thread.start()
            started.append(thread)
            mine.pop()
    for index in mine:
        do_share(index, sharers)
    for thread in started:
        thread.join()
    if failures:
        raise failures[0]
    for warning in dict.fromkeys(warnings):
        warn(*warning)
