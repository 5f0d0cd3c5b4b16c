"""Pictures of tensors and memory. rich draws them: as text in a terminal, and as HTML in a notebook."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tt_tensor.api.description import as_slices, chip_slices
from tt_tensor.api.tensor import Tensor
from tt_tensor.arguments import named
from tt_tensor.core.storage import HostStorage
from tt_tensor.core.tensor import as_tt_tensor, device_storage, storage_of
from tt_tensor.device.allocator import Allocator
from tt_tensor.device.buffer import paging_in
from tt_tensor.device.mesh_device import MeshDevice, allocators_of, as_device, chips_of
from tt_tensor.device.pages import Paging
from tt_tensor.spec import MeshCoordinate, MeshCoordinateRange, MeshShape, TensorSpec

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red")
_COLUMNS = 8
_ROOMY_COLUMNS = 4
_NO_BRACKETS = str.maketrans("", "", "[]")
_SHARDS_SHOWN = 2
_MAP_WIDTH = 64


@named
def visualize_tensor(tensor: Tensor) -> None:
    """Show which slice of the whole tensor each chip holds and, on a device, which part of that each core or bank.

    A chip's slice counts within the whole tensor, and is `?` where the tensor cannot tell. A core's slice counts within
    the chip's padded tensor, with the leading dimensions folded to the rank of a shard. In a notebook, the pictures are
    HTML.
    """
    storage = storage_of(as_tt_tensor(tensor))
    title = f"{tensor.dtype.name} {tensor.layout.name}, {list(tensor.shape)} on each chip"
    if isinstance(storage, HostStorage):
        _show(title, _mesh_table(storage.mesh_shape, chip_slices(tensor, sorted(storage.shards))))
        return
    buffer = device_storage(tensor).buffer
    paging = paging_in(buffer)
    config = tensor.memory_config()
    memory = (
        f"{config.buffer_type.name} {config.memory_layout.name} at {buffer.address()}: "
        f"{paging.num_pages} pages of {paging.page_size} bytes"
    )
    contents = _shard_slices(tensor.spec, paging) if config.is_sharded() else _page_numbers(paging)
    chips = _mesh_table(storage.mesh_shape, chip_slices(tensor, storage.coords))
    _show(title, chips, memory, _bank_table(paging, contents))


@named
def visualize_mesh_device(mesh_device: MeshDevice) -> None:
    """Show which chip of the board is at each coordinate of a mesh."""
    mesh = as_device(mesh_device)
    chips = {at: f"id {chip}" for at, chip in chips_of(mesh).items()}
    _show(f"{mesh!r} on {mesh.board}", _mesh_table(mesh.shape, chips))


@named
def visualize_memory(device: MeshDevice) -> None:
    """Show each region's use and fragmentation, in bytes per bank, and a map of its addresses.

    Fragmentation is the share of the free bytes that lies outside the largest free block.
    """
    from rich import box
    from rich.table import Column, Table

    regions = [allocator for allocator in allocators_of(device).values() if allocator.size]
    figures = ("banks", "used", "free", "largest free", "fragmented")
    table = Table("region", *(Column(name, justify="right") for name in figures), box=box.SQUARE)
    for allocator in regions:
        view = allocator.view()
        used = view.total_bytes_allocated_per_bank
        free = view.total_bytes_free_per_bank
        largest = view.largest_contiguous_bytes_free_per_bank
        sizes = (f"{size:,}" for size in (view.num_banks, used, free, largest))
        table.add_row(allocator.region.name, *sizes, f"{1 - largest / free if free else 0:.0%}")
    maps = (f"{allocator.region.name:9}{_address_map(allocator)}" for allocator in regions)
    _show(f"{device!r} on {device.board}, in bytes per bank", table, *maps)


def _show(*parts: RenderableType) -> None:
    from rich.console import Console, Group

    Console(markup=False, highlight=False, emoji=False).print(Group(*parts))


def _table(cells: Sequence[tuple[str, str]], columns: int) -> Table:
    """Lay (label, content) pairs out row by row. Equal contents get the same colour."""
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    narrow = columns > _ROOMY_COLUMNS
    if narrow:  # A line for each dimension, so that eight columns fit a terminal.
        cells = [
            (label, text.replace("]\n[", "\n\n").replace(", ", "\n").translate(_NO_BRACKETS)) for label, text in cells
        ]
    colours = dict(zip(dict.fromkeys(content for _, content in cells), itertools.cycle(_COLOURS)))
    texts = [Text.assemble((label, "dim"), "\n", (content, colours[content])) for label, content in cells]
    headers = (Column(overflow="fold") for _ in range(min(columns, len(cells))))
    table = Table(*headers, box=box.SQUARE, show_header=False, show_lines=True, padding=0 if narrow else (0, 1))
    for start in range(0, len(texts), columns):
        table.add_row(*texts[start : start + columns])
    return table


def _mesh_table(mesh_shape: MeshShape, contents: Mapping[MeshCoordinate, str]) -> Table:
    cells = [(f"chip {','.join(map(str, at))}", contents.get(at, "-")) for at in MeshCoordinateRange(mesh_shape)]
    return _table(cells, min(mesh_shape[-1], _COLUMNS))


def _bank_table(paging: Paging, contents: Sequence[str]) -> Table:
    held = dict(zip(paging.banks, contents, strict=True))
    if paging.in_dram or not held:
        return _table([(f"bank {bank}", content) for (bank, _), content in sorted(held.items())], _ROOMY_COLUMNS)
    xs, ys = (range(min(axis), max(axis) + 1) for axis in zip(*held, strict=True))
    return _table([(f"x{x} y{y}", held.get((x, y), "-")) for y in ys for x in xs], len(xs))


def _shard_slices(spec: TensorSpec, paging: Paging) -> list[str]:
    """Each bank's slices of the padded tensor, whose leading dimensions are folded to the rank of a shard."""
    unit = ([1] * len(paging.shard) + list(spec.page_shape))[-len(paging.shard) :]

    def slice_of(shard: int) -> str:
        start = np.multiply(np.unravel_index(shard, paging.shards_along), paging.shard)
        size = np.minimum(paging.shard, paging.shape - start)
        return as_slices((start * unit).tolist(), (size * unit).tolist())

    def slices_in(shards: range) -> str:
        more = [f"+{len(shards) - _SHARDS_SHOWN} more"] if len(shards) > _SHARDS_SHOWN else []
        return "\n".join([*map(slice_of, shards[:_SHARDS_SHOWN]), *more])

    return [slices_in(paging.shards_in(bank)) for bank in range(len(paging.banks))]


def _page_numbers(paging: Paging) -> list[str]:
    """Each bank's pages of an interleaved buffer, written as a slice."""
    held = map(paging.shards_in, range(len(paging.banks)))
    return [f"page {pages.start}" if len(pages) == 1 else f"pages {pages.start}::{pages.step}" for pages in held]


def _address_map(allocator: Allocator) -> str:
    """A character for each equal part of a region, lowest address first: full, partly used or free."""
    edges = [allocator.base + allocator.size * part // _MAP_WIDTH for part in range(_MAP_WIDTH + 1)]
    blocks = allocator.free_blocks

    def mark(low: int, high: int) -> str:
        free = sum(max(min(high, end) - max(low, start), 0) for start, end in blocks)
        if free == high - low:
            return "."
        return "+" if free else "#"

    return "".join(itertools.starmap(mark, itertools.pairwise(edges)))
