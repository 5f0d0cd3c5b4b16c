"""Tiles, and the two ways to cut a tensor into pages."""

from collections.abc import Sequence

from tt_tensor.arguments import as_flag, as_pair, expect, named
from tt_tensor.errors import SpecError
from tt_tensor.spec.dtype import BLOCK_FLOAT_BITS, DataTypeLike, as_dtype, item_size
from tt_tensor.spec.value import Choice, Value, round_up

TILE_SIZE = 32
FACE_SIZE = 16
TILE_HEIGHTS = (1, 2, 4, 8, 16, 32)
TILE_WIDTHS = (16, 32)
_EXPONENT_ALIGNMENT = 16


class Layout(Choice):
    """The order of the stored values: row by row, or tile by tile."""

    ROW_MAJOR = 0
    TILE = 1


ROW_MAJOR_LAYOUT = Layout.ROW_MAJOR
TILE_LAYOUT = Layout.TILE


class Tile(Value):
    """A tile's height and width. With `transpose_tile`, its faces and their values run column by column.

    A tile is 1, 2, 4, 8, 16 or 32 high and 16 or 32 wide. Its faces are 16 wide and at most 16 high. Unlike in ttnn, a
    transposed tile does not equal a plain one, since their bytes differ.

    >>> tile = tt.Tile([8, 32])
    >>> tile.face_shape, tile.num_faces, tile.get_tile_size(tt.bfloat8_b)
    ([8, 16], 2, 272)
    """

    _height: int
    _width: int
    _transposed: bool

    @named
    def __init__(self, tile_shape: Sequence[int] = (TILE_SIZE, TILE_SIZE), transpose_tile: bool = False) -> None:
        height, width = as_pair(tile_shape, "tile_shape")
        transposed = as_flag(transpose_tile, "transpose_tile")
        if height not in TILE_HEIGHTS or width not in TILE_WIDTHS:
            raise SpecError(f"no tile is {height}x{width}; heights are {TILE_HEIGHTS} and widths {TILE_WIDTHS}")
        if transposed and height < FACE_SIZE:
            raise SpecError(f"a tile of height {height} cannot be transposed; use a height of 16 or 32")
        self._freeze(_height=height, _width=width, _transposed=transposed)

    @property
    def tile_shape(self) -> list[int]:
        return [self._height, self._width]

    @property
    def face_shape(self) -> list[int]:
        return [min(self._height, FACE_SIZE), FACE_SIZE]

    @property
    def num_faces(self) -> int:
        return self._height // self.face_shape[0] * (self._width // FACE_SIZE)

    @property
    def partial_face(self) -> int:
        return int(self._height < TILE_SIZE)

    @property
    def narrow_tile(self) -> int:
        return int(self._width < TILE_SIZE)

    @property
    def transpose_within_face(self) -> bool:
        return self._transposed

    @property
    def transpose_of_faces(self) -> bool:
        return self._transposed

    @named
    def get_tile_size(self, dtype: DataTypeLike) -> int:
        """Return the bytes of one tile, shared exponents included."""
        count = self._height * self._width
        dtype = as_dtype(dtype)
        bits = BLOCK_FLOAT_BITS.get(dtype)
        if bits is None:
            return count * item_size(dtype)
        return round_up(count // FACE_SIZE, _EXPONENT_ALIGNMENT) + count * bits // 8

    def __reduce__(self) -> tuple[object, ...]:
        return Tile, (self.tile_shape, self._transposed)

    def __repr__(self) -> str:
        return f"Tile({self.tile_shape}{', transpose_tile=True' if self._transposed else ''})"


DEFAULT_TILE = Tile()


def tile_size(dtype: DataTypeLike) -> int:
    """Return the bytes of one 32x32 tile.

    >>> tt.tile_size(tt.bfloat4_b)
    576
    """
    return DEFAULT_TILE.get_tile_size(dtype)


class PageConfig(Value):
    """What one page is: a row, or a tile. A row-major config reports the 32x32 tile."""

    layout: Layout
    tile: Tile

    @named
    def __init__(self, layout: Layout, tile: Tile | None = None) -> None:
        tile = DEFAULT_TILE if tile is None else expect(tile, Tile, "tile")
        if expect(layout, Layout, "layout") is Layout.ROW_MAJOR:
            if tile.tile_shape != DEFAULT_TILE.tile_shape:
                raise SpecError(f"a row-major tensor has no {tile}; use TILE_LAYOUT, or give no tile")
            tile = DEFAULT_TILE
        self._freeze(layout=layout, tile=tile)
