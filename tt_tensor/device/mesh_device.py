"""A mesh of chips that allocate in lock-step: the class, the library's ways to look inside one, opening and closing."""

from __future__ import annotations

import contextlib
import itertools
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tt_tensor import activity
from tt_tensor.arguments import as_device_number, as_ints, named, show
from tt_tensor.device.allocator import Allocator, Regions
from tt_tensor.device.boards import BOARDS, Arch, Board, board_named, smallest_board_for
from tt_tensor.device.images import Bytes
from tt_tensor.device.pages import Bank
from tt_tensor.device.queues import MAX_QUEUES, Queue, TransferStats, check_queue, queued
from tt_tensor.errors import DeviceError
from tt_tensor.lock import LOCK
from tt_tensor.spec import BufferType, CoreCoord, CoreGrid, MeshCoordinate, MeshCoordinateRange, MeshShape
from tt_tensor.spec.cores import as_core
from tt_tensor.spec.mesh import as_mesh_shape

_MOST_CHIPS = max(board.chips for board in BOARDS.values())
_ids = itertools.count()


class MeshDevice:
    """An emulation of the memory of some Tenstorrent chips. Get one from `open_device` or `open_mesh_device`.

    Pages start at multiples of 16 bytes in L1, and in DRAM of 32 on Wormhole and 64 on Blackhole. A shard at a tensor's
    edge takes as much room as a full one. A buffer never moves, and is freed with the last tensor on it.

    A transfer is complete when it returns, so every queue keeps its order. Any thread may use a device, and a forked
    child gets a copy of it. `transfer_stats` counts only the bytes that cross to or from the host, so ops on device
    tensors add nothing. Only an empty mesh can `reshape`.
    """

    def __init__(
        self, regions: Regions, shape: MeshShape, chips: Sequence[int], queues: int, parent: MeshDevice | None = None
    ) -> None:
        self._regions = regions
        self._board = regions.board
        self._queues = queues
        self._parent = parent
        self._allocators = regions.allocators()
        self._arrange(shape, chips)
        self._id = next_device_id()
        self._open = True
        self._submeshes: list[MeshDevice] = []
        self._buffers: weakref.WeakSet[Any] = weakref.WeakSet()  # each MeshBuffer adds itself
        self._bytes_written = self._bytes_read = 0
        self._note_dram()

    @property
    def shape(self) -> MeshShape:
        return self._shape

    @property
    def board(self) -> str:
        """The name of the emulated board, such as "t3k"."""
        return self._board.name

    @property
    def core_grid(self) -> CoreGrid:
        x, y = self._board.compute_grid
        return CoreGrid(x=x, y=y)

    def id(self) -> int:
        """Return a number that no other mesh of this process has."""
        return self._id

    def arch(self) -> Arch:
        return self._board.arch

    def compute_with_storage_grid_size(self) -> CoreCoord:
        return CoreCoord(*self._board.compute_grid)

    def dram_grid_size(self) -> CoreCoord:
        return CoreCoord(self._board.dram_banks, 1)

    def get_num_devices(self) -> int:
        return len(self._chips)

    def get_device_ids(self) -> list[int]:
        """Return the chips' numbers on the board, row by row of this mesh."""
        return list(self._chips.values())

    @named
    def get_device_id(self, coord: MeshCoordinate) -> int:
        return self._chip_at(coord)

    def transfer_stats(self) -> TransferStats:
        """Return the bytes moved between the host and this mesh so far. A submesh keeps its own count."""
        with LOCK:
            return TransferStats(self._bytes_written, self._bytes_read)

    @named
    def create_submesh(self, submesh_shape: MeshShape, offset: MeshCoordinate | None = None) -> MeshDevice:
        """Return a mesh of some of these chips. As in Metal, its allocator starts empty and knows nothing of ours."""
        shape = as_mesh_shape(submesh_shape)
        with LOCK:
            check_open(self)
            chips = chips_within(self.get_device_ids(), list(self._shape), list(shape), offset)
            self._submeshes.append(MeshDevice(self._regions, shape, chips, self._queues, self))
            return self._submeshes[-1]

    @named
    def create_submeshes(self, submesh_shape: MeshShape) -> list[MeshDevice]:
        """Cut the mesh into equal submeshes, and return them row by row."""
        sizes = list(self._shape)
        steps = list(as_mesh_shape(submesh_shape))
        if len(sizes) != len(steps) or any(size % step for size, step in zip(sizes, steps, strict=True)):
            raise DeviceError(f"{steps} does not divide the mesh {sizes}; use a shape that does")
        corners = itertools.product(*(range(0, size, step) for size, step in zip(sizes, steps, strict=True)))
        return [self.create_submesh(submesh_shape, MeshCoordinate(list(corner))) for corner in corners]

    def get_submeshes(self) -> list[MeshDevice]:
        return list(self._submeshes)

    @named
    def reshape(self, new_shape: MeshShape) -> None:
        """Arrange the same chips, in the same order, as `new_shape`. The mesh must hold no buffers."""
        shape = as_mesh_shape(new_shape)
        with LOCK:
            check_open(self)
            if math.prod(shape) != len(self._chips) or not self._board.holds(list(shape)):
                raise DeviceError(
                    f"the {len(self._chips)} chips of {self!r} cannot form {list(shape)}; keep their number, "
                    "in a line or a rectangle that fits the board"
                )
            if self._buffers and shape != self._shape:
                raise DeviceError(f"{self!r} holds buffers, which would lose their place; free them first")
            self._arrange(shape, self.get_device_ids())

    @named
    def read_bank(self, bank: int, address: int, size: int, *, coord: MeshCoordinate | None = None) -> Bytes:
        """Return a copy of raw bytes of a DRAM bank. A mesh of several chips needs `coord`."""
        bank = as_device_number(bank, "bank", 0, self._board.dram_banks - 1)
        return self._peek(True, (bank, 0), address, size, coord)

    @named
    def read_core(self, core: CoreCoord, address: int, size: int, *, coord: MeshCoordinate | None = None) -> Bytes:
        """Return a copy of raw bytes of a core's L1. A mesh of several chips needs `coord`."""
        width, height = self._board.compute_grid
        core = as_core(core, "core")
        if core.x >= width or core.y >= height:
            raise DeviceError(f"got {core!r}; pass a CoreCoord from (0, 0) to ({width - 1}, {height - 1})")
        return self._peek(False, (core.x, core.y), address, size, coord)

    def __repr__(self) -> str:
        return f"MeshDevice({'x'.join(map(str, self._shape))} grid, {len(self._chips)} devices)"

    def __reduce__(self) -> NoReturn:
        raise DeviceError(f"{self!r} cannot be pickled; pass its shape, and open a device in the other process")

    def __deepcopy__(self, memo: object) -> MeshDevice:
        return self

    def __copy__(self) -> MeshDevice:
        return self

    def _arrange(self, shape: MeshShape, chips: Sequence[int]) -> None:
        self._shape = shape
        self._chips = dict(zip(MeshCoordinateRange(shape), chips, strict=True))

    def _close(self) -> None:
        with LOCK:
            for submesh in self.get_submeshes():
                submesh._close()
            for buffer in list(self._buffers):
                buffer.deallocate()
            if self._open and self._parent is not None:
                self._parent._submeshes.remove(self)
            self._open = False

    def _chip_at(self, coord: MeshCoordinate | None) -> int:
        if coord is None and len(self._chips) == 1:
            return self.get_device_ids()[0]
        at = MeshCoordinate(list(coord)) if isinstance(coord, tuple | list) else coord
        if not isinstance(at, MeshCoordinate) or at not in self._chips:
            raise DeviceError(f"coord is {show(coord)}; pass a MeshCoordinate within {list(self._shape)}")
        return self._chips[at]

    def _note_dram(self) -> None:
        """A chip holds the buffers of every mesh that it is part of."""
        if not activity.is_watched():
            return
        banks = self._board.dram_banks
        used = dict.fromkeys(self._chips.values(), 0)
        for mesh in self._family():
            per_bank = mesh._allocators[BufferType.DRAM].view().total_bytes_allocated_per_bank
            for chip in used.keys() & mesh._chips.values():
                used[chip] += per_bank * banks
        activity.note_dram(used, self._allocators[BufferType.DRAM].size * banks)

    def _family(self) -> Iterator[MeshDevice]:
        """Every open mesh of this board."""
        return self._descendants() if self._parent is None else self._parent._family()

    def _descendants(self) -> Iterator[MeshDevice]:
        yield self
        for submesh in self.get_submeshes():
            yield from submesh._descendants()

    def _peek(self, in_dram: bool, bank: Bank, address: int, size: int, coord: MeshCoordinate | None) -> Bytes:
        top = (self._board.dram if in_dram else self._board.l1).top
        address = as_device_number(address, "address", 0, top)
        found = np.zeros(as_device_number(size, "size", 0, top - address), np.uint8)
        chip = self._chip_at(coord)
        with LOCK:
            check_open(self)
            for buffer in [buffer for mesh in self._family() for buffer in mesh._buffers]:
                buffer._overlay(chip, in_dram, bank, address, found)
            self._bytes_read += found.size
        return found


