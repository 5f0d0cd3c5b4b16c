"""Tensors in files, and weight caches."""

from tt_tensor.api.files.caching import as_tensor
from tt_tensor.api.files.dump_and_load import DumpTensorMode, dump_tensor, load_tensor
from tt_tensor.api.files.tensor_files import read_file as read_file
from tt_tensor.api.files.tensor_files import write_cache as write_cache

__all__ = ["DumpTensorMode", "as_tensor", "dump_tensor", "load_tensor"]
