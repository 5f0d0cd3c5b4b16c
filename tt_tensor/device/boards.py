"""The boards, as data. Sizes are in bytes, and are Metal's with its default dispatch settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tt_tensor.arguments import show
from tt_tensor.errors import DeviceError
from tt_tensor.spec.value import Choice


class Arch(Choice):
    """A family of chips."""

    WORMHOLE_B0 = 2
    BLACKHOLE = 3
    QUASAR = 4  # no board has it, but model code compares with it


@dataclass(frozen=True)
class Memory:
    """One kind of bank: `size` bytes from `base` upwards can be allocated, and pages start at `alignment`."""

    base: int
    size: int
    alignment: int

    @property
    def top(self) -> int:
        return self.base + self.size


@dataclass(frozen=True)
class Board:
    """A mesh of identical chips. `mesh` is (rows, columns), and `compute_grid` is (x, y)."""

    name: str
    arch: Arch
    mesh: tuple[int, int]
    compute_grid: tuple[int, int]
    dram_banks: int
    dram: Memory
    l1: Memory

    @property
    def chips(self) -> int:
        return math.prod(self.mesh)

    @property
    def l1_banks(self) -> int:
        return math.prod(self.compute_grid)

    def holds(self, mesh_shape: Sequence[int]) -> bool:
        """Whether the board opens this mesh: a line through its chips, or a rectangle either way round."""
        sizes = sorted(size for size in mesh_shape if size != 1)
        if len(sizes) <= 1:
            return len(mesh_shape) > 0 and math.prod(sizes) <= self.chips
        return len(mesh_shape) == 2 and all(size <= room for size, room in zip(sizes, sorted(self.mesh), strict=True))

    def covers(self, mesh_shape: Sequence[int]) -> bool:
        """Whether this mesh fits the board as it lies, neither turned nor folded."""
        return len(mesh_shape) == 2 and all(size <= room for size, room in zip(mesh_shape, self.mesh, strict=True))


_WORMHOLE = Memory(1048640, 1072693184, 32), Memory(105824, 1393312, 16)
_BLACKHOLE = Memory(1048704, 4277141376, 64), Memory(111744, 1461120, 16)

BOARDS = {
    board.name: board
    for board in (
        Board("n150", Arch.WORMHOLE_B0, (1, 1), (8, 8), 12, *_WORMHOLE),
        Board("n300", Arch.WORMHOLE_B0, (1, 2), (8, 8), 12, *_WORMHOLE),
        Board("t3k", Arch.WORMHOLE_B0, (2, 4), (8, 8), 12, *_WORMHOLE),
        Board("galaxy", Arch.WORMHOLE_B0, (8, 4), (8, 9), 12, *_WORMHOLE),
        Board("p100", Arch.BLACKHOLE, (1, 1), (11, 10), 7, *_BLACKHOLE),
        Board("p150", Arch.BLACKHOLE, (1, 1), (11, 10), 8, *_BLACKHOLE),
        Board("p300", Arch.BLACKHOLE, (2, 1), (11, 10), 8, *_BLACKHOLE),
        Board("p150x4", Arch.BLACKHOLE, (2, 2), (11, 10), 8, *_BLACKHOLE),
        Board("p150x8", Arch.BLACKHOLE, (2, 4), (12, 10), 8, *_BLACKHOLE),
        Board("bh-galaxy", Arch.BLACKHOLE, (8, 4), (12, 10), 8, *_BLACKHOLE),
    )
}


def board_named(name: str) -> Board:
    if not isinstance(name, str) or name not in BOARDS:
        raise DeviceError(f"there is no board {show(name)}; choose one of {', '.join(BOARDS)}")
    return BOARDS[name]


def smallest_board_for(
    mesh_shape: Sequence[int], *, offset: Sequence[int] | None = None, ids: Sequence[int] = ()
) -> Board:
    """The Wormhole board with the fewest chips that opens this mesh, at `offset` or on the chips `ids`."""
    reach = None if offset is None else [size + start for size, start in zip(mesh_shape, offset, strict=False)]
    for board in BOARDS.values():
        fits = board.holds(mesh_shape) if reach is None else board.covers(reach)
        if fits and board.arch is Arch.WORMHOLE_B0 and max(ids, default=0) < board.chips:
            return board
    where = "" if offset is None else f" at {list(offset)}"
    raise DeviceError(
        f"no board holds the mesh {list(mesh_shape)}{where}; the largest, galaxy, opens up to 8x4, 4x8 or a line of "
        "32. To prepare tensors for a larger mesh, give the mapper a MeshShape in place of a device"
    )