def chips_within(
    chips: Sequence[int], outer: Sequence[int], inner: Sequence[int], offset: MeshCoordinate | None
) -> list[int]:
    """Of `chips` arranged as `outer`, those in the box of shape `inner` at `offset`."""
    corner = [0] * len(outer) if offset is None else list(MeshCoordinate(offset))
    fits = len(inner) == len(corner) == len(outer) and all(
        size <= room - start for size, start, room in zip(inner, corner, outer, strict=True)
    )
    if not fits:
        raise DeviceError(
            f"a mesh of {list(inner)} at {corner} does not fit in {list(outer)}; use a smaller shape or offset"
        )
    box = tuple(slice(start, start + size) for start, size in zip(corner, inner, strict=True))
    return [int(chip) for chip in np.reshape(chips, outer)[box].flat]


def as_device(value: object) -> MeshDevice:
    if not isinstance(value, MeshDevice):
        raise DeviceError(f"expected a device, got {show(value)}; get one from open_device or open_mesh_device")
    return value


def is_open(device: MeshDevice) -> bool:
    return device._open


def check_open(device: MeshDevice) -> None:
    """Refuse what is no device, or a device that is closed."""
    if not as_device(device)._open:
        raise DeviceError(f"{device!r} is closed, and what it held is gone; open a device again")


