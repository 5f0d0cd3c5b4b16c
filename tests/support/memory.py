"""This process's memory, on Linux."""

import os
from pathlib import Path

MEGABYTE = 2**20


def _megabytes(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * os.sysconf("SC_PAGE_SIZE") / MEGABYTE


def mapped():
    return _megabytes(0)


def resident():
    return _megabytes(1)
