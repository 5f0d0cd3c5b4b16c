"""The runtime's set-up calls. With no kernel to run, they give handles that do nothing and take no memory."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import tt_tensor
from tt_tensor import BufferType, CoreRangeSet, MeshCoordinate, MeshCoordinateRange, MeshDevice, MeshShape, QueueId
from tt_tensor.arguments import as_int, as_items, expect, named
from tt_tensor.device.mesh_device import as_device, buffers_of, check_open, is_open
from tt_tensor.standin import enums

__all__ = [
    "BufferPageInfo",
    "ClearDefaultDevice",
    "GetDefaultDevice",
    "MeshDeviceView",
    "MeshEvent",
    "Rank",
    "SetDefaultDevice",
    "Size",
    "SubDevice",
    "SubDeviceId",
    "SubDeviceManagerId",
    "command_queue",
    "create_global_circular_buffer",
    "create_global_semaphore",
    "distributed_context_allgather_int",
    "distributed_context_get_rank",
    "distributed_context_get_size",
    "distributed_context_is_initialized",
    "distributed_context_world_rank",
    "distributed_context_world_size",
    "get_buffer_pages",
    "get_current_command_queue_id_for_thread",
    "get_fabric_config",
    "global_circular_buffer",
    "global_semaphore",
    "is_trace_capture_active",
    "record_event",
    "reset_global_semaphore_value",
    "set_fabric_config",
    "synchronize_device",
]

# These only wait, switch something that has no work here, or tell a profiler.
IDLE_FUNCTIONS = frozenset(
    {
        "wait_for_event",
        "event_synchronize",
        "ClearKernelCache",
        "dump_stack_trace_on_segfault",
        "EnableMemoryReports",
        "DisableMemoryReports",
        "dump_device_memory_state",
        "DumpDeviceMemoryState",
        "ReadDeviceProfiler",
        "start_tracy_zone",
        "stop_tracy_zone",
        "tracy_message",
        "tracy_frame",
        "set_printoptions",
        "attach_golden_function",
        "init_distributed_context",
        "distributed_context_barrier",
    }
)
_IDLE_METHODS = (
    "enable_program_cache",
    "clear_program_cache",
    "disable_and_clear_program_cache",
    "set_program_cache_misses_allowed",
    "quiesce_devices",
    "load_sub_device_manager",
    "clear_loaded_sub_device_manager",
    "remove_sub_device_manager",
    "set_sub_device_stall_group",
    "reset_sub_device_stall_group",
)

_queue: ContextVar[QueueId | None] = ContextVar("queue", default=None)
_default_device: MeshDevice | None = None
_fabric_config = enums.FabricConfig.DISABLED


def do_nothing(*args: object, **kwargs: object) -> None:
    pass


class global_semaphore:
    __slots__ = ()


class global_circular_buffer:
    __slots__ = ("_size",)

    def __init__(self, size: int) -> None:
        self._size = size

    def size(self) -> int:
        return self._size


class MeshEvent:
    __slots__ = ()


class SubDeviceManagerId:
    __slots__ = ()


class SubDevice:
    __slots__ = ()

    @named
    def __init__(self, cores: Sequence[CoreRangeSet]) -> None:
        for each in as_items(cores, "cores"):
            expect(each, CoreRangeSet, "each entry of cores")


@dataclass(frozen=True)
class SubDeviceId:
    id: int

    def __repr__(self) -> str:
        return f"SubDeviceId({self.id})"


@named
def create_global_semaphore(
    mesh_device: MeshDevice, cores: CoreRangeSet, initial_value: int, buffer_type: BufferType = BufferType.L1
) -> global_semaphore:
    check_open(mesh_device)
    expect(cores, CoreRangeSet, "cores")
    as_int(initial_value, "initial_value")
    expect(buffer_type, BufferType, "buffer_type")
    return global_semaphore()


@named
def reset_global_semaphore_value(global_semaphore: global_semaphore, reset_value: int) -> None:
    as_int(reset_value, "reset_value")


@named
def create_global_circular_buffer(
    mesh_device: MeshDevice, sender_receiver_core_mapping: object, size: int, buffer_type: BufferType = BufferType.L1
) -> global_circular_buffer:
    check_open(mesh_device)
    return global_circular_buffer(as_int(size, "size"))


@named
def synchronize_device(
    device: MeshDevice, *queue: Any, sub_device_ids: Sequence[SubDeviceId] = (), **queue_by_name: Any
) -> None:
    tt_tensor.synchronize_device(device, *queue[:1], **queue_by_name)


@named
def record_event(
    mesh_device: MeshDevice, cq_id: Any = None, sub_device_ids: Sequence[SubDeviceId] = (), device_range: object = None
) -> MeshEvent:
    tt_tensor.synchronize_device(mesh_device, cq_id)
    return MeshEvent()


@contextlib.contextmanager
def command_queue(cq_id: int | QueueId) -> Iterator[None]:
    token = _queue.set(cq_id if isinstance(cq_id, QueueId) else QueueId(cq_id))
    try:
        yield
    finally:
        _queue.reset(token)


def get_current_command_queue_id_for_thread() -> QueueId:
    return _queue.get() or QueueId(0)


@dataclass(frozen=True)
class BufferPageInfo:
    """It names no core, as Metal shuffles the L1 banks and the emulation does not."""

    device_id: int
    address: int
    buffer_type: BufferType
    page_index: int
    page_address: int
    page_size: int


@named
def get_buffer_pages(devices: MeshDevice | Sequence[MeshDevice]) -> list[BufferPageInfo]:
    """As in ttnn, these are the pages in L1 only."""
    meshes = devices if isinstance(devices, Sequence) else [devices]
    return [
        BufferPageInfo(mesh.id(), buffer.address(), buffer.buffer_type(), page.index, page.address, buffer.page_size())
        for mesh in map(as_device, meshes)
        for buffer in buffers_of(mesh)
        if buffer.is_allocated() and buffer.buffer_type() is not BufferType.DRAM
        for page in buffer.pages()
    ]


def is_trace_capture_active(device: MeshDevice) -> bool:
    return False


@named
def set_fabric_config(config: Any, *args: object, **kwargs: object) -> None:
    global _fabric_config
    _fabric_config = expect(config, enums.FabricConfig, "config")


def get_fabric_config() -> Any:
    return _fabric_config


@named
def SetDefaultDevice(device: MeshDevice | None) -> None:
    global _default_device
    _default_device = None if device is None else as_device(device)


def ClearDefaultDevice() -> None:
    SetDefaultDevice(None)


def GetDefaultDevice() -> MeshDevice | None:
    return _default_device if _default_device is not None and is_open(_default_device) else None


# The distributed context, in which this process is alone.


@dataclass(frozen=True, order=True)
class _Number:
    """As in ttnn, it equals no plain integer."""

    _value: int

    def __int__(self) -> int:
        return self._value

    def __str__(self) -> str:
        return str(self._value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._value})"


class Rank(_Number):
    pass


class Size(_Number):
    pass


def distributed_context_is_initialized() -> bool:
    return True


def distributed_context_get_rank() -> Rank:
    return Rank(0)


def distributed_context_get_size() -> Size:
    return Size(1)


@named
def distributed_context_allgather_int(value: int) -> list[int]:
    return [as_int(value, "value", -(2**31))]


distributed_context_world_rank = distributed_context_get_rank
distributed_context_world_size = distributed_context_get_size


class MeshDeviceView:
    """Which chips of a mesh belong to this process: all of them."""

    def __init__(self, mesh: MeshDevice) -> None:
        self._mesh = mesh

    def shape(self) -> MeshShape:
        return self._mesh.shape

    def num_devices(self) -> int:
        return self._mesh.get_num_devices()

    def get_local_mesh_coord_range(self) -> MeshCoordinateRange:
        return MeshCoordinateRange(self._mesh.shape)

    @named
    def is_local(self, coord: MeshCoordinate) -> bool:
        self._mesh.get_device_id(expect(coord, MeshCoordinate, "coord"))  # refuses one outside the mesh
        return True


def _create_sub_device_manager(
    self: MeshDevice, sub_devices: Sequence[SubDevice], local_l1_size: int
) -> SubDeviceManagerId:
    return SubDeviceManagerId()


DEVICE_METHODS: dict[str, object] = {
    **dict.fromkeys(_IDLE_METHODS, do_nothing),
    "create_sub_device_manager": _create_sub_device_manager,
    "get_view": lambda self: MeshDeviceView(self),
    "num_program_cache_entries": lambda self: 0,
}