def board_of(device: MeshDevice) -> Board:
    return device._board


def chips_of(device: MeshDevice) -> Mapping[MeshCoordinate, int]:
    """Return the number on the board of the chip at each coordinate, row by row."""
    return device._chips


def allocators_of(device: MeshDevice) -> Mapping[BufferType, Allocator]:
    """Return the allocator of each region of an open device."""
    check_open(device)
    return device._allocators


def allocator_of(device: MeshDevice, region: BufferType) -> Allocator:
    """Return the allocator of one region of an open device, and refuse a region that it lacks."""
    allocators = allocators_of(device)
    if not isinstance(region, BufferType) or region not in allocators:
        raise DeviceError(f"the device has no region {show(region)}; use BufferType.DRAM, L1 or L1_SMALL")
    return allocators[region]


def buffers_of(device: MeshDevice) -> list[Any]:
    """Return each `MeshBuffer` that is allocated on this mesh, without those of its submeshes."""
    return list(device._buffers)


def next_device_id() -> int:
    """Use up, and return, the number that the next mesh would have as its `id()`."""
    return next(_ids)


@named
def open_mesh_device(
    mesh_shape: MeshShape | None = None,
    l1_small_size: int = 0,
    trace_region_size: int = 0,
    num_command_queues: int = 1,
    dispatch_core_config: None = None,
    offset: MeshCoordinate | None = None,
    physical_device_ids: Sequence[int] = (),
    worker_l1_size: int = 0,
    *,
    board: str | Board | None = None,
) -> MeshDevice:
    """Open an emulated mesh on `board`, by default the smallest Wormhole board that holds it.

    With no `mesh_shape`, open the whole board.

    A mesh fits if it is a line of chips, or a rectangle within the board either way round.

    - `l1_small_size` sets the top of each core's L1 aside as `L1_SMALL`, which takes sharded buffers only.
    - `trace_region_size` is taken from DRAM, spread over its banks.
    - `worker_l1_size` shrinks L1 to that size.
    - `num_command_queues` is 1 or 2.
    - `offset` and `physical_device_ids` choose the chips.

    >>> tt.open_mesh_device(tt.MeshShape(1, 4)).board
    't3k'
    """
    if dispatch_core_config is not None:
        raise DeviceError(
            f"got the dispatch_core_config {show(dispatch_core_config)}, but only the default is emulated; leave it out"
        )
    given = board if isinstance(board, Board | None) else board_named(board)
    default_shape = given.mesh if given else (1, 1)
    shape = as_mesh_shape(default_shape if mesh_shape is None else mesh_shape)
    ids = as_ints(physical_device_ids, "physical_device_ids", 0, _MOST_CHIPS)
    chosen = given or smallest_board_for(shape, offset=None if offset is None else MeshCoordinate(offset), ids=ids)
    regions = Regions(
        chosen,
        as_device_number(l1_small_size, "l1_small_size"),
        as_device_number(trace_region_size, "trace_region_size"),
        as_device_number(worker_l1_size, "worker_l1_size"),
    )
    queues = as_device_number(num_command_queues, "num_command_queues", 1, MAX_QUEUES)
    return MeshDevice(regions, shape, _choose_chips(chosen, shape, offset, ids), queues)


