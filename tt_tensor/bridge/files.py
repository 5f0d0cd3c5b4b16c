"""ttnn's own dumps and loads, with a checksum.

Its `dump_tensor` and `load_tensor` call two native functions, and so do some models. Those two are wrapped.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from tt_tensor import activity
from tt_tensor.api import warm_start
from tt_tensor.api.files import sweep_now_and_then, tensor_from
from tt_tensor.api.tensor import Tensor
from tt_tensor.bridge.handover import from_ttnn, hand_over
from tt_tensor.bridge.peer import has_several_hosts
from tt_tensor.core.pedigree import are_flattened, require_same_chips
from tt_tensor.core.tensor import host_storage
from tt_tensor.device.boards import Board
from tt_tensor.errors import Error, FormatError
from tt_tensor.flattening import warn_of_flattened_file
from tt_tensor.serialization.atomic import complete_atomically, write_atomically
from tt_tensor.serialization.header import read_header
from tt_tensor.serialization.mapping import guarded, map_file
from tt_tensor.serialization.reader import read_checked
from tt_tensor.serialization.trailer import Provenance, Trailer, find_trailer
from tt_tensor.weights.lazy.trace import Trace

DUMP = "dump_tensor_flatbuffer"
LOAD = "load_tensor_flatbuffer"


class _Made(NamedTuple):
    """What a tensor of ttnn's was made from. It can be overwritten in place, which only its hash shows."""

    trace: Trace
    checksum: bytes | None


_made: dict[int, _Made] = {}  # by `tensor_id`, which ttnn never gives twice
_flattened: set[int] = set()  # likewise


def file_functions(ttnn: Any, theirs: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Return what takes the place of each of ttnn's two functions."""

    @functools.wraps(theirs[DUMP])
    def dump(filename: Any, tensor: Any, *args: Any, **options: Any) -> None:
        def write(name: Any) -> None:
            theirs[DUMP](name, tensor, *args, **options)

        if not isinstance(filename, str):  # ttnn refuses it
            return write(filename)
        if getattr(tensor, "tensor_id", None) in _flattened:
            warn_of_flattened_file(filename)
        provenance = _provenance(tensor)
        if provenance is None:
            warm_start.require_no_placeholder(filename, lambda: from_ttnn(ttnn.from_device(tensor)))
        folder = os.path.dirname(filename)
        with activity.writing_file(filename), warm_start.adding_no_marker(folder):
            if has_several_hosts(ttnn) and ttnn.DumpTensorMode.LOCAL not in (*args, *options.values()):
                return _dump_together(ttnn, filename, write)
            sweep_now_and_then(folder)
            return complete_atomically(filename, write, lambda written: _trailer_for(written, provenance))

    @functools.wraps(theirs[LOAD])
    def load(file_name: Any, device: Any = None, **options: Any) -> Any:
        tensor = None
        if isinstance(file_name, str):
            with activity.using_file(file_name):
                tensor = _checked_copy(ttnn, file_name, device)
        if tensor is None or options:
            return theirs[LOAD](file_name, device, **options)
        return tensor if device is None else tensor.to(device, tensor.memory_config())

    return {DUMP: dump, LOAD: load}


def remember_trace(tensor: Any, trace: Trace) -> None:
    """Note what a fresh tensor of ttnn's was made from, in case it is dumped."""
    if hasattr(tensor, "tensor_id"):
        _made[tensor.tensor_id] = _Made(trace, _checksum_of(tensor))


def remember_losses(ours: Tensor, tensor: Any) -> None:
    """Note if `ours`, from which ttnn's `tensor` was made, lost values in its conversion."""
    if hasattr(tensor, "tensor_id") and are_flattened(host_storage(ours).distinct()):
        _flattened.add(tensor.tensor_id)


def _provenance(tensor: Any) -> Provenance | None:
    made = _made.get(getattr(tensor, "tensor_id", -1))
    if made is None:
        return None
    is_intact = made.checksum is not None and made.checksum == _checksum_of(tensor)
    return (made.trace if is_intact else made.trace._replace(untraced=True)).provenance()


def _checksum_of(tensor: Any) -> bytes | None:
    try:
        return Trailer.of(stored.data for stored in host_storage(from_ttnn(tensor)).distinct()).checksum
    except Error:  # it is on a device
        return None


@guarded()
def _trailer_for(path: str, provenance: Provenance | None) -> bytes:
    return Trailer.of([map_file(path).data], provenance).encode()


def _dump_together(ttnn: Any, path: str, write: Callable[[str], None]) -> None:
    """The hosts write one file, under its true name. The first of them then replaces it by one with a trailer."""
    write(path)
    if int(ttnn.distributed_context_get_rank()) == 0:
        with guarded():
            write_atomically(path, [map_file(path).data, _trailer_for(path, None)])


def _checked_copy(ttnn: Any, path: str, device: Any) -> Any:
    """Return the tensor in a sound file, or None if ttnn must load that by itself."""
    try:
        file = read_checked(path)
    except FormatError:
        if _is_for_ttnn_to_judge(path):
            return None
        raise
    if device is not None or file.provenance is not None:
        require_chips(ttnn, device, tensor_from(file))
    if not has_several_hosts(ttnn):  # each of which takes only its own shards
        with contextlib.suppress(RuntimeError, AttributeError):  # either library's, or a later ttnn's other names
            start = file.payload_start
            return hand_over(ttnn, [file.data[:start].data, file.data[start : start + file.header.payload_size].data])
    return None


def require_chips(ttnn: Any, device: Any, tensor: Tensor) -> None:
    """Refuse a tensor whose file was made for other chips than `device`'s.

    With no device, the machine's chips count, since we do not see where ttnn sends the tensor later.
    """

    def suits(board: Board) -> bool:
        if isinstance(device, ttnn.MeshDevice):
            return (board.arch.name, board.dram_banks) == (device.arch().name, device.dram_grid_size().x)
        try:
            arch, cluster = ttnn.get_arch_name(), ttnn.cluster.get_cluster_type()
        except RuntimeError:  # there are no chips
            return True
        # Of the boards of one architecture, only the p100 has fewer banks.
        return (board.arch.name.lower(), board.name == "p100") == (arch, cluster.name == "P100")

    require_same_chips(host_storage(tensor).distinct(), suits)
    if isinstance(device, ttnn.MeshDevice):  # for the manifest
        chips = device.get_num_devices()
        activity.note("device", arch=device.arch().name, dram_banks=device.dram_grid_size().x, chips=chips)


@guarded()
def _is_for_ttnn_to_judge(path: str) -> bool:
    """A later ttnn may write headers that we cannot read. Their checksum is tested all the same."""
    data = map_file(path).data
    if trailer := find_trailer(data):
        return trailer.matches([data[: trailer.body_size]])
    try:
        read_header(data)
    except FormatError:
        return True
    return False
