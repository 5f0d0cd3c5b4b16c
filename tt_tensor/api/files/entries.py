"""Where one weight of a cache is read from and written to."""

import os
from typing import NamedTuple

from tt_tensor.arguments import naming
from tt_tensor.errors import SpecError
from tt_tensor.serialization.paths import FilePath, as_path, cache_file_name
from tt_tensor.spec import DataType, Layout

OVERLAY_VARIABLE = "TT_TENSOR_CACHE_OVERLAY"


class Entry(NamedTuple):
    path: str  # as ttnn names it
    writable: str  # the same, or its place in an overlay

    @staticmethod
    def of(stem: FilePath, dtype: DataType | None, layout: Layout | None, overlay: FilePath | None) -> "Entry":
        path = cache_file_name(as_path(stem), dtype, layout)
        if (folder := overlay_from(overlay)) is None:
            return Entry(path, path)
        # The whole path is repeated, since the caches of two models have files of the same names.
        return Entry(path, os.path.join(folder, os.path.abspath(path).lstrip(os.sep)))

    def found(self) -> str:
        """Return the file that counts: the overlay's hides the cache's."""
        return self.writable if self.writable != self.path and os.path.exists(self.writable) else self.path


def overlay_from(given: object) -> str | None:
    if given is None:
        return os.environ.get(OVERLAY_VARIABLE) or None
    with naming("cache_overlay"):
        if folder := as_path(given):
            return folder
        raise SpecError("it is empty; pass a folder, or None")