def _choose_chips(board: Board, shape: MeshShape, offset: MeshCoordinate | None, ids: Sequence[int]) -> Sequence[int]:
    if not board.holds(shape):
        raise DeviceError(
            f"the mesh {list(shape)} does not fit {board.name}, whose chips form {list(board.mesh)}; use a "
            "larger board, or leave board out"
        )
    if ids:
        if not len(ids) == len(set(ids)) == math.prod(shape) or max(ids) >= board.chips:
            raise DeviceError(
                f"cannot open the chips {list(ids)} of {board.name}; name {math.prod(shape)} different ones "
                f"from 0 to {board.chips - 1}"
            )
        return ids
    if offset is None and not board.covers(shape):
        return range(math.prod(shape))
    return chips_within(range(board.chips), board.mesh, shape, offset)


@named
def open_device(
    device_id: int,
    *,
    l1_small_size: int = 0,
    trace_region_size: int = 0,
    num_command_queues: int = 1,
    dispatch_core_config: None = None,
    worker_l1_size: int = 0,
    board: str | None = None,
) -> MeshDevice:
    """Open one emulated chip, as a 1x1 mesh.

    >>> tt.open_device(device_id=0, board="p150").arch()
    Arch.BLACKHOLE
    """
    chip = as_device_number(device_id, "device_id", 0, _MOST_CHIPS - 1)
    sizes = l1_small_size, trace_region_size, num_command_queues
    return open_mesh_device(MeshShape(1, 1), *sizes, dispatch_core_config, None, [chip], worker_l1_size, board=board)


@named
def close_mesh_device(mesh_device: MeshDevice) -> None:
    """Close a mesh and its submeshes, and free all that they hold. A second call does nothing."""
    as_device(mesh_device)._close()


@named
def close_device(device: MeshDevice) -> None:
    """Close a device and free all that it holds. A second call does nothing."""
    as_device(device)._close()


@contextlib.contextmanager
def create_mesh_device(*args: Any, **kwargs: Any) -> Iterator[MeshDevice]:
    """Open a mesh as `open_mesh_device` does, and close it at the end of the block."""
    mesh = open_mesh_device(*args, **kwargs)
    try:
        yield mesh
    finally:
        close_mesh_device(mesh)


@contextlib.contextmanager
def manage_device(device_id: int, **options: Any) -> Iterator[MeshDevice]:
    """Open a chip as `open_device` does, and close it at the end of the block."""
    device = open_device(device_id, **options)
    try:
        yield device
    finally:
        close_device(device)


@named
@queued
def synchronize_device(device: MeshDevice, cq_id: Queue = None) -> None:
    """Wait for a device's queues. Emulated transfers finish before they return, so this only checks its arguments."""
    check_open(device)
    check_queue(cq_id, device._queues)
