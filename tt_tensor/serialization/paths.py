"""File names from callers, and what the operating system says about them."""

import errno
import os
import re

from tt_tensor.errors import Error, SpecError
from tt_tensor.spec import DataType, Layout

SUFFIX = ".tensorbin"
MARKER = ".weights_complete"  # how the name starts of the file by which tt_transformers calls a cache complete

FilePath = str | os.PathLike[str]


class FileAccessError(Error, OSError):
    """The operating system refused to read or write a file; `errno` says why."""

    def __reduce__(self) -> tuple[object, ...]:  # OSError pickles an errno only if it is the first argument
        return type(self), self.args, {**vars(self), "errno": self.errno}


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file or its folder is not there."""


def as_path(value: object) -> str:
    """Return `value` as a string if it can name a file."""
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        if isinstance(path, str) and b"\0" not in os.fsencode(path):
            return path
    except UnicodeEncodeError:
        pass
    raise SpecError(f"{value!r:.100} is no file name; pass a str or a pathlib.Path")


def cache_file_name(stem: FilePath, dtype: DataType | None, layout: Layout | None) -> str:
    """Return the name that `ttnn.as_tensor` gives the cache file of `stem`."""
    return f"{os.fspath(stem)}_dtype_{dtype and dtype.name}_layout_{layout and layout.name}{SUFFIX}"


def stem_of(name: str) -> str:
    """Return a cache file's name less its dtype and layout."""
    return re.sub(r"_dtype_\w+_layout_\w+\.tensorbin$", "", name)


def access_error(action: str, path: str, cause: OSError) -> FileAccessError:
    kind = MissingFileError if cause.errno == errno.ENOENT else FileAccessError
    error = kind(f"cannot {action} {path}: {cause.strerror or cause}")
    error.errno = cause.errno
    return error


def make_folder(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise access_error("make the folder", folder, error) from None
