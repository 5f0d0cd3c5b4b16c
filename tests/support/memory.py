"""This process's memory, on Linux."""

import os
from pathlib import Path

MEGABYTE = 2**20


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MEGABYTE
