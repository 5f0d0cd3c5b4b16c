"""Tensors to and from `.tensorbin` files."""

import os
from collections import Counter

from tt_tensor import activity
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_flag, expect, named
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import (
    assemble,
    axes_of,
    host_storage,
)
from tt_tensor.core.transfers import from_device, to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.errors import FormatError, warn
from tt_tensor.serialization.atomic import Part, sweep_leftovers, write_atomically
from tt_tensor.serialization.paths import SUFFIX, FilePath, as_path
from tt_tensor.serialization.reader import TensorFile, open_file
from tt_tensor.serialization.replicas import believable_axes, merge_replicas
from tt_tensor.serialization.trailer import Provenance, Trailer
from tt_tensor.serialization.writer import file_parts
from tt_tensor.spec.value import Choice

_folder_uses: Counter[str] = Counter()


class DumpTensorMode(Choice):
    """Whether ttnn gathers the shards of several hosts. There is one host here, so both write the same file."""

    DISTRIBUTED_GATHER = 0
    LOCAL = 1


@named
@queued
def dump_tensor(
    file_name: FilePath, tensor: Tensor, *, mode: DumpTensorMode = DumpTensorMode.DISTRIBUTED_GATHER
) -> None:
    """Write the `.tensorbin` file that ttnn would write. A write that fails leaves any old file as it was.

    The file has no checksum; those of `as_tensor` do.

    The format has no code for `fp8_e4m3`. The bytes go to a hidden sibling, `.tt-tensor-*.partial`, which is synced and
    renamed. If a writer is killed, the next one in that folder deletes its sibling. Live writers lock theirs, and on a
    file system without locks a sibling is deleted once it is a day old.
    """
    dump_at(_tensorbin_path(file_name), tensor, mode)


def dump_at(path: str, tensor: Tensor, mode: DumpTensorMode) -> None:
    """`dump_tensor`, to a file of any name."""
    expect(mode, DumpTensorMode, "mode")
    tensor = from_device(tensor)
    parts = parts_of(tensor)
    if _file_would_mislead(tensor):
        warn(
            f"dump_tensor: {path} gets the placements {tensor.tensor_topology().placements()}, as in ttnn, though "
            "its shards may not fit together that way; pass a mesh_composer when you read it back, or dump a tensor "
            "that comes straight from a mesh mapper",
            UserWarning,
        )
    sweep_now_and_then(os.path.dirname(path))
    with activity.writing_file(path):
        write_atomically(path, parts)


@named
@queued
def load_tensor(file_name: FilePath, *, device: MeshDevice | None = None, mmap: bool = True) -> Tensor:
    """Map a `.tensorbin` file of ttnn 0.63.0 or later, and move the tensor to `device` if one is given.

    Every size is checked first, and so is the checksum of a cache file. Truncating the file while the tensor lives
    kills the process, and on NFS so can replacing it. With `mmap=False` the file is read, and then plays no part.

    A damaged file raises a `FormatError` that names the defect, but a changed value cannot be noticed in a file with no
    checksum. Bytes after the last shard that are no trailer give a warning. For an empty tensor, the product of the
    other dimensions over all shards must be below 2**60. A mapping holds no file descriptor, and Linux allows a process
    65,530 of them by default.

    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = os.path.join(folder, "bias.tensorbin")
    ...     tt.dump_tensor(path, tt.from_numpy(np.arange(3, dtype=np.int32)))
    ...     tt.to_numpy(tt.load_tensor(path)).tolist()
    [0, 1, 2]
    """
    return load_at(_tensorbin_path(file_name), device, mmap=as_flag(mmap, "mmap"))


def load_at(path: str, device: MeshDevice | None, *, mmap: bool = True) -> Tensor:
    """`load_tensor`, from a file of any name."""
    with activity.using_file(path):
        tensor, file = read_file(path, mmap=mmap)
        try:
            file.verify()
        except FormatError as error:
            if file.trailer:
                raise
            warn(f"load_tensor: {error}", UserWarning)  # ttnn allows anything after the last shard
    return tensor if device is None else to_device(tensor, device, tensor.memory_config())


def _tensorbin_path(file_name: object) -> str:
    path = as_path(file_name)
    if not path.endswith(SUFFIX):
        message = f"the name {path!r} must end in {SUFFIX}"
        if path.endswith(".bin"):
            message += "; .bin is the format of ttnn 0.62 and older, which is neither read nor written"
        raise FormatError(message)
    return path


def _file_would_mislead(tensor: Tensor) -> bool:
    """Tell whether the tensor's topology is stale in a way that loading it cannot notice."""
    topology = tensor.tensor_topology()
    shards = host_storage(tensor).shards
    if len(shards) == 1:
        return False
    believed = believable_axes(tensor.spec, topology, merge_replicas(topology, shards))
    if believed is None:
        return False
    true_axes = axes_of(tensor)
    if true_axes is None:
        return any(dim is not None for dim in believed)
    axes = zip(believed, true_axes, topology.distribution_shape(), strict=True)
    return any(said != true and size > 1 for said, true, size in axes)


def parts_of(tensor: Tensor) -> list[Part]:
    """Return the file that ttnn would write for a host tensor, in pieces."""
    storage = host_storage(tensor)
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
    return assemble(Tensor, spec, HostStorage(mesh_shape, shards), topology, believable_axes(spec, topology, shards))


def read_file(path: FilePath, *, mmap: bool = True) -> tuple[Tensor, TensorFile]:
    """Return the tensor in a file, and the file with its header and trailer. The checksum is left to `verify`."""
    file = open_file(path, mmap=mmap)
    return tensor_in(file), file


def sweep_now_and_then(folder: str) -> None:
    """Sweep a folder on its 1st, 2nd, 4th, 8th... use, since listing it for each of its files takes quadratic time."""
    folder = os.path.abspath(folder)
    _folder_uses[folder] += 1
    if _folder_uses[folder].bit_count() == 1:
        sweep_leftovers(folder)
