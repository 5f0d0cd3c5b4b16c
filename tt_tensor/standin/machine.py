"""The chosen board: what ttnn answers about it, and opening its chips."""

import contextlib
import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Any

import tt_tensor
from tt_tensor import Arch, BufferType, DeviceError, MeshCoordinate, MeshDevice, MeshShape
from tt_tensor.arguments import as_device_number, expect, named
from tt_tensor.device.boards import BOARDS, Board, board_named
from tt_tensor.device.mesh_device import allocator_of, next_device_id
from tt_tensor.standin import enums
from tt_tensor.standin.table import ANSWERS

__all__ = [
    "CloseDevice",
    "CloseDevices",
    "CreateDevice",
    "CreateDevices",
    "DispatchCoreConfig",
    "GetNumAvailableDevices",
    "GetNumPCIeDevices",
    "GetPCIeDeviceID",
    "SystemMeshDescriptor",
    "create_mesh_device",
    "get_allocator_base_address",
    "get_arch_name",
    "get_cluster_type",
    "get_device_ids",
    "get_dram_alignment",
    "get_l1_alignment",
    "get_max_worker_l1_unreserved_size",
    "get_num_devices",
    "get_num_pcie_devices",
    "get_pcie_device_ids",
    "is_blackhole",
    "is_wormhole_b0",
    "manage_device",
    "open_device",
    "open_mesh_device",
    "using_distributed_env",
]

# Dispatching from workers costs a row or a column of them. These are the grids of ttnn's core descriptors.
_TWO_ROWS_HARVESTED = {"WORKER ROW": (8, 7), "WORKER COL": (7, 8), "ETH ROW": (8, 8)}
_WORMHOLE_GRIDS = {
    "n150": {"WORKER ROW": (8, 8), "WORKER COL": (7, 9), "ETH ROW": (8, 8)},
    "n300": _TWO_ROWS_HARVESTED,
    "t3k": _TWO_ROWS_HARVESTED,
    "galaxy": {"WORKER ROW": (8, 9), "WORKER COL": (7, 10), "ETH ROW": (8, 10)},
}

_board = BOARDS["n150"]


def choose_board(name: str) -> None:
    global _board
    _board = _as_found(name)


def _as_found(name: str) -> Board:
    """ttnn finds the two chips of an n300 as a column, where tt_tensor opens a row."""
    board = board_named(name)
    rows, columns = map(int, str(ANSWERS[name]["mesh"]).split("x"))
    return dataclasses.replace(board, mesh=(rows, columns))


def get_arch_name() -> str:
    return _board.arch.name.lower()


def is_wormhole_b0(device: MeshDevice | None = None) -> bool:
    return (_board.arch if device is None else device.arch()) is Arch.WORMHOLE_B0


def is_blackhole(device: MeshDevice | None = None) -> bool:
    return (_board.arch if device is None else device.arch()) is Arch.BLACKHOLE


def get_cluster_type() -> Any:
    return enums.ClusterType[ANSWERS[_board.name]["cluster_type"]]


def get_num_devices() -> int:
    return _board.chips


def get_num_pcie_devices() -> int:
    return int(ANSWERS[_board.name]["pcie_devices"])


def get_device_ids() -> list[int]:
    return list(range(get_num_devices()))


def get_pcie_device_ids() -> list[int]:
    return list(range(get_num_pcie_devices()))


@named
def GetPCIeDeviceID(device_id: int) -> int:
    """The chip through which the host reaches this one."""
    return as_device_number(device_id, "device_id", 0, _board.chips - 1) % get_num_pcie_devices()


def get_dram_alignment() -> int:
    return _board.dram.alignment


def get_l1_alignment() -> int:
    return _board.l1.alignment


def get_max_worker_l1_unreserved_size() -> int:
    return int(ANSWERS[_board.name]["unreserved_l1"])


@named
def get_allocator_base_address(device: MeshDevice, buffer_type: BufferType) -> int:
    return allocator_of(device, buffer_type).base


def using_distributed_env() -> bool:
    return False


class SystemMeshDescriptor:
    """The board as one mesh, all of it on this host."""

    def shape(self) -> MeshShape:
        return MeshShape(*_board.mesh)

    local_shape = shape

    def all_local(self) -> bool:
        return True


