"""The `.tensorbin` format: its schema, reader and writer, the cache trailer, and atomic writes."""

from tt_tensor.serialization.atomic import sweep_leftovers, write_atomically
from tt_tensor.serialization.header import Header, UnsupportedError
from tt_tensor.serialization.paths import FileAccessError
from tt_tensor.serialization.reader import TensorFile, open_file
from tt_tensor.serialization.trailer import Provenance, Trailer
from tt_tensor.serialization.writer import file_parts, file_size

__all__ = [
    "FileAccessError",
    "Header",
    "Provenance",
    "TensorFile",
    "Trailer",
    "UnsupportedError",
    "file_parts",
    "file_size",
    "open_file",
    "sweep_leftovers",
    "write_atomically",
]
