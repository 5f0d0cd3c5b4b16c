"""The files by which a model's own code takes a cache for complete. Each vouches for its folder and all below."""

import os
from collections.abc import Iterator
from pathlib import Path

from tt_tensor.serialization.paths import MARKER, SUFFIX

_TT_DIT = "cache_dict.json"
_PREPROCESSING = "version.txt"
_PARAMETER_SUFFIXES = (SUFFIX, ".pt", ".max_pool2d_module_args")  # all that `ttnn.model_preprocessing` stores


def is_marker(path: str) -> bool:
    folder, name = os.path.split(path)
    if name == _PREPROCESSING:
        return _holds_only_parameters(folder)
    return name.startswith(MARKER) or name == _TT_DIT


def markers_above(folder: str) -> Iterator[str]:
    """Those in the folders that hold this one, by the path as it is spelled and by the real one."""
    for above in sorted({*Path(os.path.abspath(folder)).parents, *Path(os.path.realpath(folder)).parents}):
        yield from filter(is_marker, (entry.path for entry in _entries(str(above))))


def is_preprocessings(folder: str) -> bool:
    """Whether this is part of a cache of `ttnn.model_preprocessing`, which raises on any file that it does not know."""
    path = Path(os.path.realpath(folder))
    way_up = [path, *path.parents]
    for height, top in enumerate(way_up):
        if os.path.isfile(top / _PREPROCESSING):
            return all(_holds_only_parameters(str(each)) for each in way_up[: height + 1])
    return False


def _holds_only_parameters(folder: str) -> bool:
    others = (entry for entry in _entries(folder) if not entry.name.endswith(_PARAMETER_SUFFIXES))
    return all(entry.name == _PREPROCESSING or entry.is_dir() for entry in others)


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder or ".") as entries:
            yield from entries
    except OSError:
        return