class DispatchCoreConfig:
    """Which cores hand out the work. What is left out is the chosen board's default."""

    __slots__ = ("axis", "type")

    @named
    def __init__(self, type: Any = None, axis: Any = None, fabric_tensix_config: Any = None) -> None:
        kinds = enums.DispatchCoreType
        axes = enums.DispatchCoreAxis
        usual = ANSWERS[_board.name]
        multiplexed = fabric_tensix_config is enums.FabricTensixConfig.MUX
        if type is None:
            type = kinds.WORKER if axis is axes.COL else kinds[usual["dispatch_type"]]
        if axis is None:
            axis = axes.ROW if multiplexed else axes[usual["dispatch_axis"]]
        elif axis is axes.COL and type is kinds.ETH:
            raise DeviceError("Ethernet cores cannot dispatch along a column; use DispatchCoreType.WORKER")
        elif axis is axes.ROW and is_blackhole() and not multiplexed:
            raise DeviceError("Blackhole dispatches along a row only with FabricTensixConfig.MUX; use a column")
        self.type: enum.Enum = expect(type, kinds, "type")
        self.axis: enum.Enum = expect(axis, axes, "axis")


def _as_dispatched(board: Board, config: DispatchCoreConfig | None) -> Board:
    if config is None:
        return board
    choice = f"{expect(config, DispatchCoreConfig, 'dispatch_core_config').type.name} {config.axis.name}"
    x, y = board.compute_grid
    blackhole_grids = {"WORKER COL": (x, y), "WORKER ROW": (x + 1, y - 1), "ETH COL": (x + 1, y)}
    grids = _WORMHOLE_GRIDS.get(board.name, blackhole_grids)
    if choice not in grids:
        raise DeviceError(f"{board.name} cannot dispatch as {choice}; choose one of {', '.join(grids)}")
    return dataclasses.replace(board, compute_grid=grids[choice])


@named
def open_mesh_device(
    mesh_shape: MeshShape | None = None,
    l1_small_size: int = 0,
    trace_region_size: int = 0,
    num_command_queues: int = 1,
    dispatch_core_config: DispatchCoreConfig | None = None,
    offset: MeshCoordinate | None = None,
    physical_device_ids: Sequence[int] = (),
    worker_l1_size: int = 0,
    *,
    board: str | None = None,
) -> MeshDevice:
    """Open a mesh on `board`, by default the chosen one."""
    chosen = _as_dispatched(_board if board is None else _as_found(board), dispatch_core_config)
    return tt_tensor.open_mesh_device(
        mesh_shape,
        l1_small_size=l1_small_size,
        trace_region_size=trace_region_size,
        num_command_queues=num_command_queues,
        offset=offset,
        physical_device_ids=physical_device_ids,
        worker_l1_size=worker_l1_size,
        board=chosen,
    )


def _open_each(chips: Sequence[int], **options: Any) -> dict[int, MeshDevice]:
    next_device_id()  # ttnn opens a mesh around them first, and loaders put a device's id in file names
    return {chip: open_mesh_device(MeshShape(1, 1), physical_device_ids=[chip], **options) for chip in chips}


@named
def open_device(device_id: int, **options: Any) -> MeshDevice:
    chip = as_device_number(device_id, "device_id")
    return _open_each([chip], **options)[chip]


@named
def CreateDevices(
    device_ids: Sequence[int],
    num_command_queues: int = 1,
    l1_small_size: int = 0,
    trace_region_size: int = 0,
    dispatch_core_config: DispatchCoreConfig | None = None,
    *,
    worker_l1_size: int = 0,
) -> dict[int, MeshDevice]:
    return _open_each(
        device_ids,
        num_command_queues=num_command_queues,
        l1_small_size=l1_small_size,
        trace_region_size=trace_region_size,
        dispatch_core_config=dispatch_core_config,
        worker_l1_size=worker_l1_size,
    )


@named
def CreateDevice(device_id: int, *args: Any, **kwargs: Any) -> MeshDevice:
    return CreateDevices([device_id], *args, **kwargs)[device_id]


def CloseDevices(devices: dict[int, MeshDevice]) -> None:
    for device in devices.values():
        tt_tensor.close_device(device)


@contextlib.contextmanager
def _closing(device: MeshDevice) -> Iterator[MeshDevice]:
    try:
        yield device
    finally:
        tt_tensor.close_mesh_device(device)


def create_mesh_device(*args: Any, **kwargs: Any) -> contextlib.AbstractContextManager[MeshDevice]:
    return _closing(open_mesh_device(*args, **kwargs))


def manage_device(device_id: int, **options: Any) -> contextlib.AbstractContextManager[MeshDevice]:
    return _closing(open_device(device_id, **options))


GetNumAvailableDevices = get_num_devices
GetNumPCIeDevices = get_num_pcie_devices
CloseDevice = tt_tensor.close_device
