"""Allocating a device's memory, and asking how much is left."""

from typing import overload

from tt_tensor.arguments import as_device_number, named
from tt_tensor.device.allocator import MemoryView
from tt_tensor.device.buffer import MeshBuffer
from tt_tensor.device.mesh_device import MeshDevice, as_device
from tt_tensor.device.paging import interleaved, paging_of
from tt_tensor.errors import DeviceError
from tt_tensor.spec import BufferType, TensorSpec


@overload
def allocate_buffer(device: MeshDevice, spec: TensorSpec) -> MeshBuffer: ...
@overload
def allocate_buffer(
    device: MeshDevice, *, num_pages: int, page_size: int, buffer_type: BufferType = ...
) -> MeshBuffer: ...
@named
def allocate_buffer(
    device: MeshDevice,
    spec: TensorSpec | None = None,
    *,
    num_pages: int | None = None,
    page_size: int | None = None,
    buffer_type: BufferType | None = None,
) -> MeshBuffer:
    """Return a buffer laid out as `spec` says, or one of interleaved pages, by default in DRAM.

    >>> buffer = tt.allocate_buffer(tt.open_device(0), num_pages=3, page_size=2)
    >>> buffer.write(b"aabbcc")
    >>> buffer.read(first_page=1).tobytes()
    b'bbcc'
    """
    board = as_device(device)._board
    if spec is not None:
        if not isinstance(spec, TensorSpec) or any(given is not None for given in (num_pages, page_size, buffer_type)):
            raise DeviceError("pass a TensorSpec alone, or else num_pages and page_size by keyword")
        return buffer_for(device, spec)
    size, count = as_device_number(page_size, "page_size", 1), as_device_number(num_pages, "num_pages")
    paging = interleaved(board, BufferType.DRAM if buffer_type is None else buffer_type, size, count)
    return MeshBuffer(device, paging)


def buffer_for(device: MeshDevice, spec: TensorSpec) -> MeshBuffer:
    return MeshBuffer(device, paging_of(device._board, spec))


@named
def get_memory_view(device: MeshDevice, buffer_type: BufferType) -> MemoryView:
    """Return the use of one region. All the chips of a mesh, and all the banks of a region, have the same.

    >>> tt.get_memory_view(tt.open_device(0), tt.BufferType.L1).total_bytes_free_per_bank
    1393312
    """
    return as_device(device)._allocator(buffer_type).view()
