"""How many threads the C++ core uses."""

import numbers
import os

from tt_tensor.errors import SpecError

__all__ = ["get_num_threads", "set_num_threads"]

_MAX_THREADS = 1024
# Less work than this is done sooner than a thread starts.
_BYTES_PER_THREAD = 1 << 20

_chosen: int | None = None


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
    return min(wanted, get_num_threads()) if wanted > 1 else 1
