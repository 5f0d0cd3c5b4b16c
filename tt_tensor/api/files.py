"""Tensors to and from `.tensorbin` files."""

import os
from collections import Counter

from tt_tensor import activity
from tt_tensor.api import warm_start
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import as_flag, expect, named
from tt_tensor.core.pedigree import are_flattened, note_board, note_home, trace_behind
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import assemble, axes_of, device_storage, host_storage
from tt_tensor.core.transfers import from_device, to_device
from tt_tensor.device.mesh_device import MeshDevice
from tt_tensor.device.queues import queued
from tt_tensor.errors import FormatError, SpecError, warn
from tt_tensor.flattening import may_flatten, warn_of_flattened_file
from tt_tensor.serialization.atomic import Part, sweep_leftovers, write_atomically
from tt_tensor.serialization.header import read_header
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import SUFFIX, FilePath, as_path
from tt_tensor.serialization.provenance import Record
from tt_tensor.serialization.reader import TensorFile, open_file, read_checked
from tt_tensor.serialization.replicas import believable_axes, merge_replicas, possible_axes
from tt_tensor.serialization.streams import Readable, Writable, label_of, read_stream, write_stream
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
    file_name: FilePath | Writable,
    tensor: Tensor,
    *,
    mode: DumpTensorMode = DumpTensorMode.DISTRIBUTED_GATHER,
    checksum: bool = True,
) -> None:
    """Write the `.tensorbin` file that ttnn would write, and then a trailer with its checksum, which ttnn ignores.

    `checksum=False` leaves the trailer out, and gives ttnn's very file. Such a file cannot say that an op has moved the
    dimension along which a mesh tensor is split, so that gives a warning. The format has no code for `fp8_e4m3`.

    `file_name` may be a binary file object, which gets the same bytes at its position and stays open.

    Under a `.weights_complete` marker of `tt_transformers`, a tensor that may be made from a placeholder is refused.

    A write that fails leaves any old file as it was, and one that succeeds keeps its permissions. The bytes go to a
    hidden sibling, `.tt-tensor-*.partial`, which is synced and renamed. If a writer is killed, the next one in that
    folder deletes its sibling. Live writers lock theirs, and on a file system without locks a sibling is deleted once
    it is a day old.
    """
    checksum = as_flag(checksum, "checksum")
    if isinstance(file_name, os.PathLike) or not isinstance(file_name, Writable):
        dump_at(_tensorbin_path(file_name), tensor, mode, checksum=checksum)
        return
    expect(mode, DumpTensorMode, "mode")
    host = from_device(tensor)
    if checksum:
        trace = trace_behind(host_storage(host).distinct())
        write_stream(file_name, _with_trailer(host, trace.provenance() if trace else None))
    else:
        write_stream(file_name, _plain_parts(label_of(file_name), host))


def dump_at(path: str, tensor: Tensor, mode: DumpTensorMode, *, checksum: bool = True) -> None:
    """`dump_tensor`, to a file of any name."""
    expect(mode, DumpTensorMode, "mode")
    host = from_device(tensor)
    trace = trace_behind(host_storage(host).distinct())
    if trace is None:
        warm_start.require_no_placeholder(path, lambda: host)
    folder = os.path.dirname(path)
    sweep_now_and_then(folder)
    with activity.writing_file(path), warm_start.adding_no_marker(folder):
        if checksum:
            write_file(path, host, trace.provenance() if trace else None)
        else:
            write_atomically(path, _plain_parts(path, host))
    if may_flatten() and are_flattened(host_storage(host).distinct()):
        warn_of_flattened_file(path)
    if trace is not None:  # a model that is loaded lazily need not fit in memory
        note_home(host_storage(host).shards, path)
        if tensor.device() is not None:
            device_storage(tensor).leave_in_files(host_storage(host))


def _plain_parts(path: str, tensor: Tensor) -> list[Part]:
    parts = parts_of(tensor)
    if _corrected_axes(tensor, parts[0]) is not None:
        warn(
            f"dump_tensor: {path} gets the placements {tensor.tensor_topology().placements()}, as in ttnn, though "
            "its shards may not fit together that way; pass a mesh_composer when you read it back, or leave out "
            "checksum=False",
            UserWarning,
        )
    return parts


