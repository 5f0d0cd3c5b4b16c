"""Tensors to and from `.tensorbin` files."""

import os
from collections import Counter

from tt_tensor.api.tensor import Tensor
from tt_tensor.core.storage import HostStorage
from tt_tensor.serialization import Provenance, TensorFile, Trailer, file_parts, open_file, sweep_leftovers
from tt_tensor.serialization.atomic import Part, write_atomically
from tt_tensor.serialization.paths import FilePath
from tt_tensor.serialization.replicas import believable_axes

_uses: Counter[str] = Counter()


def parts_of(tensor: Tensor) -> list[Part]:
    storage = tensor._host()
    return file_parts(tensor.spec, storage.mesh_shape, tensor.tensor_topology(), storage.shards)


def write_cache(
    path: FilePath, tensor: Tensor, provenance: Provenance | None = None, *, sync: bool = True, replace: bool = True
) -> int:
    """Write ttnn's bytes and then a trailer, and return the file's size. The folder must exist.

    The tensor is on the host and fresh from conversion, so that its topology is true.
    """
    parts = parts_of(tensor)
    parts.append(Trailer.of(parts, provenance).encode())
    write_atomically(path, parts, sync=sync, replace=replace)
    return sum(map(len, parts))


def tensor_in(file: TensorFile) -> Tensor:
    spec, mesh_shape, topology, _ = file.header
    shards = file.shards()
    return Tensor._of(spec, HostStorage(mesh_shape, shards), topology, believable_axes(spec, topology, shards))


def read_file(path: FilePath, *, mmap: bool = True) -> tuple[Tensor, TensorFile]:
    """Return the tensor in a file, and the file with its header and trailer. The checksum is left to `verify`."""
    file = open_file(path, mmap=mmap)
    return tensor_in(file), file


def sweep_now_and_then(folder: str) -> None:
    """Sweep a folder on its 1st, 2nd, 4th, 8th... use, since listing it for each of its files takes quadratic time."""
    folder = os.path.abspath(folder)
    _uses[folder] += 1
    if _uses[folder].bit_count() == 1:
        sweep_leftovers(folder)
