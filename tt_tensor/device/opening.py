"""Opening and closing devices. Each opening gets a board of its own, with nothing in its memory."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tt_tensor.arguments import as_device_number, as_ints, named, show
from tt_tensor.device.allocator import Regions
from tt_tensor.device.boards import BOARDS, Board, board_named, smallest_board_for
from tt_tensor.device.mesh_device import MeshDevice, as_device, chips_within
from tt_tensor.device.queues import MAX_QUEUES, Queue, queued
from tt_tensor.errors import DeviceError
from tt_tensor.spec import MeshCoordinate, MeshShape
from tt_tensor.spec.mesh import as_mesh_shape

_MOST_CHIPS = max(board.chips for board in BOARDS.values())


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
    shape = as_mesh_shape(mesh_shape if mesh_shape is not None else given.mesh if given else (1, 1))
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
    as_device(device)._check_open()
    device._check_queue(cq_id)