@named
@queued
def load_tensor(file_name: FilePath | Readable, *, device: MeshDevice | None = None, mmap: bool = False) -> Tensor:
    """Read a `.tensorbin` file of ttnn 0.63.0 or later, and move the tensor to `device` if one is given.

    Every size is checked, and so is the checksum. A damaged file raises a `FormatError` that names the defect. ttnn's
    own files have no checksum, so a changed value in one cannot be noticed. For an empty tensor, the product of the
    other dimensions over all shards must be below 2**60.

    `file_name` may be a binary file object, which is read from its position to its end. A name that is not there raises
    an `Error` that is also a `FileNotFoundError`.

    The tensor owns its bytes, so nothing that befalls the file can change it. With `mmap=True` it maps the file
    instead, and takes no memory. Writing into the file then changes the tensor, and cutting it short, or replacing it
    on NFS, ends the process. A mapping holds no file descriptor, and Linux allows a process 65,530 of them by default.

    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = os.path.join(folder, "bias.tensorbin")
    ...     tt.dump_tensor(path, tt.from_numpy(np.arange(3, dtype=np.int32)))
    ...     tt.to_numpy(tt.load_tensor(path)).tolist()
    [0, 1, 2]
    """
    mmap = as_flag(mmap, "mmap")
    if isinstance(file_name, os.PathLike) or not isinstance(file_name, Readable):
        return load_at(_tensorbin_path(file_name), device, mmap=mmap)
    if mmap:
        raise SpecError(f"{label_of(file_name)} is a file object; to map a file, pass its name")
    file = read_stream(file_name)
    tensor = tensor_in(file)
    note_board(host_storage(tensor).distinct(), file.path, _board_in(file))
    return tensor if device is None else to_device(tensor, device, tensor.memory_config())


def load_at(path: str, device: MeshDevice | None, *, mmap: bool = False) -> Tensor:
    """`load_tensor`, from a file of any name."""
    with activity.using_file(path):
        tensor = _map_tensor(path) if mmap else tensor_from(read_checked(path))
    return tensor if device is None else to_device(tensor, device, tensor.memory_config())


@guarded()
def _map_tensor(path: str) -> Tensor:
    file = open_file(path)
    file.verify()
    return tensor_from(file)


def _tensorbin_path(file_name: object) -> str:
    if isinstance(file_name, bytes | bytearray | memoryview):
        raise SpecError("bytes are no file name; pass a str or a pathlib.Path, or a file's contents in io.BytesIO")
    path = as_path(file_name)
    if not path.endswith(SUFFIX):
        message = f"the name {path!r} must end in {SUFFIX}"
        if path.endswith(".bin"):
            message += "; .bin is the format of ttnn 0.62 and older, which is neither read nor written"
        raise FormatError(message)
    return path


def parts_of(tensor: Tensor) -> list[Part]:
    """Return the file that ttnn would write for a host tensor, in pieces. The first is the header."""
    storage = host_storage(tensor)
    return file_parts(tensor.spec, storage.mesh_shape, tensor.tensor_topology(), storage.shards)


def write_file(path: FilePath, tensor: Tensor, provenance: Provenance | None = None, *, replace: bool = True) -> int:
    """Write ttnn's bytes for a host tensor and then a trailer, and return the file's size. The folder must exist."""
    parts = _with_trailer(tensor, provenance)
    write_atomically(path, parts, replace=replace)
    return sum(map(len, parts))


def _with_trailer(tensor: Tensor, provenance: Provenance | None) -> list[Part]:
    parts = parts_of(tensor)
    trailer = Trailer.of(parts, provenance)._replace(axes=_corrected_axes(tensor, parts[0]))
    return [*parts, trailer.encode()]


def _corrected_axes(tensor: Tensor, header: Part) -> tuple[int | None, ...] | None:
    """Return a trailer's `axes` if a reader would not get the tensor's true ones from its header, and else None."""
    shards = host_storage(tensor).shards
    topology = tensor.tensor_topology()
    if len(shards) == 1 or read_header(memoryview(header))[0].topology != topology:
        return None  # the header only lists the shards, and claims nothing that is untrue
    believed = believable_axes(tensor.spec, topology, merge_replicas(topology, shards))
    true_axes = axes_of(tensor)
    if true_axes is None:
        return () if any(dim is not None for dim in believed or ()) else None
    if believed is None:
        return true_axes
    axes = zip(believed, true_axes, topology.distribution_shape(), strict=True)
    return true_axes if any(said != true and size > 1 for said, true, size in axes) else None


def tensor_in(file: TensorFile) -> Tensor:
    spec, mesh_shape, topology, _ = file.header
    shards = file.shards()
    corrected = file.trailer.axes if file.trailer else None
    axes = believable_axes(spec, topology, shards) if corrected is None else possible_axes(spec, topology, corrected)
    return assemble(Tensor, spec, HostStorage(mesh_shape, shards), topology, axes)


def tensor_from(file: TensorFile) -> Tensor:
    """As `tensor_in`, for a tensor that may go to a device. That can then leave it in the file, and mind its board."""
    tensor = tensor_in(file)
    note_home(host_storage(tensor).shards, file.path, _board_in(file))
    return tensor


def _board_in(file: TensorFile) -> str:
    record = Record.read(file.provenance)
    return record.origin.board if record else ""


def sweep_now_and_then(folder: str) -> None:
    """Sweep a folder on its 1st, 2nd, 4th, 8th... use, since listing it for each of its files takes quadratic time."""
    folder = os.path.abspath(folder)
    _folder_uses[folder] += 1
    if _folder_uses[folder].bit_count() == 1:
        sweep_leftovers(folder)
