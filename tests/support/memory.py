"""This process's memory: what Python traces and, on Linux, what the system counts."""

import contextlib
import os
import tracemalloc
from pathlib import Path

MEGABYTE = 2**20


@contextlib.contextmanager
def tracing():
    """Yield a function that returns the most bytes traced at once since the block began."""
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _megabytes(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * os.sysconf("SC_PAGE_SIZE") / MEGABYTE


def mapped():
    return _megabytes(0)


def resident():
    return _megabytes(1)


def anonymous():
    """Resident memory that no file backs."""
    return _megabytes(1) - _megabytes(2)
